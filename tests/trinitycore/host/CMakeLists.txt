# A stand-in for a server tree: the same targets, directories and header names, and nothing more.
# HOST is trinitycore, master or azerothcore.
cmake_minimum_required(VERSION 3.19)
project(StandInHost CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)

list(APPEND CMAKE_MODULE_PATH "${CMAKE_SOURCE_DIR}/cmake")
find_package(MySQL REQUIRED)
if(HOST STREQUAL "azerothcore")
  add_library(mysql STATIC IMPORTED GLOBAL)
  set_target_properties(mysql PROPERTIES
    IMPORTED_LOCATION "${MYSQL_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${MYSQL_INCLUDE_DIR}")
else()
  add_library(mysql INTERFACE)
  target_link_libraries(mysql INTERFACE MySQL::MySQL no_such_client_library)
endif()
find_package(Threads REQUIRED)

add_library(common STATIC common/Common.cpp)
target_include_directories(common PUBLIC common)
target_compile_definitions(common PUBLIC HOST_${HOST})
target_link_libraries(common PUBLIC Threads::Threads)

# The drop-in identifies the host by the files in this directory, so each host has its own copy.
set(tree "${CMAKE_BINARY_DIR}/src/server/database")
set(API TC_DATABASE_API)
set(replaced_files Database/Field.h Database/Field.cpp Database/DatabaseWorker.cpp
                   PrecompiledHeaders/databasePCH.h)
if(HOST STREQUAL "azerothcore")
  set(API AC_DATABASE_API)
  list(APPEND replaced_files Database/ModuleDatabasePool.h Database/ModuleDatabasePool.cpp)
elseif(HOST STREQUAL "master")
  file(CONFIGURE OUTPUT "${tree}/Database/Implementation/HotfixDatabase.h" CONTENT "")
endif()
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_SOURCE_DIR}/database" database/*)
foreach(file IN LISTS files)
  configure_file("database/${file}" "${tree}/${file}" @ONLY)
endforeach()
foreach(file IN LISTS replaced_files)
  file(CONFIGURE OUTPUT "${tree}/${file}" CONTENT "#error a stock file was compiled\n")
endforeach()
add_subdirectory("${tree}" database)

if(HOST STREQUAL "azerothcore")
  # In the playerbots fork, this target links `mysql` directly.
  add_library(modules STATIC modules/Module.cpp)
  target_link_libraries(modules PRIVATE mysql)
endif()

add_subdirectory(.. programs)
