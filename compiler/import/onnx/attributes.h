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

inline float real_attribute(const onnx::NodeProto& node, std::string_view name, float fallback) {
  const auto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->f() : fallback;
}

// Empty if it is left out.
inline std::string input_at(const onnx::NodeProto& node, int position) {
  return position < node.input_size() ? node.input(position) : "";
}

// After its domain, unless that is the standard one.
inline std::string type_of(const onnx::NodeProto& node) {
  return node.domain().empty() ? node.op_type() : node.domain() + "." + node.op_type();
}

// Empty if there is none.
inline std::string text_attribute(const onnx::NodeProto& node, std::string_view name) {
  const auto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->s() : "";
}

}  // namespace hexane
