// NumPy's .npy and .npz files.
#pragma once

#include <map>
#include <string>

#include "runtime/base/tensor.h"

namespace hexane {

// Of any numeric type, byte order or element order.
Tensor parse_npy(Bytes file);

std::map<std::string, Tensor> parse_npz(Bytes file);

void write_npy(const Path& path, const Tensor& tensor);

}  // namespace hexane
