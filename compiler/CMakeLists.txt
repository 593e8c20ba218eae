find_package(Protobuf REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(FileFormats REQUIRED IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux libexif libzip zlib yaml-0.1
                  libutf8proc)

# add_folder_library(<target> <folder>...): a static library of every source in these folders, but for programs.
function(add_folder_library target)
  list(TRANSFORM ARGN APPEND /*.cc OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "_main\\.cc$")
  add_library(${target} STATIC ${sources})
endfunction()

add_folder_library(hexane_graph graph decoder)
target_link_libraries(hexane_graph PUBLIC hexane_base)

set(schema ${HEXANE_GENERATED_DIR}/onnx-ml.pb.cc ${HEXANE_GENERATED_DIR}/onnx-ml.pb.h)
add_custom_command(
  OUTPUT ${schema}
  COMMAND protobuf::protoc --cpp_out=lite:${HEXANE_GENERATED_DIR} -I ${ONNX_PACKAGE_DIR} onnx-ml.proto
  DEPENDS ${ONNX_PACKAGE_DIR}/onnx-ml.proto
  VERBATIM)
set_property(SOURCE ${schema} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # so that the linters can leave it out
flatbuffers_header(formats/pte.fbs pte_header)
add_folder_library(hexane_formats formats)
target_sources(hexane_formats PRIVATE ${schema} ${pte_header})
target_link_libraries(hexane_formats PUBLIC hexane_graph hexane_llm
                      PRIVATE hexane_ort hexane_process protobuf::libprotobuf-lite PkgConfig::FileFormats)
configure_file(formats/llm/download.py ${HEXANE_LIBRARY_DIR}/download.py COPYONLY)
if(NOT SKBUILD)  # so that the build finds huggingface_hub in its .venv, activated or not
  file(CREATE_LINK ${Python_EXECUTABLE} ${HEXANE_LIBRARY_DIR}/venv-python SYMBOLIC)
endif()

add_folder_library(hexane_passes passes)
target_link_libraries(hexane_passes PUBLIC hexane_graph)

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
add_folder_library(hexane_quant quant)
target_link_libraries(hexane_quant PUBLIC hexane_formats hexane_ort PRIVATE Eigen3::Eigen)
# These read every value of every sample. `omp simd` lets float sums be vectorised, and needs no runtime.
set_source_files_properties(quant/blocks.cc quant/calibrate.cc quant/equalise.cc quant/histogram.cc quant/rotation.cc
                            quant/static_decoder.cc quant/weights.cc
                            PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;${HEXANE_UNINSTRUMENTED}" SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(quant/covariance.cc
                            PROPERTIES COMPILE_OPTIONS "${HEXANE_UNINSTRUMENTED}" SKIP_PRECOMPILE_HEADERS ON)

add_folder_library(hexane_engine_compilers engines)
target_link_libraries(hexane_engine_compilers PUBLIC hexane_engines hexane_passes hexane_process hexane_quant)

add_executable(hexane_qnn_worker engines/qnn/worker_main.cc)
target_link_libraries(hexane_qnn_worker PRIVATE hexane_ort)
set_target_properties(hexane_qnn_worker PROPERTIES OUTPUT_NAME hexane-qnn-worker RUNTIME_OUTPUT_DIRECTORY ${HEXANE_LIBRARY_DIR})

embed_text(pipeline/calibration.txt)
embed_text(pipeline/held_out.txt)
add_folder_library(hexane_compiler pipeline)
target_link_libraries(hexane_compiler PUBLIC hexane_engine_compilers hexane_session)

add_folder_library(hexane_compare compare)
target_link_libraries(hexane_compare PUBLIC hexane_compiler)

reuse_from_release(hexane_passes hexane_quant hexane_engine_compilers hexane_compare)
precompile(DEPENDS hexane_index)
