# Most of a file's compile time goes on the templates in its headers, so each folder precompiles its pch.h.
# Files must still include what they use: the linters read them without it.

# precompile([DEPENDS <target>...]): for the libraries that this folder has defined so far.
function(precompile)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" DEPENDS)
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  get_directory_property(targets BUILDSYSTEM_TARGETS)

  # A target of its own, so that no library waits for another.
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  set(owner hexane_${folder}_pch)
  file(CONFIGURE OUTPUT ${owner}.cc CONTENT "")
  add_library(${owner} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${owner}.cc)
  target_include_directories(${owner} PRIVATE ${PROJECT_SOURCE_DIR})
  target_precompile_headers(${owner} PRIVATE pch.h)
  if(arg_DEPENDS)
    add_dependencies(${owner} ${arg_DEPENDS})
  endif()

  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(STATIC|SHARED)_LIBRARY$")
      target_precompile_headers(${target} REUSE_FROM ${owner})
    endif()
  endforeach()
endfunction()
