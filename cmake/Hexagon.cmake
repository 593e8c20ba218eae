# Building Hexagon code with stock LLVM, beside the host build.

find_program(HEXAGON_CXX clang++-22 REQUIRED)
find_program(HEXAGON_LD ld.lld-22 REQUIRED)
set(HEXANE_HEXAGON_FROM "" CACHE PATH "A finished build of this tree, whose Hexagon binaries are copied, not rebuilt")

# Qualcomm's compiler may take clang's place for the skels. lld still links them, so their layout is the same.
set(HEXAGON_SKEL_CXX ${HEXAGON_CXX})
set(tools "$ENV{HEXAGON_TOOLS_ROOT}")
if(NOT tools AND NOT "$ENV{HEXAGON_SDK_ROOT}" STREQUAL "")
  set(tools "$ENV{HEXAGON_SDK_ROOT}/tools/HEXAGON_Tools/*")
endif()
if(tools)
  file(GLOB compilers "${tools}/Tools/bin/hexagon-clang++")
  if(NOT compilers)
    message(FATAL_ERROR "There is no ${tools}/Tools/bin/hexagon-clang++; correct or unset HEXAGON_TOOLS_ROOT and HEXAGON_SDK_ROOT")
  endif()
  list(SORT compilers COMPARE NATURAL)
  list(GET compilers -1 HEXAGON_SKEL_CXX)
  message(NOTICE "The skels are compiled by ${HEXAGON_SKEL_CXX}")
endif()

set(HEXAGON_CXX_FLAGS
    --target=hexagon-unknown-none-elf -std=c++20 -O2 -G0 -ffreestanding -ffp-contract=off -fno-stack-protector
    -fvisibility=hidden -fno-exceptions -fno-rtti -fno-threadsafe-statics
    # The auto-vectoriser may pick float instructions that v68 lacks and QEMU runs wrongly.
    -fno-vectorize -fno-slp-vectorize
    # Or each copy of a small struct would be a call.
    -mllvm=-max-store-memcpy=32 -mllvm=-max-store-memset=32
    # Or lanes would be read through memory, where a scalar load waits long for a vector store.
    -mllvm=-hexagon-vextract-threshold=32
    -Wall -Wextra -Werror -I${PROJECT_SOURCE_DIR})

# The DSP's loader takes exactly two segments, RX then RW, each starting on a 4 KiB page.
set(HEXAGON_SKEL_LINK_FLAGS
    -shared -Bsymbolic --hash-style=sysv -z max-page-size=4096 -z common-page-size=4096 -z norelro --no-rosegment
    -z separate-loadable-segments)

# hexagon_binary(<target> OUTPUT <file> ARCH <68> SOURCES ... [SCALAR_SOURCES ...] [CXX_FLAGS ...] [LINK_FLAGS ...]
#                [COMPILER <clang>] [KERNELS_OF <target whose SOURCES are linked too>])
# A source's HEXAGON_FLAGS property adds to its flags.
# Scalar sources run without an HVX context, and clang would use vectors even to clear a struct.
function(hexagon_binary target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OUTPUT;ARCH;COMPILER;KERNELS_OF" "SOURCES;SCALAR_SOURCES;CXX_FLAGS;LINK_FLAGS")
  add_custom_target(${target} ALL DEPENDS ${arg_OUTPUT})
  if(HEXANE_HEXAGON_FROM)
    string(REPLACE ${HEXANE_PLATFORM_DIR} ${HEXANE_LIBRARY_DIR} built ${arg_OUTPUT})
    string(REPLACE ${PROJECT_BINARY_DIR} ${HEXANE_HEXAGON_FROM} built ${built})
    add_custom_command(OUTPUT ${arg_OUTPUT} COMMAND ${CMAKE_COMMAND} -E copy ${built} ${arg_OUTPUT} DEPENDS ${built} VERBATIM)
    return()
  endif()
  if(NOT arg_COMPILER)
    set(arg_COMPILER ${HEXAGON_CXX})
  elseif(NOT arg_COMPILER STREQUAL HEXAGON_CXX)
    list(APPEND arg_CXX_FLAGS -Wno-error)  # another version has other warnings
  endif()
  foreach(source IN LISTS arg_SCALAR_SOURCES arg_SOURCES)
    get_property(own_flags SOURCE ${source} PROPERTY HEXAGON_FLAGS)
    set(flags ${HEXAGON_CXX_FLAGS} -mv${arg_ARCH} ${arg_CXX_FLAGS} ${own_flags})
    set(source_is_vector TRUE)
    if(source IN_LIST arg_SCALAR_SOURCES)
      set(source_is_vector FALSE)
      list(FILTER flags EXCLUDE REGEX "^-mhvx")
    endif()
    cmake_path(ABSOLUTE_PATH source)
    string(MAKE_C_IDENTIFIER ${source} name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}.dir/${name}.o)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${arg_COMPILER} ${flags} -MD -MF ${object}.d -c ${source} -o ${object}
      DEPENDS ${source}
      DEPFILE ${object}.d
      COMMENT "Building ${source} for Hexagon v${arg_ARCH}"
      VERBATIM)
    list(APPEND objects ${object})
    if(source_is_vector)
      set_property(TARGET ${target} APPEND PROPERTY HEXAGON_KERNELS ${object})
    endif()
  endforeach()
  if(arg_KERNELS_OF)
    get_target_property(kernels ${arg_KERNELS_OF} HEXAGON_KERNELS)
    list(APPEND objects ${kernels})
    add_dependencies(${target} ${arg_KERNELS_OF})
  endif()
  add_custom_command(
    OUTPUT ${arg_OUTPUT}
    COMMAND ${HEXAGON_LD} ${arg_LINK_FLAGS} ${objects} -o ${arg_OUTPUT}
    DEPENDS ${objects}
    VERBATIM)
endfunction()

# Takes the same arguments.
function(hexagon_skel target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OUTPUT;ARCH;KERNELS_OF" "SOURCES;SCALAR_SOURCES;CXX_FLAGS;LINK_FLAGS")
  cmake_path(GET arg_OUTPUT FILENAME soname)
  hexagon_binary(${target} OUTPUT ${arg_OUTPUT} ARCH ${arg_ARCH} SOURCES ${arg_SOURCES}
                 SCALAR_SOURCES ${arg_SCALAR_SOURCES} COMPILER ${HEXAGON_SKEL_CXX} KERNELS_OF ${arg_KERNELS_OF}
                 CXX_FLAGS -fPIC -mhvx -mhvx-length=128b ${arg_CXX_FLAGS}
                 LINK_FLAGS ${HEXAGON_SKEL_LINK_FLAGS} -soname ${soname} ${arg_LINK_FLAGS})
endfunction()
