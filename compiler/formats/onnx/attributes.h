#pragma once

#include <onnx-ml.pb.h>

#include <algorithm>
#include <string_view>

namespace hexane {

inline const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found != node.attribute().end() ? &*found : nullptr;
}

inline int64_t integer_attribute(const onnx::NodeProto& node, std::string_view name, int64_t fallback) {
  const auto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->i() : fallback;
}

// Empty if there is none.
inline std::string text_attribute(const onnx::NodeProto& node, std::string_view name) {
  const auto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->s() : "";
}

}  // namespace hexane
