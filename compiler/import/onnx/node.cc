#include "compiler/import/onnx/node.h"

#include <optional>

#include "compiler/import/onnx/attributes.h"
#include "compiler/import/onnx/order.h"

namespace hexane {
namespace {

using Attribute = onnx::AttributeProto;
using Slot = ops::Onnx::Slot;

std::optional<ops::Onnx::Setting> read_setting(const Attribute& attribute) {
  switch (attribute.type()) {
    case Attribute::INT:
      return attribute.i();
    case Attribute::FLOAT:
      return attribute.f();
    case Attribute::STRING:
      return attribute.s();
    case Attribute::INTS:
      return std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end());
    case Attribute::FLOATS:
      return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
    default:
      return std::nullopt;
  }
}

void write_setting(const ops::Onnx::Setting& setting, Attribute& attribute) {
  if (const auto* integer = std::get_if<int64_t>(&setting)) {
    attribute.set_type(Attribute::INT);
    attribute.set_i(*integer);
  } else if (const auto* real = std::get_if<float>(&setting)) {
    attribute.set_type(Attribute::FLOAT);
    attribute.set_f(*real);
  } else if (const auto* text = std::get_if<std::string>(&setting)) {
    attribute.set_type(Attribute::STRING);
    attribute.set_s(*text);
  } else if (const auto* integers = std::get_if<std::vector<int64_t>>(&setting)) {
    attribute.set_type(Attribute::INTS);
    attribute.mutable_ints()->Assign(integers->begin(), integers->end());
  } else {
    const auto& reals = std::get<std::vector<float>>(setting);
    attribute.set_type(Attribute::FLOATS);
    attribute.mutable_floats()->Assign(reals.begin(), reals.end());
  }
}

std::vector<Slot> slots_of(const auto& names) {
  std::vector<Slot> slots;
  for (const std::string& name : names) slots.push_back(name.empty() ? Slot::kOmitted : Slot::kValue);
  return slots;
}

}  // namespace

ops::Onnx read_op(const onnx::NodeProto& proto) {
  ops::Onnx op{{}, type_of(proto)};
  onnx::NodeProto rest;
  for (const Attribute& attribute : proto.attribute()) {
    op.has_subgraphs |= attribute.has_g();
    if (const std::optional<ops::Onnx::Setting> setting = read_setting(attribute)) {
      op.settings[attribute.name()] = *setting;
    } else {
      *rest.add_attribute() = attribute;
    }
  }
  op.node = rest.SerializeAsString();
  op.input_slots = slots_of(proto.input());
  op.output_slots = slots_of(proto.output());
  op.captures = names_read_by(rest);
  return op;
}

void write_op(const ops::Onnx& op, std::span<const std::string> inputs, std::span<const std::string> outputs,
              const std::function<std::string()>& spare_name, onnx::NodeProto& proto) {
  proto.ParseFromString(op.node);
  if (!proto.has_op_type()) {
    const size_t dot = op.onnx_type.rfind('.');
    if (dot != std::string::npos) proto.set_domain(op.onnx_type.substr(0, dot));
    proto.set_op_type(op.onnx_type.substr(dot + 1));
  }
  for (const auto& [name, setting] : op.settings) {
    Attribute& attribute = *proto.add_attribute();
    attribute.set_name(name);
    write_setting(setting, attribute);
  }

  const std::span captured = inputs.last(op.captures.size());
  for_each_name(proto, [&](std::string& name) {
    const auto capture = std::ranges::find(op.captures, name);
    if (capture != op.captures.end()) name = captured[capture - op.captures.begin()];
  });

  const auto fill = [&](const std::vector<Slot>& slots, std::span<const std::string> names, auto& field) {
    field.Clear();
    auto next = names.begin();
    for (const Slot slot : slots)
      *field.Add() = slot == Slot::kOmitted ? "" : slot == Slot::kUnused ? spare_name() : *next++;
    field.Add(next, names.end());
  };
  fill(op.input_slots, inputs.first(inputs.size() - captured.size()), *proto.mutable_input());
  fill(op.output_slots, outputs, *proto.mutable_output());
}

onnx::NodeProto make_node(const std::string& type, const std::vector<std::string>& inputs, const std::string& output,
                          const ops::Onnx::Settings& settings) {
  onnx::NodeProto proto;
  write_op({{}, type, settings}, inputs, {&output, 1}, {}, proto);
  return proto;
}

void for_each_node(onnx::NodeProto& node, const std::function<void(onnx::NodeProto&)>& visit) {
  visit(node);
  for (Attribute& attribute : *node.mutable_attribute()) {
    if (!attribute.has_g()) continue;
    for (onnx::NodeProto& inner : *attribute.mutable_g()->mutable_node()) for_each_node(inner, visit);
  }
}

void for_each_name(onnx::NodeProto& node, const std::function<void(std::string&)>& visit) {
  std::ranges::for_each(*node.mutable_input(), visit);
  std::ranges::for_each(*node.mutable_output(), visit);
  for (Attribute& attribute : *node.mutable_attribute()) {
    if (!attribute.has_g()) continue;
    onnx::GraphProto& graph = *attribute.mutable_g();
    for (auto* values : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
      for (onnx::ValueInfoProto& value : *values) visit(*value.mutable_name());
    }
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) visit(*tensor.mutable_name());
    for (onnx::NodeProto& inner : *graph.mutable_node()) for_each_name(inner, visit);
  }
}

}  // namespace hexane
