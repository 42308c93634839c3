# Defines asyncpool::asyncpool (shared) and asyncpool::static, for the installed package and for
# a build from source alike.
#
#   _asyncpool_import(INCLUDE directory SHARED file [IMPLIB file] [STATIC file] [GLOBAL])
function(_asyncpool_import)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "INCLUDE;SHARED;IMPLIB;STATIC" "")
  add_library(asyncpool::asyncpool SHARED IMPORTED ${arg_UNPARSED_ARGUMENTS})
  get_filename_component(soname "${arg_SHARED}" NAME)
  set_target_properties(asyncpool::asyncpool PROPERTIES
    IMPORTED_LOCATION "${arg_SHARED}"
    INTERFACE_INCLUDE_DIRECTORIES "${arg_INCLUDE}")
  if(WIN32)
    set_target_properties(asyncpool::asyncpool PROPERTIES IMPORTED_IMPLIB "${arg_IMPLIB}")
  elseif(NOT APPLE)
    set_target_properties(asyncpool::asyncpool PROPERTIES IMPORTED_SONAME "${soname}")
  endif()

  if(arg_STATIC)
    if(WIN32)
      set(system_libraries advapi32 bcrypt dbghelp ntdll ole32 shell32 userenv ws2_32)
    elseif(APPLE)
      set(system_libraries iconv)
    else()
      set(system_libraries pthread dl m rt util)
    endif()
    add_library(asyncpool::static STATIC IMPORTED ${arg_UNPARSED_ARGUMENTS})
    set_target_properties(asyncpool::static PROPERTIES
      IMPORTED_LOCATION "${arg_STATIC}"
      INTERFACE_INCLUDE_DIRECTORIES "${arg_INCLUDE}"
      INTERFACE_LINK_LIBRARIES "${system_libraries}")
  endif()
endfunction()
