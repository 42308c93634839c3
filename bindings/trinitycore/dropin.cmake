# Builds a TrinityCore or AzerothCore tree on asyncpool, without changing a file of that tree.
#
#   enable:   cmake -DCMAKE_PROJECT_INCLUDE=/path/to/this/dropin.cmake BUILD_DIR
#   disable:  cmake -UCMAKE_PROJECT_INCLUDE BUILD_DIR
#
# The tree's `database` target is built from a copy of its directory, in which the drop-in's files
# replace the stock ones. An include path is not sufficient: the retained files use quoted includes,
# which would resolve to the stock headers in the same directory.

# CMake includes this file after every project() call, also those of the tree's dependencies.
include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.19)
  message(FATAL_ERROR "The asyncpool drop-in needs CMake 3.19 or later.")
endif()
# The file has no policy scope of its own, and the tree must keep its policies.
cmake_policy(PUSH)
cmake_policy(VERSION 3.19)

# The trees require a MySQL client library. This FindMySQL.cmake needs only the mysql program.
list(PREPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}/cmake")

# Identifies the host by its source files, since forks rename the project.
function(_asyncpool_detect_host stock_dir result)
  file(STRINGS "${stock_dir}/Database/DatabaseEnv.h" azerothcore REGEX "AC_DATABASE_API")
  if(azerothcore)
    set(${result} AZEROTHCORE PARENT_SCOPE)
  elseif(EXISTS "${stock_dir}/Database/Implementation/HotfixDatabase.h")
    set(${result} TRINITYCORE_MASTER PARENT_SCOPE)
  else()
    set(${result} TRINITYCORE PARENT_SCOPE)
  endif()
endfunction()

# Copies the drop-in's files and the retained stock files to `copy_dir`, and returns their paths.
function(_asyncpool_copy_sources stock_dir copy_dir result)
  set(dropin_dir "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  set(replaced
    AdhocStatement DatabaseWorker DatabaseWorkerPool Field FieldValueConverter
    FieldValueConverters ModuleDatabasePool MySQLConnection MySQLHacks MySQLPreparedStatement
    MySQLThreading MySQLWorkaround PreparedStatement QueryCallback QueryHolder QueryResult
    SQLOperation Transaction)
  list(JOIN replaced "|" replaced)

  file(GLOB_RECURSE stock_files RELATIVE "${stock_dir}" "${stock_dir}/*")
  list(FILTER stock_files EXCLUDE
    REGEX "^(Database/(${replaced})\\.(h|cpp)$|PrecompiledHeaders/|CMakeLists\\.txt$)")
  file(GLOB dropin_files CONFIGURE_DEPENDS RELATIVE "${dropin_dir}"
    "${dropin_dir}/Database/*" "${dropin_dir}/PrecompiledHeaders/*")
  if(NOT EXISTS "${stock_dir}/Database/ModuleDatabasePool.h")
    list(REMOVE_ITEM dropin_files Database/ModuleDatabasePool.h)
  endif()

  # configure_file() repeats a copy whenever the original changes.
  foreach(file IN LISTS stock_files)
    configure_file("${stock_dir}/${file}" "${copy_dir}/${file}" COPYONLY)
  endforeach()
  foreach(file IN LISTS dropin_files)
    configure_file("${dropin_dir}/${file}" "${copy_dir}/${file}" COPYONLY)
  endforeach()
  set(copied ${stock_files} ${dropin_files})
  list(TRANSFORM copied PREPEND "${copy_dir}/")

  file(GLOB_RECURSE stale "${copy_dir}/*")
  list(REMOVE_ITEM stale ${copied})
  if(stale)
    file(REMOVE ${stale})
  endif()
  set(${result} "${copied}" PARENT_SCOPE)
endfunction()

# The updater chooses the mysql program's arguments by the version macros of <mysql.h>.
function(_asyncpool_get_client_version_macros result)
  if(MYSQL_EXECUTABLE)
    execute_process(COMMAND "${MYSQL_EXECUTABLE}" --version OUTPUT_VARIABLE banner)
  endif()
  if(NOT banner MATCHES "([0-9]+)\\.([0-9]+)\\.([0-9]+)(-MariaDB)?")
    message(WARNING "asyncpool: mysql client program not found; the database updater will use the "
                    "arguments of MySQL 8. Set MYSQL_EXECUTABLE to use another version.")
    set(${result} MYSQL_VERSION_ID=80000 PARENT_SCOPE)
    return()
  endif()
  math(EXPR id "${CMAKE_MATCH_1} * 10000 + ${CMAKE_MATCH_2} * 100 + ${CMAKE_MATCH_3}")
  set(macros MYSQL_VERSION_ID=${id})
  if(CMAKE_MATCH_4)
    list(APPEND macros MARIADB_VERSION_ID=${id})
  endif()
  set(${result} "${macros}" PARENT_SCOPE)
endfunction()

# A static build links the static library. Shared libraries must all use one instance of asyncpool.
function(_asyncpool_link_library)
  # The trees install their programs directly in the prefix on Windows, and run them from bin/CONFIG.
  if(WIN32)
    target_link_libraries(database PUBLIC asyncpool::asyncpool)
    set(dll "$<TARGET_FILE:asyncpool::asyncpool>")
    set(program_dir "${CMAKE_BINARY_DIR}/bin/$<CONFIG>")
    add_custom_target(asyncpool_dll ALL
      COMMAND "${CMAKE_COMMAND}" -E make_directory "${program_dir}"
      COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${dll}" "${program_dir}" VERBATIM)
    install(FILES "${dll}" DESTINATION .)
    return()
  endif()
  get_target_property(type database TYPE)
  if(type STREQUAL "STATIC_LIBRARY")
    target_link_libraries(database PUBLIC asyncpool::static)
    return()
  endif()
  target_link_libraries(database PUBLIC asyncpool::asyncpool)
  install(CODE [[file(INSTALL "$<TARGET_FILE:asyncpool::asyncpool>"
                      DESTINATION "${CMAKE_INSTALL_PREFIX}/lib" FOLLOW_SYMLINK_CHAIN)]])
endfunction()

function(_asyncpool_replace_database)
  if(NOT TARGET database)
    message(FATAL_ERROR "asyncpool: this build has no `database` target to replace. The drop-in is "
                        "for TrinityCore and AzerothCore trees that build their servers.")
  endif()
  get_target_property(stock_dir database SOURCE_DIR)
  set(copy_dir "${CMAKE_BINARY_DIR}/asyncpool-database")
  _asyncpool_detect_host("${stock_dir}" host)
  _asyncpool_copy_sources("${stock_dir}" "${copy_dir}" sources)
  _asyncpool_get_client_version_macros(client_version)

  list(FILTER sources INCLUDE REGEX "\\.(c|cc|cpp|h|hh|hpp)$")
  set_property(TARGET database PROPERTY SOURCES "${sources}")
  foreach(property INCLUDE_DIRECTORIES INTERFACE_INCLUDE_DIRECTORIES PRECOMPILE_HEADERS)
    get_property(paths TARGET database PROPERTY ${property})
    string(REPLACE "${stock_dir}" "${copy_dir}" paths "${paths}")
    set_property(TARGET database PROPERTY ${property} "${paths}")
  endforeach()
  foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
    get_property(libraries TARGET database PROPERTY ${property})
    list(REMOVE_ITEM libraries mysql "$<LINK_ONLY:mysql>")
    set_property(TARGET database PROPERTY ${property} "${libraries}")
  endforeach()

  target_include_directories(database PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/client")
  target_compile_definitions(database PUBLIC ASYNCPOOL_${host} PRIVATE ${client_version})
  _asyncpool_link_library()
  message(STATUS "asyncpool: replaced the database layer (${host})")
endfunction()

# This directory is either in asyncpool's source tree or PREFIX/share/asyncpool/trinitycore.
if(NOT asyncpool_DIR AND EXISTS "${CMAKE_CURRENT_LIST_DIR}/../../Cargo.toml")
  add_subdirectory("${CMAKE_CURRENT_LIST_DIR}/../.." "${CMAKE_BINARY_DIR}/asyncpool")
else()
  find_package(asyncpool CONFIG REQUIRED HINTS "${CMAKE_CURRENT_LIST_DIR}/../../..")
endif()
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _asyncpool_replace_database)
cmake_policy(POP)
