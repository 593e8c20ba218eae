#include "compiler/import/onnx/proto.h"

#include <map>
#include <set>
#include <unordered_map>

#include "compiler/import/onnx/census.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

using Attribute = onnx::AttributeProto;

// Adds the outer values that a subgraph reads. Protobuf limits the recursion to 100 levels.
void add_captured(const onnx::GraphProto& graph, Strings& names) {
  std::set<std::string> local;
  for (const auto& input : graph.input()) local.insert(input.name());
  for (const auto& initializer : graph.initializer()) local.insert(initializer.name());
  for (const auto& node : graph.node()) local.insert(node.output().begin(), node.output().end());
  for (const auto& node : graph.node()) {
    for (const std::string& name : names_read_by(node)) {
      if (local.insert(name).second) names.push_back(name);
    }
  }
  for (const auto& output : graph.output()) {
    if (local.insert(output.name()).second) names.push_back(output.name());
  }
}

}  // namespace

Attributes read_attributes(const onnx::NodeProto& proto) {
  Attributes attributes;
  for (const Attribute& attribute : proto.attribute()) {
    const std::string& name = attribute.name();
    if (attribute.type() == Attribute::INT) attributes[name] = attribute.i();
    if (attribute.type() == Attribute::FLOAT) attributes[name] = attribute.f();
    if (attribute.type() == Attribute::STRING) attributes[name] = attribute.s();
    if (attribute.type() == Attribute::INTS) attributes[name] = Shape(attribute.ints().begin(), attribute.ints().end());
    if (attribute.type() == Attribute::FLOATS)
      attributes[name] = std::vector<float>(attribute.floats().begin(), attribute.floats().end());
  }
  return attributes;
}

Attribute& add_attribute(onnx::NodeProto& node, const std::string& name, Attribute::AttributeType type) {
  Attribute& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

void write_attributes(const Attributes& attributes, onnx::NodeProto& node) {
  for (const auto& [name, value] : attributes) {
    if (const auto* integer = std::get_if<int64_t>(&value)) add_attribute(node, name, Attribute::INT).set_i(*integer);
    if (const auto* real = std::get_if<float>(&value)) add_attribute(node, name, Attribute::FLOAT).set_f(*real);
    if (const auto* text = std::get_if<std::string>(&value)) add_attribute(node, name, Attribute::STRING).set_s(*text);
    if (const auto* integers = std::get_if<std::vector<int64_t>>(&value))
      add_attribute(node, name, Attribute::INTS).mutable_ints()->Assign(integers->begin(), integers->end());
    if (const auto* reals = std::get_if<std::vector<float>>(&value))
      add_attribute(node, name, Attribute::FLOATS).mutable_floats()->Assign(reals->begin(), reals->end());
  }
}

void set_type(const std::string& type, onnx::NodeProto& node) {
  const size_t dot = type.rfind('.');
  if (dot != std::string::npos) node.set_domain(type.substr(0, dot));
  node.set_op_type(type.substr(dot + 1));
}

onnx::NodeProto make_node(const std::string& type, const Strings& inputs, const std::string& output,
                          const Attributes& attributes) {
  onnx::NodeProto node;
  set_type(type, node);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.add_output(output);
  write_attributes(attributes, node);
  return node;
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

Strings names_read_by(const onnx::NodeProto& node) {
  Strings names(node.input().begin(), node.input().end());
  std::erase(names, "");
  for (const auto& attribute : node.attribute()) {
    if (attribute.has_g()) add_captured(attribute.g(), names);
  }
  return names;
}

// Kahn's topological sort, of the nodes that are reached backwards from the outputs.
NodeProtos needed_nodes(const onnx::GraphProto& graph) {
  std::unordered_map<std::string, int> producer;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).output()) {
      if (!name.empty() && !producer.emplace(name, i).second) fail("two nodes produce '{}'", name);
    }
  }

  std::map<int, size_t> waits;  // for each needed node, how many of its inputs are still to be made
  std::map<int, std::vector<int>> readers;
  std::vector<int> unvisited;
  const auto need = [&](const std::string& name) {
    const auto found = producer.find(name);
    if (found == producer.end()) return -1;
    if (waits.emplace(found->second, 0).second) unvisited.push_back(found->second);
    return found->second;
  };
  for (const auto& output : graph.output()) need(output.name());
  std::set<int> ready;
  while (!unvisited.empty()) {
    const int node = unvisited.back();
    unvisited.pop_back();
    for (const std::string& name : names_read_by(graph.node(node))) {
      if (const int source = need(name); source >= 0) {
        readers[source].push_back(node);
        ++waits[node];
      }
    }
    if (waits[node] == 0) ready.insert(node);
  }

  NodeProtos order;
  while (!ready.empty()) {
    const int node = ready.extract(ready.begin()).value();
    order.push_back(&graph.node(node));
    for (const int reader : readers[node]) {
      if (--waits[reader] == 0) ready.insert(reader);
    }
  }
  if (order.size() != waits.size()) fail("the graph has a cycle");
  return order;
}

onnx::GraphProto with_fresh_names(const onnx::GraphProto& graph, Names& names) {
  onnx::GraphProto result = graph;
  std::map<std::string, std::string> fresh;
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& output : node.output()) fresh[output] = output.empty() ? "" : names.unique(output);
  }
  const auto rename = [&](std::string& name) {
    if (fresh.contains(name)) name = fresh[name];
  };
  for (onnx::NodeProto& node : *result.mutable_node()) for_each_name(node, rename);
  for (onnx::ValueInfoProto& output : *result.mutable_output()) rename(*output.mutable_name());
  return result;
}

TensorSpec declared_spec(const onnx::ValueInfoProto& value) {
  TensorSpec spec{value.name(), static_cast<DataType>(value.type().tensor_type().elem_type()), {}};
  for (const auto& dimension : value.type().tensor_type().shape().dim())
    spec.shape.push_back(dimension.has_dim_value() ? dimension.dim_value() : -1);
  return spec;
}

void add_opset(onnx::ModelProto& model, const std::string& domain, int version) {
  onnx::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain(domain);
  opset.set_version(version);
}

void force_early_inlining(onnx::ModelProto& model) {
  onnx::FunctionProto& function = *model.add_functions();
  function.set_domain("hexane");
  function.set_name("Unused");
  *function.mutable_opset_import() = model.opset_import();
}

void declare(const TensorSpec& spec, onnx::ValueInfoProto& proto) {
  proto.set_name(spec.name);
  onnx::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(spec.type));
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const int64_t size : spec.shape) shape.add_dim()->set_dim_value(size);
}

std::vector<uint8_t> serialised(const onnx::ModelProto& model) {
  const size_t size = model.ByteSizeLong();
  check_model_bytes("the model takes", size);
  std::vector<uint8_t> bytes(size);
  model.SerializeWithCachedSizesToArray(bytes.data());
  return bytes;
}

}  // namespace hexane
