# reuse_from_release(<static library>...): a sanitized build links the release build's copies of these, which parse
# nothing and take minutes to compile. HEXANE_SANITIZE_ALL instruments them too.
option(HEXANE_SANITIZE_ALL "With HEXANE_SANITIZE, build every library afresh" OFF)

function(reuse_from_release)
  if(NOT HEXANE_SANITIZE OR NOT HEXANE_HEXAGON_FROM OR HEXANE_SANITIZE_ALL)
    return()
  endif()
  file(CONFIGURE OUTPUT reused.cc CONTENT "")
  string(REPLACE ${PROJECT_BINARY_DIR} ${HEXANE_HEXAGON_FROM} folder ${CMAKE_CURRENT_BINARY_DIR})
  foreach(target IN LISTS ARGN)
    set_target_properties(${target} PROPERTIES SOURCES ${CMAKE_CURRENT_BINARY_DIR}/reused.cc DISABLE_PRECOMPILE_HEADERS ON)
    target_link_libraries(${target} PUBLIC ${folder}/lib${target}.a)
  endforeach()
endfunction()
