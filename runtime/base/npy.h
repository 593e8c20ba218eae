// NumPy's .npy files.
#pragma once

#include "runtime/base/output.h"
#include "runtime/base/tensor.h"

namespace hexane {

constexpr FileKind kNpyFile{"a .npy file", "\x93NUMPY"};

// Of any numeric type, byte order or element order.
Tensor parse_npy(Bytes file);

// A path that the user chose goes through check_output first.
void write_npy(const Path& path, const Tensor& tensor);

// Whether write_npy wrote it.
bool is_own_npy(const Path& path);

}  // namespace hexane
