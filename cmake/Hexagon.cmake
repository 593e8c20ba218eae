# Building Hexagon code with stock LLVM, beside the host build.

find_program(HEXAGON_CXX clang++-22 REQUIRED)
find_program(HEXAGON_LD ld.lld-22 REQUIRED)
set(HEXANE_HEXAGON_FROM "" CACHE PATH "A finished build of this tree, whose Hexagon binaries are copied, not rebuilt")

set(HEXAGON_CXX_FLAGS
    --target=hexagon-unknown-none-elf -std=c++20 -O2 -G0 -ffreestanding -ffp-contract=off -fno-stack-protector
    -fvisibility=hidden -fno-exceptions -fno-rtti -fno-threadsafe-statics
    # The auto-vectoriser may pick float instructions that v68 lacks and QEMU runs wrongly.
    -fno-vectorize -fno-slp-vectorize
    # Or each copy of a small struct would be a call.
    -mllvm=-max-store-memcpy=32 -mllvm=-max-store-memset=32
    -Wall -Wextra -Werror -I${PROJECT_SOURCE_DIR})

# The DSP's loader takes exactly two segments, RX then RW, each starting on a 4 KiB page.
set(HEXAGON_SKEL_LINK_FLAGS
    -shared -Bsymbolic --hash-style=sysv -z max-page-size=4096 -z common-page-size=4096 -z norelro --no-rosegment
    -z separate-loadable-segments)

# hexagon_binary(<target> OUTPUT <file> ARCH <68> SOURCES ... [SCALAR_SOURCES ...] [CXX_FLAGS ...] [LINK_FLAGS ...])
# A source's HEXAGON_FLAGS property adds to its flags.
# Scalar sources run without an HVX context, and clang would use vectors even to clear a struct.
function(hexagon_binary target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OUTPUT;ARCH" "SOURCES;SCALAR_SOURCES;CXX_FLAGS;LINK_FLAGS")
  add_custom_target(${target} ALL DEPENDS ${arg_OUTPUT})
  if(HEXANE_HEXAGON_FROM)
    string(REPLACE ${PROJECT_BINARY_DIR} ${HEXANE_HEXAGON_FROM} built ${arg_OUTPUT})
    add_custom_command(OUTPUT ${arg_OUTPUT} COMMAND ${CMAKE_COMMAND} -E copy ${built} ${arg_OUTPUT} DEPENDS ${built} VERBATIM)
    return()
  endif()
  foreach(source IN LISTS arg_SCALAR_SOURCES arg_SOURCES)
    get_property(own_flags SOURCE ${source} PROPERTY HEXAGON_FLAGS)
    set(flags ${HEXAGON_CXX_FLAGS} -mv${arg_ARCH} ${arg_CXX_FLAGS} ${own_flags})
    if(source IN_LIST arg_SCALAR_SOURCES)
      list(FILTER flags EXCLUDE REGEX "^-mhvx")
    endif()
    cmake_path(ABSOLUTE_PATH source)
    string(MAKE_C_IDENTIFIER ${source} name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}.dir/${name}.o)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${HEXAGON_CXX} ${flags} -MD -MF ${object}.d -c ${source} -o ${object}
      DEPENDS ${source}
      DEPFILE ${object}.d
      COMMENT "Building ${source} for Hexagon v${arg_ARCH}"
      VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  add_custom_command(
    OUTPUT ${arg_OUTPUT}
    COMMAND ${HEXAGON_LD} ${arg_LINK_FLAGS} ${objects} -o ${arg_OUTPUT}
    DEPENDS ${objects}
    VERBATIM)
endfunction()

# Takes the same arguments.
function(hexagon_skel target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OUTPUT;ARCH" "SOURCES;SCALAR_SOURCES;CXX_FLAGS;LINK_FLAGS")
  cmake_path(GET arg_OUTPUT FILENAME soname)
  hexagon_binary(${target} OUTPUT ${arg_OUTPUT} ARCH ${arg_ARCH} SOURCES ${arg_SOURCES}
                 SCALAR_SOURCES ${arg_SCALAR_SOURCES}
                 CXX_FLAGS -fPIC -mhvx -mhvx-length=128b ${arg_CXX_FLAGS}
                 LINK_FLAGS ${HEXAGON_SKEL_LINK_FLAGS} -soname ${soname} ${arg_LINK_FLAGS})
endfunction()
