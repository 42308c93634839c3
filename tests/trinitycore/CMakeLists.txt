# The programs that run on the stand-in host, which adds this directory.
get_filename_component(root "${CMAKE_CURRENT_SOURCE_DIR}/../.." ABSOLUTE)

if(BENCH)
  # mk/trinitycore.mk links this with the benchmarks' workloads.
  add_library(bench STATIC bench.cpp)
  target_include_directories(bench PRIVATE "${root}/benches")
  target_link_libraries(bench PRIVATE database)
  return()
endif()

# The hosts differ in what values.cpp covers. The rest is one implementation, and runs once.
add_executable(tests support.cpp values.cpp)
if(HOST STREQUAL "trinitycore")
  file(READ "${root}/docs/trinitycore.md" markdown)
  string(REGEX MATCH "```cpp\n([^`]*)```" sample "${markdown}")
  file(CONFIGURE OUTPUT sample.inc CONTENT "${CMAKE_MATCH_1}" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${root}/docs/trinitycore.md")
  target_sources(tests PRIVATE docs.cpp failures.cpp lifecycle.cpp)
  target_include_directories(tests PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
endif()
if(NOT HOST STREQUAL "master")
  target_sources(tests PRIVATE callbacks.cpp)
endif()
if(HOST STREQUAL "azerothcore")
  target_link_libraries(tests PRIVATE modules)
endif()
target_compile_definitions(tests PRIVATE SERVER_SCRIPT="${root}/scripts/server.sh")
target_link_libraries(tests PRIVATE database)
