set(kernels add block_gemm depthwise gemm gemv im2col lut move pool resample small_depthwise spline top_k
            wide_depthwise wide_gemm)
set(lanes affine arithmetic attention colours delta_rule gather grid_sample groups head integers kv_append lines recurrent
          short_conv stream)
list(TRANSFORM lanes REPLACE ".+" "lanes/\\0.cc")

# All that the host and the DSP must agree on.
add_library(hexane_wire INTERFACE)
offer_headers(hexane_wire INTERFACE abi wire)

hexane_library(hexane_twins kernels.h lanes twin PUBLIC hexane_wire)
# Their speed comes from the auto-vectoriser. Sums wrap, as on HVX: the compiler keeps real ones in range, but twins must
# agree on any command.
target_compile_options(hexane_twins PRIVATE -O3 -fwrapv)

if(HEXANE_PLATFORM)
  return()
endif()

option(HEXANE_DSP_DEBUG "Have the skels log their calls, refused commands, VTCM grants and power votes" OFF)
if(HEXANE_DSP_DEBUG)
  set_property(SOURCE skel/entry.cc PROPERTY HEXAGON_FLAGS -DHEXANE_DSP_DEBUG)
endif()

list(TRANSFORM kernels REPLACE ".+" "hvx/\\0.cc" OUTPUT_VARIABLE hvx_kernels)
# Their rows are short, so a pipelined loop beats an unrolled one and its remainder.
set_property(SOURCE hvx/block_gemm.cc hvx/im2col.cc hvx/resample.cc hvx/spline.cc hvx/tail.cc lanes/affine.cc
             lanes/attention.cc lanes/colours.cc lanes/delta_rule.cc lanes/gather.cc lanes/grid_sample.cc lanes/head.cc
             lanes/kv_append.cc lanes/short_conv.cc lanes/stream.cc
             PROPERTY HEXAGON_FLAGS -mllvm=-unroll-runtime=false -mllvm=-unroll-allow-partial=false)
add_custom_target(hexane_skels)
foreach(arch 68 69 73 75 79 81)
  # Clang's kernels for the later architectures take the same packets as v69's, so their skels link those.
  set(vector_code KERNELS_OF hexane_v69_skel)
  if(arch LESS_EQUAL 69)
    set(vector_code SOURCES ${hvx_kernels} hvx/read.cc hvx/tail.cc ${lanes})
  endif()
  hexagon_skel(hexane_v${arch}_skel OUTPUT ${HEXANE_LIBRARY_DIR}/libhexane_v${arch}_skel.so ARCH ${arch} ${vector_code}
               SCALAR_SOURCES hvx/dma.cc skel/entry.cc skel/executor.cc skel/workers.cc CXX_FLAGS -fwrapv)
  add_dependencies(hexane_skels hexane_v${arch}_skel)
endforeach()
