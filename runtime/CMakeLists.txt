set(other_systems native_windows)
if(WIN32)
  set(other_systems native_posix)
endif()
if(HEXANE_PLATFORM)
  string(APPEND other_systems |process)  # only the host starts programs
endif()
hexane_library(hexane_base base EXCLUDE "/(${other_systems})\\.cc$"
               PUBLIC Threads::Threads PRIVATE hexane_xxhash ${CMAKE_DL_LIBS})
set_property(SOURCE base/native_windows.cc PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # windows.h is full of macros

embed_text(soc/socs.toml)
embed_text(soc/speeds.toml)
embed_text(soc/too_old.txt)
hexane_library(hexane_soc soc PUBLIC hexane_base)
target_compile_definitions(hexane_soc PRIVATE TOML_ENABLE_FORMATTERS=0)

hexane_library(hexane_diagnosis diagnosis PUBLIC hexane_base)

flatbuffers_header(package/index.fbs index_header --gen-object-api)
add_custom_target(hexane_index DEPENDS ${index_header})
hexane_library(hexane_package package PUBLIC hexane_base hexane_wire)
add_dependencies(hexane_package hexane_index)

hexane_library(hexane_ort ort PUBLIC hexane_base)
target_include_directories(hexane_ort SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})

# The interface and what engines share; each engine; and the registry, which alone links the engines.
file(GLOB shared CONFIGURE_DEPENDS engines/*.h engines/*.cc)
list(FILTER shared EXCLUDE REGEX "/registry\\.[a-z]+$")
hexane_library(hexane_engine ${shared} PUBLIC hexane_diagnosis hexane_ort hexane_package hexane_soc)
hexane_library(hexane_engine_hvx engines/hvx PUBLIC hexane_engine PRIVATE hexane_twins)
hexane_library(hexane_engine_qnn engines/qnn PUBLIC hexane_engine)
hexane_library(hexane_engine_cpu engines/cpu PUBLIC hexane_engine)
hexane_library(hexane_engines engines/registry.cc engines/registry.h
               PUBLIC hexane_engine PRIVATE hexane_engine_hvx hexane_engine_qnn hexane_engine_cpu)

hexane_library(hexane_session session PUBLIC hexane_engines)

flatbuffers_header(text/vocabulary.fbs vocabulary_header --gen-object-api)
add_custom_target(hexane_vocabulary DEPENDS ${vocabulary_header})
hexane_library(hexane_text text PUBLIC hexane_session PRIVATE hexane_pcre2)
add_dependencies(hexane_text hexane_vocabulary)

add_library(hexane SHARED c_api.cc c_description.cc)
offer_headers(hexane PRIVATE c_description.h)
target_include_directories(hexane PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(hexane PRIVATE hexane_text)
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
if(HEXANE_PLATFORM AND HEXANE_OPTIMISE)  # no run spends its time in these, so their size counts for more
  foreach(target hexane_soc hexane_diagnosis hexane_ort)
    target_compile_options(${target} PRIVATE -Os)
    set_target_properties(${target} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)  # which were made for other flags
  endforeach()
  set_source_files_properties(text/template.cc text/template_parser.cc text/template_values.cc
                              PROPERTIES COMPILE_OPTIONS -Os SKIP_PRECOMPILE_HEADERS ON)
endif()
# It configures fmt.
set_source_files_properties(base/text.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
