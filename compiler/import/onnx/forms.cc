#include "compiler/import/onnx/forms.h"

#include <set>

#include "compiler/import/onnx/onnx.h"
#include "compiler/ir/builder.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

constexpr int kAnyOpset = INT32_MAX;
constexpr int kOpsetOfResizeModes = 11;
constexpr int kOpsetOfOneAxisSoftmax = 13;  // earlier ones flatten all the axes from theirs on

// An ONNX type whose name differs from its op's.
struct Spelling {
  std::string_view type;
  Op op;
  int until = 0;      // opsets before this one use this type for the nodes that Hexane makes
  bool tanh = false;  // it implies approximate="tanh"
};
constexpr Spelling kSpellings[] = {
    {"Scatter", Op::kScatterElements},
    {"SimplifiedLayerNormalization", Op::kRMSNormalization, 23},
    {"Upsample", Op::kResize},
    {"com.microsoft.BiasGelu", Op::kBiasGelu, kAnyOpset},
    {"com.microsoft.DequantizeLinear", Op::kDequantizeLinear},
    {"com.microsoft.FastGelu", Op::kGelu, 20, true},  // with a second input, it is a BiasGelu
    {"com.microsoft.Gelu", Op::kGelu, 20},
    {"com.microsoft.QuantizeLinear", Op::kQuantizeLinear},
    {"com.microsoft.QuickGelu", Op::kQuickGelu, kAnyOpset},
    {"com.microsoft.SkipLayerNormalization", Op::kSkipLayerNormalization, kAnyOpset},
    {"com.microsoft.SkipSimplifiedLayerNormalization", Op::kSkipRMSNormalization, kAnyOpset},
};

const Spelling* find_spelling(std::string_view type) {
  const auto* found = std::ranges::find(kSpellings, type, &Spelling::type);
  return found != std::end(kSpellings) ? found : nullptr;
}

// An input that was an attribute in the opsets before `since`. In those opsets, the data is the only input.
struct FormerAttribute {
  enum Type { kIntegers, kInteger, kReals, kReal };
  Op op;
  int since;
  const char* name;
  size_t position;
  Type type = kIntegers;
};

std::vector<FormerAttribute> former_attributes(const Graph& graph, Op op) {
  using enum FormerAttribute::Type;
  constexpr FormerAttribute kTable[] = {
      {Op::kClip, 11, "min", 1, kReal},      {Op::kClip, 11, "max", 2, kReal},  {Op::kPad, 11, "pads", 1},
      {Op::kPad, 11, "value", 2, kReal},     {Op::kReduceSum, 13, "axes", 1},   {Op::kSplit, 13, "split", 1},
      {Op::kSlice, 10, "starts", 1},         {Op::kSlice, 10, "ends", 2},       {Op::kSlice, 10, "axes", 3},
      {Op::kResize, 9, "scales", 1, kReals}, {Op::kTopK, 10, "k", 1, kInteger},
  };
  std::vector<FormerAttribute> rows;
  std::ranges::copy_if(kTable, std::back_inserter(rows), [&](const FormerAttribute& row) { return row.op == op; });
  if (rows.empty() && info(op).is(Trait::kReduction)) rows.push_back({op, 18, "axes", 1});
  std::erase_if(rows, [&](const FormerAttribute& row) { return graph.onnx.opset >= row.since; });
  return rows;
}

Tensor as_tensor(const Attributes& attributes, const FormerAttribute& former) {
  const char* name = former.name;
  if (former.type == former.kInteger) return make_tensor<int64_t>(DataType::kInt64, {1}, {attributes.integer(name, 0)});
  if (former.type == former.kReal) return make_tensor<float>(DataType::kFloat32, {}, {attributes.real(name, 0)});
  const std::vector<float> reals = attributes.reals(name);
  const Shape integers = attributes.integers(name);
  return former.type == former.kReals ? make_tensor(DataType::kFloat32, {std::ssize(reals)}, reals)
                                      : make_tensor(DataType::kInt64, {std::ssize(integers)}, integers);
}

AttributeValue as_attribute(const Tensor& tensor, const FormerAttribute& former) {
  if (former.type == former.kInteger) return tensor.values<int64_t>()[0];
  if (former.type == former.kReal) return tensor.values<float>()[0];
  if (former.type == former.kReals) return std::vector(tensor.values<float>().begin(), tensor.values<float>().end());
  return Shape(tensor.values<int64_t>().begin(), tensor.values<int64_t>().end());
}

void attributes_to_inputs(Node& node, OnnxDetails& details, Graph& graph) {
  for (const FormerAttribute& former : former_attributes(graph, node.op)) {
    if (!node.attributes.contains(former.name)) continue;
    Tensor tensor = as_tensor(node.attributes, former);
    node.attributes.erase(former.name);
    details.input_slots.resize(former.position, Slot::kOmitted);
    details.input_slots.push_back(tensor.bytes().empty() ? Slot::kEmpty : Slot::kValue);
    node.inputs.push_back(graph.add_constant(formatted("{}/{}", node.name, former.name), std::move(tensor)));
  }
}

void inputs_to_attributes(Node& node, OnnxDetails& details, const Graph& graph) {
  const std::vector<FormerAttribute> rows = former_attributes(graph, node.op);
  if (rows.empty()) return;
  size_t next = 1;
  for (const FormerAttribute& former : rows) {
    const std::vector<Slot>& slots = details.input_slots;
    if (next == node.inputs.size() || (former.position < slots.size() && slots[former.position] == Slot::kOmitted))
      continue;
    node.attributes[former.name] = as_attribute(*graph.values[node.inputs[next++]].constant, former);
  }
  node.inputs.resize(1);
  details.input_slots.clear();
}

// An old Resize has no region of interest before its scales, and only one way to sample.
void upgrade_resize(Node& node, OnnxDetails& details, const Graph& graph) {
  const Tensor* scales = floats_of(graph, node.inputs.back());
  const bool grows = scales != nullptr && std::ranges::all_of(scales->values<float>(), [](float x) { return x >= 1; });
  node.attributes["coordinate_transformation_mode"] = "asymmetric";
  node.attributes["nearest_mode"] = grows ? "floor" : "ceil_if_shrinking";
  details.input_slots.insert(details.input_slots.begin() + 1, Slot::kOmitted);
}

void downgrade_resize(Node& node, OnnxDetails& details) {
  node.attributes.erase("coordinate_transformation_mode");
  node.attributes.erase("nearest_mode");
  details.input_slots.clear();
}

// Whether it makes a difference that an old opset flattens the axes after a Softmax's own.
bool has_later_axes(const Graph& graph, const Node& softmax) {
  return split_at(graph.values[softmax.inputs[0]].shape, softmax_axis(graph, softmax)).inner > 1;
}

void add_flattening_softmax(Node node, Graph& graph, Names& node_names) {
  node.attributes.emplace("axis", int64_t{1});
  if (!has_later_axes(graph, node)) return graph.nodes.push_back(std::move(node));
  Shape rows = graph.values[node.inputs[0]].shape;
  const size_t axis = softmax_axis(graph, node);
  rows[axis] = element_count(std::span(rows).subspan(axis));
  rows.resize(axis + 1);
  Builder build(graph, node.name, node_names);
  const ValueId flat = build.add(node.op, {build.add_reshape(node.inputs[0], rows)}, {{"axis", std::ssize(rows) - 1}});
  build.name_main_node();
  graph.nodes.push_back({node_names.unique(node.name), Op::kReshape, {flat}, node.outputs});
}

// Whether import_node makes all nodes of this op (but for an Add of integers), and the exporter writes them itself.
bool has_own_form(Op op) { return info(op).is(Trait::kWeighted | Trait::kKeepsGains); }

void add_opaque(Node node, Graph& graph) {
  if (const double macs = onnx_macs(graph, node); macs > 0) edit_details(node).macs = macs;
  graph.nodes.push_back(std::move(node));
}

// Why a node must stay opaque although the op table has its op; empty if it need not.
std::string unknown_attribute(const Node& node) {
  if (onnx::NodeProto rest; rest.ParseFromString(node.onnx->rest) && rest.attribute_size() > 0)
    return formatted("Hexane does not know its attribute '{}'", rest.attribute(0).name());
  for (const auto& [name, value] : node.attributes) {
    if (!info(node.op).has_attribute(name)) return formatted("Hexane does not know its attribute '{}'", name);
  }
  return "";
}

std::vector<Slot> slots_of(const auto& names) {
  return map_to_vector(names, [](const std::string& name) { return name.empty() ? Slot::kOmitted : Slot::kValue; });
}

// What the quantiser must know of an opaque node, whose subgraphs are in `rest`.
Trait traits_of(const onnx::NodeProto& proto, onnx::NodeProto& rest) {
  static const std::set<std::string> choosing = {"ArgMax",      "ArgMin", "Bernoulli",        "Hardmax",
                                                 "Multinomial", "TopK",   "NonMaxSuppression"};
  // A Dropout that is not in training mode has been removed.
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

Op op_of_type(std::string_view type) {
  if (const Spelling* spelling = find_spelling(type)) return spelling->op;
  const auto found = std::ranges::find(all_ops(), type, &OpInfo::name);
  return found != all_ops().end() && !found->is(Trait::kPositional) ? found->op : Op::kOpaque;
}

bool selects_elements(std::string_view type) {
  constexpr std::string_view kReshapes[] = {"Flatten", "Identity", "Squeeze", "Unsqueeze"};
  return info(op_of_type(type)).is(Trait::kSelects) || std::ranges::count(kReshapes, type) > 0;
}

Node read_opaque(const onnx::NodeProto& proto) {
  Node node{"", Op::kOpaque, {}, {}, read_attributes(proto)};
  OnnxDetails& details = edit_details(node);
  onnx::NodeProto rest;
  for (const onnx::AttributeProto& attribute : proto.attribute()) {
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

void write_opaque(const Node& node, std::span<const std::string> inputs, std::span<const std::string> outputs,
                  const std::function<std::string()>& spare_name, onnx::NodeProto& proto) {
  const OnnxDetails& details = *node.onnx;
  proto.ParseFromString(details.rest);
  if (!proto.has_op_type()) set_type(details.type, proto);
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

void add_canonical(Node node, Graph& graph, Names& node_names) {
  const auto details = std::make_shared<OnnxDetails>(*node.onnx);
  Node own{node.name, op_of_type(details->type), node.inputs, node.outputs, node.attributes, {}, details};
  if (own.op == Op::kOpaque || (has_own_form(own.op) && own.op != Op::kAdd)) return add_opaque(std::move(node), graph);

  const Spelling* spelling = find_spelling(details->type);
  if (spelling != nullptr && spelling->tanh) own.attributes["approximate"] = "tanh";
  if (own.op == Op::kGelu && own.inputs.size() == 2) own.op = Op::kBiasGelu;
  attributes_to_inputs(own, *details, graph);
  if (own.op == Op::kResize && graph.onnx.opset < kOpsetOfResizeModes) upgrade_resize(own, *details, graph);
  details->reason = unknown_attribute(own);

  if (!details->reason.empty()) {
    edit_details(node).reason = details->reason;
    add_opaque(std::move(node), graph);
  } else if (own.is(Trait::kSoftmax) && graph.onnx.opset < kOpsetOfOneAxisSoftmax) {
    add_flattening_softmax(std::move(own), graph, node_names);
  } else {
    graph.nodes.push_back(std::move(own));
  }
}

std::string onnx_type(const Graph& graph, const Node& node) {
  if (node.onnx) return node.onnx->type;
  const bool tanh = node.attributes.text("approximate", "") == "tanh";
  for (const Spelling& spelling : kSpellings) {
    if (spelling.op == node.op && spelling.tanh == tanh && graph.onnx.opset < spelling.until)
      return std::string(spelling.type);
  }
  return node.type();
}

bool can_export(const Graph& graph, Op op) { return op != Op::kHardSwish || graph.onnx.opset >= 14; }

Node in_onnx_form(const Graph& graph, const Node& node) {
  if (node.op == Op::kOpaque || node.is(Trait::kPositional) || has_own_form(node.op)) return node;
  Node written = node;
  OnnxDetails& details = edit_details(written);
  details.type = onnx_type(graph, node);
  if (find_spelling(details.type) != nullptr) written.attributes.erase("approximate");
  if (node.op == Op::kResize && graph.onnx.opset < kOpsetOfResizeModes) downgrade_resize(written, details);
  if (node.is(Trait::kSoftmax) && graph.onnx.opset < kOpsetOfOneAxisSoftmax) {
    if (has_later_axes(graph, node)) fail("{}: its opset has it only for the last axis", node.description());
    written.attributes.emplace("axis", int64_t{-1});
  }
  inputs_to_attributes(written, details, graph);
  written.op = Op::kOpaque;
  return written;
}

}  // namespace hexane
