// NumPy's .npy files.
#pragma once

#include "runtime/base/output.h"
#include "runtime/base/tensor.h"

namespace hexane {

constexpr FileKind kNpyFile{"a .npy file", "\x93NUMPY"};

// Reads any real type, in either byte order, and in C or Fortran order.
Tensor parse_npy(Bytes file);

// A path that the user chose goes through check_output first.
void write_npy(const Path& path, const Tensor& tensor);

// Whether write_npy wrote the file.
bool is_own_npy(const Path& path);

}  // namespace hexane
