#include "compiler/import/onnx/node.h"

#include <optional>
#include <set>

#include "compiler/import/onnx/attributes.h"
#include "compiler/import/onnx/dependence.h"
#include "compiler/import/onnx/order.h"

namespace hexane {
namespace {

using Attribute = onnx::AttributeProto;

std::optional<AttributeValue> read_value(const Attribute& attribute) {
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

void write_value(const AttributeValue& value, Attribute& attribute) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    attribute.set_type(Attribute::INT);
    attribute.set_i(*integer);
  } else if (const auto* real = std::get_if<float>(&value)) {
    attribute.set_type(Attribute::FLOAT);
    attribute.set_f(*real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    attribute.set_type(Attribute::STRING);
    attribute.set_s(*text);
  } else if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    attribute.set_type(Attribute::INTS);
    attribute.mutable_ints()->Assign(integers->begin(), integers->end());
  } else {
    const auto& reals = std::get<std::vector<float>>(value);
    attribute.set_type(Attribute::FLOATS);
    attribute.mutable_floats()->Assign(reals.begin(), reals.end());
  }
}

std::vector<Slot> slots_of(const auto& names) {
  std::vector<Slot> slots;
  for (const std::string& name : names) slots.push_back(name.empty() ? Slot::kOmitted : Slot::kValue);
  return slots;
}

// What the quantiser must know of an opaque node, whose subgraphs are in `rest`.
Trait traits_of(const onnx::NodeProto& proto, onnx::NodeProto& rest) {
  static const std::set<std::string> choosing = {"ArgMax",      "ArgMin", "Bernoulli",        "Hardmax",
                                                 "Multinomial", "TopK",   "NonMaxSuppression"};
  // One that is not training has been removed.
  if (type_of(proto) == "Dropout") return Trait::kRandom | Trait::kChooses | Trait::kTakesParameters;
  Trait traits = is_random(&proto) ? Trait::kRandom : Trait::kNone;
  if (choosing.contains(proto.op_type())) traits = traits | Trait::kChooses;
  for_each_node(rest, [&](const onnx::NodeProto& inner) {
    if (is_random(&inner)) traits = traits | Trait::kRandom;
    if (is_random(&inner) || choosing.contains(inner.op_type())) traits = traits | Trait::kChooses;
  });
  return traits;
}

}  // namespace

Attributes read_attributes(const onnx::NodeProto& proto) {
  Attributes attributes;
  for (const Attribute& attribute : proto.attribute()) {
    if (std::optional<AttributeValue> value = read_value(attribute)) attributes[attribute.name()] = std::move(*value);
  }
  return attributes;
}

Node read_opaque(const onnx::NodeProto& proto) {
  Node node{"", Op::kOpaque, {}, {}, read_attributes(proto)};
  OnnxDetails& details = edit_details(node);
  onnx::NodeProto rest;
  for (const Attribute& attribute : proto.attribute()) {
    details.has_subgraphs |= attribute.has_g();
    if (!node.attributes.contains(attribute.name())) *rest.add_attribute() = attribute;
  }
  details.type = type_of(proto);
  details.rest = rest.SerializeAsString();
  details.input_slots = slots_of(proto.input());
  details.output_slots = slots_of(proto.output());
  details.captures = names_read_by(rest);
  details.traits = traits_of(proto, rest);
  return node;
}

OnnxDetails& edit_details(Node& node) {
  const auto details = node.onnx ? std::make_shared<OnnxDetails>(*node.onnx) : std::make_shared<OnnxDetails>();
  node.onnx = details;
  return *details;
}

void write_attributes(const Attributes& attributes, onnx::NodeProto& proto) {
  for (const auto& [name, value] : attributes) {
    Attribute& attribute = *proto.add_attribute();
    attribute.set_name(name);
    write_value(value, attribute);
  }
}

void write_opaque(const Node& node, std::span<const std::string> inputs, std::span<const std::string> outputs,
                  const std::function<std::string()>& spare_name, onnx::NodeProto& proto) {
  const OnnxDetails& details = *node.onnx;
  proto.ParseFromString(details.rest);
  if (!proto.has_op_type()) {
    const size_t dot = details.type.rfind('.');
    if (dot != std::string::npos) proto.set_domain(details.type.substr(0, dot));
    proto.set_op_type(details.type.substr(dot + 1));
  }
  write_attributes(node.attributes, proto);

  const std::span captured = inputs.last(details.captures.size());
  for_each_name(proto, [&](std::string& name) {
    const auto capture = std::ranges::find(details.captures, name);
    if (capture != details.captures.end()) name = captured[capture - details.captures.begin()];
  });

  const auto fill = [&](const std::vector<Slot>& slots, std::span<const std::string> names, auto& field) {
    field.Clear();
    auto next = names.begin();
    for (const Slot slot : slots)
      *field.Add() = slot == Slot::kOmitted ? "" : slot == Slot::kUnused ? spare_name() : *next++;
    field.Add(next, names.end());
  };
  fill(details.input_slots, inputs.first(inputs.size() - captured.size()), *proto.mutable_input());
  fill(details.output_slots, outputs, *proto.mutable_output());
}

onnx::NodeProto make_node(const std::string& type, const std::vector<std::string>& inputs, const std::string& output,
                          const Attributes& attributes) {
  Node node{"", Op::kOpaque, {}, {}, attributes};
  edit_details(node).type = type;
  onnx::NodeProto proto;
  write_opaque(node, inputs, {&output, 1}, {}, proto);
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
