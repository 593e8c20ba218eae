#pragma once

#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// The same ONNX model, with these of its values as its outputs.
std::vector<uint8_t> with_outputs(Bytes model, const std::vector<std::string>& names);

}  // namespace hexane
