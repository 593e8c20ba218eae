find_package(Protobuf REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(FileFormats REQUIRED IMPORTED_TARGET libturbojpeg libpng libexif libzip libutf8proc)

add_library(hexane_graph STATIC graph/builder.cc graph/given.cc graph/graph.cc graph/onnx_op.cc
            graph/ops.cc decoder/decoder.cc)
target_link_libraries(hexane_graph PUBLIC hexane_base)

set(schema ${HEXANE_GENERATED_DIR}/onnx-ml.pb.cc ${HEXANE_GENERATED_DIR}/onnx-ml.pb.h)
add_custom_command(
  OUTPUT ${schema}
  COMMAND protobuf::protoc --cpp_out=lite:${HEXANE_GENERATED_DIR} -I ${ONNX_PACKAGE_DIR} onnx-ml.proto
  DEPENDS ${ONNX_PACKAGE_DIR}/onnx-ml.proto
  VERBATIM)
set_property(SOURCE ${schema} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # so that the linters can leave it out
flatbuffers_header(formats/pte.fbs pte_header)
add_library(hexane_formats STATIC ${schema} ${pte_header}
            formats/image.cc formats/input_list.cc formats/text_file.cc formats/pte.cc formats/samples.cc
            formats/binary.cc formats/foreign.cc formats/zip.cc formats/onnx/context.cc formats/onnx/writer.cc
            formats/onnx/export.cc formats/onnx/import.cc formats/onnx/inputs.cc formats/onnx/lift.cc
            formats/onnx/node.cc formats/onnx/order.cc formats/onnx/tensors.cc formats/onnx/functions.cc
            formats/onnx/outputs.cc formats/onnx/probe.cc formats/onnx/regions.cc formats/onnx/sequences.cc formats/onnx/source.cc
            formats/llm/folder.cc formats/llm/gguf.cc formats/llm/hub.cc formats/llm/open.cc formats/llm/storage.cc
            formats/llm/stored.cc formats/llm/vocabulary.cc formats/llm/vocabulary_writer.cc)
target_link_libraries(hexane_formats PUBLIC hexane_graph hexane_llm
                      PRIVATE hexane_ort protobuf::libprotobuf-lite PkgConfig::FileFormats)

add_library(hexane_passes STATIC passes/attention.cc passes/fuse.cc passes/partition.cc passes/patterns.cc
            passes/prepare.cc passes/rewriter.cc passes/spell_convolutions.cc passes/spell_einsum.cc
            passes/spell_out.cc passes/tidy.cc)
target_link_libraries(hexane_passes PUBLIC hexane_graph)

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
add_library(hexane_quant STATIC quant/blame.cc quant/calibrate.cc quant/covariance.cc quant/curves.cc quant/encode.cc
            quant/equalise.cc quant/felt.cc quant/flow.cc quant/gains.cc quant/histogram.cc quant/judge.cc
            quant/masks.cc quant/observe.cc quant/patches.cc quant/quantiser.cc quant/ranges.cc quant/recipe.cc
            quant/weights.cc quant/widths.cc quant/blocks.cc quant/decoder_weights.cc quant/float_decoder.cc
            quant/rotation.cc quant/static_decoder.cc quant/tamed.cc)
target_link_libraries(hexane_quant PUBLIC hexane_formats hexane_ort PRIVATE Eigen3::Eigen)
# These read every value of every sample. `omp simd` lets float sums be vectorised, and needs no runtime.
set_source_files_properties(quant/blocks.cc quant/calibrate.cc quant/equalise.cc quant/histogram.cc quant/rotation.cc
                            quant/static_decoder.cc quant/weights.cc
                            PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;${HEXANE_UNINSTRUMENTED}" SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(quant/covariance.cc
                            PROPERTIES COMPILE_OPTIONS "${HEXANE_UNINSTRUMENTED}" SKIP_PRECOMPILE_HEADERS ON)

set(hvx_sources arena builder chains compiler constants decoder elementwise groups lower movement moves packing placement
                pools products resize schedule site tables tiles view windows)
list(TRANSFORM hvx_sources REPLACE ".+" "engines/hvx/\\0.cc")
add_library(hexane_engine_compilers STATIC engines/engine.cc engines/cpu/compiler.cc ${hvx_sources}
            engines/qnn/backend.cc engines/qnn/compiler.cc engines/qnn/decoder.cc engines/qnn/legalise.cc
            engines/qnn/placement.cc engines/qnn/step_graph.cc engines/qnn/sums.cc engines/qnn/widths.cc)
target_link_libraries(hexane_engine_compilers PUBLIC hexane_engines hexane_passes hexane_quant)

embed_text(pipeline/calibration.txt)
add_library(hexane_compiler STATIC pipeline/calibration.cc pipeline/compile.cc pipeline/header.cc
            pipeline/language.cc pipeline/mask.cc pipeline/options.cc pipeline/passages.cc pipeline/results.cc pipeline/reuse.cc
            pipeline/texts.cc pipeline/wrap.cc)
target_link_libraries(hexane_compiler PUBLIC hexane_engine_compilers)

add_library(hexane_compare STATIC compare/compare.cc compare/decoder.cc compare/judge.cc compare/layer.cc compare/page.cc
            compare/report.cc compare/tracer.cc compare/verdict.cc compare/weights.cc)
target_link_libraries(hexane_compare PUBLIC hexane_compiler hexane_session)

reuse_from_release(hexane_passes hexane_quant hexane_engine_compilers hexane_compare)
precompile(DEPENDS hexane_index)
