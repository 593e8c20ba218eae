# Finds ONNX's schema and ONNX Runtime. The schema and the library come from their Python wheels. The wheel has no
# headers, so those come from elsewhere; the library may be newer than they are.

set(HEXANE_ONNXRUNTIME_DIR "" CACHE PATH "A folder that has ONNX Runtime's headers, 1.24 or newer")
set(HEXANE_DOWNLOAD_DIR ${PROJECT_BINARY_DIR}/downloads CACHE PATH "Where downloads are kept")
set(headers_version 1.24.2)

macro(find_headers folder)
  file(GLOB_RECURSE header ${folder}/onnxruntime_cxx_api.h)
endmacro()

set(headers ${HEXANE_ONNXRUNTIME_DIR})
if(NOT headers)
  set(headers ${HEXANE_DOWNLOAD_DIR}/onnxruntime-${headers_version})
  find_headers(${headers})
  find_program(MICROMAMBA micromamba)
  if(NOT header AND MICROMAMBA)
    file(REMOVE_RECURSE ${headers})
    execute_process(COMMAND ${MICROMAMBA} create --quiet --yes --no-deps --prefix ${headers} --override-channels
                            --channel conda-forge onnxruntime-cpp=${headers_version}=*_cpu COMMAND_ERROR_IS_FATAL ANY)
  elseif(NOT header)
    set(archive onnxruntime-linux-x64-${headers_version}.tgz)
    file(DOWNLOAD https://github.com/microsoft/onnxruntime/releases/download/v${headers_version}/${archive}
         ${HEXANE_DOWNLOAD_DIR}/${archive}
         EXPECTED_HASH SHA256=43725474ba5663642e17684717946693850e2005efbd724ac72da278fead25e6)
    file(ARCHIVE_EXTRACT INPUT ${HEXANE_DOWNLOAD_DIR}/${archive} DESTINATION ${headers} PATTERNS */include/*)
  endif()
endif()
find_headers(${headers})
if(NOT header)
  message(FATAL_ERROR "There is no onnxruntime_cxx_api.h under ${headers}")
endif()
list(GET header 0 header)
cmake_path(GET header PARENT_PATH ONNXRUNTIME_INCLUDE_DIR)

if(HEXANE_PLATFORM)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

# find_python_package(<package> <result> [OPTIONAL])
function(find_python_package package result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT folder AND NOT "OPTIONAL" IN_LIST ARGN)
    message(FATAL_ERROR "${Python_EXECUTABLE} lacks the package ${package}; run `make setup`")
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

find_python_package(onnx ONNX_PACKAGE_DIR)

if(SKBUILD)  # our wheel finds the others when it is imported
  return()
endif()

find_python_package(onnxruntime ONNXRUNTIME_PACKAGE_DIR)
file(GLOB ONNXRUNTIME_LIBRARY CONFIGURE_DEPENDS ${ONNXRUNTIME_PACKAGE_DIR}/capi/libonnxruntime.so.*)
file(CREATE_LINK ${ONNXRUNTIME_LIBRARY} ${HEXANE_LIBRARY_DIR}/libonnxruntime.so SYMBOLIC)

# Qualcomm's libraries are under Qualcomm's licence, so they are only ever linked to, never copied.
find_python_package(onnxruntime_qnn qnn_wheel OPTIONAL)
file(REMOVE ${HEXANE_LIBRARY_DIR}/qnn)
if(qnn_wheel)
  file(CREATE_LINK ${qnn_wheel} ${HEXANE_LIBRARY_DIR}/qnn SYMBOLIC)
endif()
