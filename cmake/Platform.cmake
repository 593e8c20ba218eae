# A build for a device: libhexane and the runner, stripped, in HEXANE_PLATFORM_DIR. See docs/platforms.md.

option(HEXANE_OPTIMISE "Optimise the device's code" ON)
set(HEXANE_PCRE2_DIR "" CACHE PATH "A folder that has PCRE2's source")

if(NOT EXISTS ${HEXANE_HEXAGON_FROM}/lib/hexane)
  message(FATAL_ERROR "A device's build joins the host's, which is not in '${HEXANE_HEXAGON_FROM}'; run `make build`")
endif()
file(MAKE_DIRECTORY ${HEXANE_PLATFORM_DIR})

foreach(language C CXX)
  set(CMAKE_${language}_FLAGS_RELEASE -DNDEBUG)
endforeach()
# Arm's char is unsigned, and every platform must give the same bits.
add_compile_options($<IF:$<BOOL:${HEXANE_OPTIMISE}>,-O2,-O0> -g0 -fsigned-char -ffunction-sections -fdata-sections
                    -Wno-deprecated-declarations -Wno-psabi)
add_link_options(-s LINKER:--gc-sections)

# The host's header-only libraries, linked one by one so that its C library's headers stay out of sight.
file(MAKE_DIRECTORY ${HEXANE_GENERATED_DIR})
foreach(name flatbuffers fmt toml++ xxhash.h)
  find_file(HEXANE_HOST_${name} ${name} PATHS /usr/local/include /usr/include NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  file(CREATE_LINK ${HEXANE_HOST_${name}} ${HEXANE_GENERATED_DIR}/${name} SYMBOLIC)
endforeach()
add_library(hexane_xxhash INTERFACE)
target_compile_definitions(hexane_xxhash INTERFACE XXH_INLINE_ALL)

set(pcre2 ${HEXANE_PCRE2_DIR})
if(NOT pcre2)
  set(pcre2 ${HEXANE_DOWNLOAD_DIR}/pcre2)
  if(NOT EXISTS ${pcre2})
    execute_process(COMMAND ${PROJECT_SOURCE_DIR}/tools/debian_source.sh pcre2 ${pcre2})
  endif()
endif()
if(NOT EXISTS ${pcre2}/src/pcre2.h.generic)
  message(FATAL_ERROR "PCRE2's source is not in ${pcre2}; unpack a release of it, and name that with -DHEXANE_PCRE2_DIR")
endif()
# Its own CMake project spends longer on probing the compiler than this does on building.
configure_file(${pcre2}/src/pcre2.h.generic ${HEXANE_GENERATED_DIR}/pcre2.h COPYONLY)
configure_file(${pcre2}/src/config.h.generic pcre2/config.h COPYONLY)
configure_file(${pcre2}/src/pcre2_chartables.c.dist pcre2/chartables.c COPYONLY)
file(GLOB sources ${pcre2}/src/pcre2_*.c)
list(FILTER sources EXCLUDE REGEX
     "_(chartables|config|convert|dfa_match|dftables|fuzzsupport|jit_[a-z]+|printint|serialize|substitute|ucptables)\\.c$")
add_library(hexane_pcre2 STATIC ${sources} ${PROJECT_BINARY_DIR}/pcre2/chartables.c)
target_include_directories(hexane_pcre2 PRIVATE ${PROJECT_BINARY_DIR}/pcre2 ${pcre2}/src)
target_compile_definitions(hexane_pcre2 PRIVATE HAVE_CONFIG_H HAVE_MEMMOVE PCRE2_CODE_UNIT_WIDTH=8 PCRE2_STATIC SUPPORT_UNICODE)
target_compile_options(hexane_pcre2 PRIVATE -w)
set_target_properties(hexane_pcre2 PROPERTIES UNITY_BUILD OFF)
if(HEXANE_OPTIMISE)  # only matching takes time, so the size of the rest counts for more
  list(FILTER sources EXCLUDE REGEX "_(match|xclass)\\.c$")
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -Os)
endif()

add_subdirectory(dsp)
if(HEXANE_PLATFORM MATCHES "^linux")
  add_subdirectory(sim)
endif()
add_subdirectory(runtime)
add_subdirectory(device)
if(ANDROID)
  add_subdirectory(java)
  add_subdirectory(android)
endif()

# On a device the twins only check the DSP, so their size matters more than their speed.
set_property(TARGET hexane_twins APPEND PROPERTY COMPILE_OPTIONS $<IF:$<BOOL:${HEXANE_OPTIMISE}>,-Os,-O0>)

if(WIN32)
  # A catalog holds the hashes of the skels, so those that it was made of stay beside it.
  file(GLOB skels CONFIGURE_DEPENDS ${HEXANE_HEXAGON_FROM}/lib/hexane/*_skel.so)
  add_custom_target(hexane_catalog ALL
    COMMAND ${CMAKE_COMMAND} -E copy_if_different ${skels} ${HEXANE_PLATFORM_DIR}
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${HEXANE_PLATFORM_DIR} -P ${PROJECT_SOURCE_DIR}/tools/sign_skels.cmake
    VERBATIM)
endif()

if(HEXANE_TESTS AND (WIN32 OR ANDROID))
  add_subdirectory(tests/platforms EXCLUDE_FROM_ALL)
endif()
