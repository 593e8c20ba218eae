# What runs on a device.
hexane_library(hexane_findings findings.cc findings.h engines/support.h PUBLIC hexane_engine)
hexane_library(hexane_support_hvx engines/hvx PUBLIC hexane_findings hexane_engine_hvx)
hexane_library(hexane_support_qnn engines/qnn PUBLIC hexane_findings PRIVATE hexane_engine_qnn)
hexane_library(hexane_supports engines/registry.cc engines/registry.h
               PUBLIC hexane_findings PRIVATE hexane_support_hvx hexane_support_qnn)
hexane_library(hexane_checks checks.cc checks.h flags.h manifest.cc manifest.h protocol.cc protocol.h
               PUBLIC hexane_supports hexane_text)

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
file(GLOB host_side CONFIGURE_DEPENDS *.h *.cc)
list(FILTER host_side EXCLUDE REGEX "/(checks|findings|flags|manifest|protocol)\\.[a-z]+$")
hexane_library(hexane_device ${host_side} PUBLIC hexane_checks hexane_import)

if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  foreach(target hexane_findings hexane_support_hvx hexane_support_qnn hexane_supports hexane_checks hexane_device)
    target_precompile_headers(${target} REUSE_FROM hexane_runtime_pch)
  endforeach()
endif()
