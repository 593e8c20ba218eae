# What runs on a device.
add_library(hexane_checks STATIC checks/checks.cc checks/self_test.cc manifest.cc protocol.cc)
target_link_libraries(hexane_checks PUBLIC hexane_llm)

add_executable(hexane_runner runner/main.cc runner/server.cc)
target_link_libraries(hexane_runner PRIVATE hexane_checks)
set_target_properties(hexane_runner PROPERTIES OUTPUT_NAME hexane-run RUNTIME_OUTPUT_DIRECTORY ${HEXANE_PLATFORM_DIR})
if(WIN32)
  enable_language(RC)
  target_sources(hexane_runner PRIVATE runner/windows.rc)
endif()

if(HEXANE_PLATFORM)
  return()
endif()

# What reaches one, or prepares for it.
add_library(hexane_device STATIC bundle.cc link.cc log_reader.cc payload.cc remote.cc toolchain.cc verdict.cc)
target_link_libraries(hexane_device PUBLIC hexane_checks hexane_formats hexane_process)

if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  foreach(target hexane_checks hexane_device)
    target_precompile_headers(${target} REUSE_FROM hexane_runtime_pch)
  endforeach()
endif()
