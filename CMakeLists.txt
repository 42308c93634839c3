# For FetchContent and add_subdirectory(): builds the library with cargo, and defines the same
# targets as find_package(asyncpool). To install it, use `make install`.
cmake_minimum_required(VERSION 3.18)
project(asyncpool LANGUAGES NONE)

find_program(ASYNCPOOL_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin"
  "$ENV{USERPROFILE}/.cargo/bin" REQUIRED)
set(ASYNCPOOL_TARGET_DIR "${PROJECT_BINARY_DIR}/target" CACHE PATH "Where cargo builds asyncpool")
set(release "${ASYNCPOOL_TARGET_DIR}/release")

# On Windows, cargo's toolchain must match the compiler: MSVC, or GNU for MinGW.
set(static "${release}/libasyncpool.a")
set(import_library "")
set(link_soname "")
if(WIN32)
  set(shared "${release}/asyncpool.dll")
  set(import_library "${release}/libasyncpool.dll.a")
  if(NOT MINGW)
    set(import_library "${release}/asyncpool.dll.lib")
    set(static "${release}/asyncpool.lib")
  endif()
elseif(APPLE)
  set(shared "${release}/libasyncpool.dylib")
else()
  set(shared "${release}/libasyncpool.so.0")
  set(link_soname COMMAND "${CMAKE_COMMAND}" -E create_symlink libasyncpool.so "${shared}")
endif()

# Runs on every build, since only cargo knows what is out of date.
add_custom_target(asyncpool_cargo
  COMMAND "${ASYNCPOOL_CARGO}" build --release --lib --locked --target-dir "${ASYNCPOOL_TARGET_DIR}"
  ${link_soname}
  BYPRODUCTS "${shared}" "${static}" ${import_library}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

include(cmake/asyncpool-targets.cmake)
_asyncpool_import(GLOBAL INCLUDE "${PROJECT_SOURCE_DIR}/include"
  SHARED "${shared}" STATIC "${static}" IMPLIB "${import_library}")
add_dependencies(asyncpool::asyncpool asyncpool_cargo)
add_dependencies(asyncpool::static asyncpool_cargo)
