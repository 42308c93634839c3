# Satisfies the host's find_package(MySQL) without a client library. Its updater still runs the
# mysql client program.
find_program(MYSQL_EXECUTABLE NAMES mysql mariadb
  HINTS "${MYSQL_ROOT_DIR}" ENV MYSQL_ROOT_DIR ENV MYSQL_HOME
  PATHS /usr/local/mysql
  PATH_SUFFIXES bin
  DOC "The mysql program that the database updater runs")

# AzerothCore imports its `mysql` target from these two variables, and forks link that target into
# others than `database`. They are not cached, so a later stock configuration searches again.
if(NOT MYSQL_LIBRARY)
  set(MYSQL_LIBRARY "${CMAKE_BINARY_DIR}/asyncpool-mysql/libempty.a")
  file(CONFIGURE OUTPUT "${MYSQL_LIBRARY}" CONTENT "!<arch>\n" @ONLY NEWLINE_STYLE UNIX)
endif()
if(NOT MYSQL_INCLUDE_DIR)
  get_filename_component(MYSQL_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../client" ABSOLUTE)
endif()

set(MYSQL_FOUND TRUE)
set(MySQL_FOUND TRUE)
if(NOT TARGET MySQL::MySQL)
  add_library(MySQL::MySQL INTERFACE IMPORTED GLOBAL)
endif()
