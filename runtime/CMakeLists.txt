add_library(hexane_base STATIC base/cache.cc base/file.cc base/library.cc base/log.cc base/tensor.cc base/text.cc
            base/arrays.cc base/names.cc base/npy.cc base/output.cc base/result_folders.cc base/temporary.cc)
target_link_libraries(hexane_base PRIVATE hexane_xxhash ${CMAKE_DL_LIBS} PUBLIC Threads::Threads)
if(WIN32)
  target_sources(hexane_base PRIVATE base/native_windows.cc)
  set_property(SOURCE base/native_windows.cc PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # windows.h is full of macros
else()
  target_sources(hexane_base PRIVATE base/native_posix.cc)
endif()

if(NOT HEXANE_PLATFORM)
  add_library(hexane_process STATIC base/process.cc)
  target_link_libraries(hexane_process PUBLIC hexane_base)
endif()

embed_text(soc/socs.toml)
add_library(hexane_soc STATIC soc/architecture.cc soc/soc.cc soc/soc_file.cc)
target_compile_definitions(hexane_soc PRIVATE TOML_ENABLE_FORMATTERS=0)
target_link_libraries(hexane_soc PUBLIC hexane_base)

add_library(hexane_diagnosis STATIC diagnosis/diagnose.cc diagnosis/failures.cc)
target_link_libraries(hexane_diagnosis PUBLIC hexane_base)

flatbuffers_header(package/index.fbs index_header --gen-object-api)
add_custom_target(hexane_index DEPENDS ${index_header})
add_library(hexane_package STATIC package/plans.cc package/ranges.cc package/reader.cc package/writer.cc)
add_dependencies(hexane_package hexane_index)
target_link_libraries(hexane_package PUBLIC hexane_base)

add_library(hexane_ort STATIC ort/session.cc)
target_include_directories(hexane_ort SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(hexane_ort PUBLIC hexane_base)

add_library(hexane_engines STATIC engines/cpu/engine.cc engines/hvx/costs.cc engines/hvx/traffic.cc
                                  engines/hvx/driver.cc engines/hvx/dsp_processor.cc
                                  engines/hvx/engine.cc engines/hvx/host_processor.cc engines/hvx/stepper.cc
                                  engines/hvx/stored.cc engines/qnn/decoder.cc engines/qnn/engine.cc engines/qnn/loader.cc
                                  engines/qnn/profile.cc engines/qnn/qairt.cc engines/dsp_path.cc)
target_link_libraries(hexane_engines PUBLIC hexane_diagnosis hexane_package hexane_soc hexane_ort PRIVATE hexane_twins)

add_library(hexane_session STATIC session/device.cc session/fit.cc session/memory.cc session/session.cc
            session/warnings.cc)
target_link_libraries(hexane_session PUBLIC hexane_engines)

flatbuffers_header(llm/vocabulary.fbs vocabulary_header --gen-object-api)
add_custom_target(hexane_vocabulary DEPENDS ${vocabulary_header})
add_library(hexane_llm STATIC llm/bpe.cc llm/context.cc llm/generate.cc llm/nfc.cc llm/pattern.cc llm/perplexity.cc
            llm/sampler.cc llm/template.cc llm/template_parser.cc llm/template_values.cc llm/tokenizer.cc)
add_dependencies(hexane_llm hexane_vocabulary)
target_link_libraries(hexane_llm PUBLIC hexane_session PRIVATE hexane_pcre2)

add_library(hexane SHARED c_api.cc)
target_include_directories(hexane PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(hexane PRIVATE hexane_llm)
set_target_properties(hexane PROPERTIES DEFINE_SYMBOL HEXANE_BUILDING_LIBRARY)
if(WIN32)
  set_target_properties(hexane PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
else()
  target_link_options(hexane PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined LINKER:--gc-sections)
endif()
if(HEXANE_PLATFORM)  # with no version in its name: not every way of copying a bundle keeps links
  set_target_properties(hexane PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${HEXANE_PLATFORM_DIR}
                        RUNTIME_OUTPUT_DIRECTORY ${HEXANE_PLATFORM_DIR} ARCHIVE_OUTPUT_DIRECTORY ${HEXANE_PLATFORM_DIR})
else()
  set_target_properties(hexane PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

precompile(DEPENDS hexane_index)
# It configures fmt.
set_source_files_properties(base/text.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
