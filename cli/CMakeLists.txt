find_package(PkgConfig REQUIRED)
pkg_check_modules(Http REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)

hexane_library(hexane_commands . PUBLIC hexane_app PRIVATE PkgConfig::Http)
target_precompile_headers(hexane_commands PRIVATE pch.h)
reuse_from_release(hexane_commands)

# Its main() is in that library.
file(CONFIGURE OUTPUT hexane.cc CONTENT "")
add_executable(hexane_cli ${CMAKE_CURRENT_BINARY_DIR}/hexane.cc)
target_link_libraries(hexane_cli PRIVATE hexane_commands PkgConfig::Http)
set_target_properties(hexane_cli PROPERTIES OUTPUT_NAME hexane RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(hexane_cli hexane_skels hexane_sim hexane_runner hexane_qnn_worker)
