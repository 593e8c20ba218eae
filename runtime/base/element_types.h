// From a DataType to the C++ type of its elements.
#pragma once

#include "runtime/base/tensor.h"

namespace hexane {

#ifdef __aarch64__
using Float16 = __fp16;  // there, g++ has no _Float16 before version 13
#else
using Float16 = _Float16;
#endif

// Calls `visitor` with a value of the C++ type that holds elements of `type`.
void with_type(DataType type, auto visitor) {
  switch (type) {
    case DataType::kFloat16:
      return visitor(Float16{});
    case DataType::kFloat32:
      return visitor(float{});
    case DataType::kFloat64:
      return visitor(double{});
    case DataType::kInt8:
      return visitor(int8_t{});
    case DataType::kInt16:
      return visitor(int16_t{});
    case DataType::kInt32:
      return visitor(int32_t{});
    case DataType::kInt64:
      return visitor(int64_t{});
    case DataType::kBool:
    case DataType::kUint8:
      return visitor(uint8_t{});
    case DataType::kUint16:
      return visitor(uint16_t{});
    case DataType::kUint32:
      return visitor(uint32_t{});
    case DataType::kUint64:
      return visitor(uint64_t{});
  }
}

}  // namespace hexane
