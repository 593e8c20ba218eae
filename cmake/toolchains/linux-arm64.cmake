set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# It takes the files of a batch for headers, and misreads std::optional.
set(CMAKE_CXX_FLAGS_INIT "-Wno-subobject-linkage -Wno-maybe-uninitialized")
