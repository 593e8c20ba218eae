set(sim_directory ${HEXANE_LIBRARY_DIR}/sim)
file(MAKE_DIRECTORY ${sim_directory})

hexagon_binary(hexane_sim_guest
  OUTPUT ${sim_directory}/hexane_sim_guest
  ARCH 68
  SOURCES guest/division.cpp guest/faults.cpp guest/heap.cpp guest/hvx.cpp guest/imports.cpp guest/lenient.cpp
          guest/linux.cpp guest/log.cpp guest/main.cpp guest/mappings.cpp guest/pages.cpp guest/power.cpp
          guest/shadow.cpp guest/string.cpp guest/threads.cpp guest/vtcm.cpp
  LINK_FLAGS -static --entry=start)

add_library(hexane_sim SHARED
  call.cpp children.cpp domain.cpp dsp.cpp emulator.cpp exports.cpp loaded_skel.cpp rpcmem.cpp settings.cpp
  shared_memory.cpp skel_file.cpp)
add_dependencies(hexane_sim hexane_sim_guest)
set_target_properties(hexane_sim PROPERTIES
  OUTPUT_NAME cdsprpc
  LIBRARY_OUTPUT_DIRECTORY ${sim_directory}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# The library's state is never destroyed, because a user's static destructors may still close handles.
target_link_options(hexane_sim PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
target_link_libraries(hexane_sim PRIVATE ${CMAKE_DL_LIBS})
