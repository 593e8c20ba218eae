find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(Protobuf REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(Archives REQUIRED IMPORTED_TARGET GLOBAL libzip zlib libutf8proc)

hexane_library(hexane_options flags.inc options.cc options.h PUBLIC hexane_package hexane_soc)

hexane_library(hexane_ir ir PUBLIC hexane_package)

hexane_library(hexane_models models PUBLIC hexane_ir)

set(schema ${HEXANE_GENERATED_DIR}/onnx-ml.pb.cc ${HEXANE_GENERATED_DIR}/onnx-ml.pb.h)
add_custom_command(
  OUTPUT ${schema}
  COMMAND protobuf::protoc --cpp_out=lite:${HEXANE_GENERATED_DIR} -I ${ONNX_PACKAGE_DIR} onnx-ml.proto
  DEPENDS ${ONNX_PACKAGE_DIR}/onnx-ml.proto
  VERBATIM)
flatbuffers_header(import/foreign/pte.fbs pte_header)
hexane_library(hexane_import import PUBLIC hexane_models hexane_text PRIVATE protobuf::libprotobuf-lite PkgConfig::Archives)
target_sources(hexane_import PRIVATE ${schema} ${pte_header})
configure_file(import/hf/download.py ${HEXANE_LIBRARY_DIR}/download.py COPYONLY)
if(NOT SKBUILD)  # so that the build finds huggingface_hub in its .venv, activated or not
  file(CREATE_LINK ${Python_EXECUTABLE} ${HEXANE_LIBRARY_DIR}/venv-python SYMBOLIC)
endif()

hexane_library(hexane_interpreter interpreter PUBLIC hexane_import)

hexane_library(hexane_transforms transforms PUBLIC hexane_interpreter)

hexane_library(hexane_quant quant PUBLIC hexane_transforms PRIVATE Eigen3::Eigen)
# These read every value of every sample. `omp simd` lets float sums be vectorised, and needs no runtime.
set_source_files_properties(ir/weights.cc transforms/hadamard.cc transforms/equalise.cc quant/calibration/calibrate.cc
                            quant/calibration/histogram.cc quant/weights/matrix.cc quant/weights/weights.cc
                            quant/decoder/narrow_cache.cc engines/hvx/decoder/coarse_head.cc
                            PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;${HEXANE_UNINSTRUMENTED}" SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(quant/weights/gemm.cc
                            PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast;${HEXANE_UNINSTRUMENTED}" SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(quant/weights/hessian.cc
                            PROPERTIES COMPILE_OPTIONS "${HEXANE_UNINSTRUMENTED}" SKIP_PRECOMPILE_HEADERS ON)

# Only the registry links the engines, so nothing else can name one.
hexane_library(hexane_engine_interface engines/engine.cc engines/engine.h PUBLIC hexane_options hexane_quant)
hexane_library(hexane_cpu_compiler engines/cpu PUBLIC hexane_engine_interface)
hexane_library(hexane_hvx_compiler engines/hvx PUBLIC hexane_engine_interface hexane_engine_hvx)
hexane_library(hexane_qnn_compiler engines/qnn PUBLIC hexane_engine_interface hexane_engine_qnn)
hexane_library(hexane_engine_compilers engines/registry.cc engines/registry.h PUBLIC hexane_engine_interface
               PRIVATE hexane_cpu_compiler hexane_hvx_compiler hexane_qnn_compiler)

add_executable(hexane_qnn_worker engines/qnn/plugin/worker_main.cc)
target_link_libraries(hexane_qnn_worker PRIVATE hexane_ort)
offer_headers(hexane_qnn_worker PRIVATE engines/qnn/plugin)
set_target_properties(hexane_qnn_worker PROPERTIES OUTPUT_NAME hexane-qnn-worker RUNTIME_OUTPUT_DIRECTORY ${HEXANE_LIBRARY_DIR})

embed_text(pipeline/calibration.txt)
embed_text(pipeline/calibration_extra.txt)
embed_text(pipeline/held_out.txt)
hexane_library(hexane_compiler compile.cc compile.h pipeline PUBLIC hexane_engine_compilers)

hexane_library(hexane_compare compare PUBLIC hexane_compiler)

reuse_from_release(hexane_interpreter hexane_transforms hexane_quant hexane_hvx_compiler hexane_qnn_compiler hexane_compare)
precompile(DEPENDS hexane_index)
