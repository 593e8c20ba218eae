add_executable(hexane_cli bench.cc compile.cc inspect.cc main.cc run.cc socs.cc terminal.cc)
target_link_libraries(hexane_cli PRIVATE hexane_compiler hexane_session)
set_target_properties(hexane_cli PROPERTIES OUTPUT_NAME hexane RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(hexane_cli hexane_skels hexane_sim)
