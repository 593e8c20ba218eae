add_executable(hexane_cli bench.cc bundle.cc chat.cc compare.cc compile.cc doctor.cc foreign.cc inspect.cc main.cc
               perplexity.cc run.cc socs.cc terminal.cc tokenize.cc)
target_link_libraries(hexane_cli PRIVATE hexane_compare hexane_device)
set_target_properties(hexane_cli PROPERTIES OUTPUT_NAME hexane RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(hexane_cli hexane_skels hexane_sim hexane_runner)
target_compile_options(hexane_cli PRIVATE ${HEXANE_UNINSTRUMENTED})
target_precompile_headers(hexane_cli PRIVATE pch.h)
