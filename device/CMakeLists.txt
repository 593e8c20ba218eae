# What runs on a device.
hexane_library(hexane_checks checks manifest.cc manifest.h protocol.cc protocol.h PUBLIC hexane_text)

add_executable(hexane_runner runner/main.cc runner/server.cc)
target_link_libraries(hexane_runner PRIVATE hexane_checks)
offer_headers(hexane_runner PRIVATE runner)
set_target_properties(hexane_runner PROPERTIES OUTPUT_NAME hexane-run RUNTIME_OUTPUT_DIRECTORY ${HEXANE_PLATFORM_DIR})
if(WIN32)
  enable_language(RC)
  target_sources(hexane_runner PRIVATE runner/windows.rc)
endif()

if(HEXANE_PLATFORM)
  return()
endif()

# What reaches one, or prepares for it.
hexane_library(hexane_device . EXCLUDE "/(checks/|runner/|manifest|protocol)" PUBLIC hexane_checks hexane_import)

if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  foreach(target hexane_checks hexane_device)
    target_precompile_headers(${target} REUSE_FROM hexane_runtime_pch)
  endforeach()
endif()
