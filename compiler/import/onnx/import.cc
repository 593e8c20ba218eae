#include <set>
#include <unordered_map>

#include "compiler/import/onnx/aimet.h"
#include "compiler/import/onnx/attributes.h"
#include "compiler/import/onnx/dependence.h"
#include "compiler/import/onnx/forms.h"
#include "compiler/import/onnx/importers.h"
#include "compiler/import/onnx/inputs.h"
#include "compiler/import/onnx/node.h"
#include "compiler/import/onnx/order.h"
#include "compiler/import/onnx/probe.h"
#include "compiler/import/onnx/regions.h"
#include "compiler/import/onnx/sequences.h"
#include "compiler/import/onnx/source.h"
#include "compiler/import/onnx/subgraph_macs.h"
#include "compiler/ir/qdq.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

using Strings = std::vector<std::string>;

Probe::Specs as_declared(const onnx::ValueInfoProto& output) {
  const onnx::TypeProto::Tensor& type = output.type().tensor_type();
  TensorSpec spec{output.name(), static_cast<DataType>(type.elem_type()), {}};
  for (const auto& dimension : type.shape().dim())
    spec.shape.push_back(dimension.has_dim_value() ? dimension.dim_value() : -1);
  if (!type.has_shape() || std::ranges::any_of(spec.shape, [](int64_t size) { return size < 0; })) return std::nullopt;
  return std::vector{spec};
}

// For the output of a node whose inputs are all constant.
std::optional<Encoding> qdq_of_folded(const Graph& graph, const Node& node) {
  if (node.inputs.empty()) return std::nullopt;
  const Value& input = graph.values[node.inputs[0]];
  const Op op = op_of_type(node.type());
  if (op == Op::kDequantizeLinear) return qdq_of(graph, node, input.type);
  const bool moves = info(op).is(Trait::kSelects) || node.type() == "Squeeze" || node.type() == "Unsqueeze";
  return moves && !info(op).is(Trait::kPool) ? input.qdq : std::nullopt;
}

class Importer {
 public:
  explicit Importer(const Source& source) : source_(source) {
    graph_.names = source.names;
    graph_.onnx = {source.header, source.opset};
  }

  Graph import(const ShapesByName& shapes) && {
    for (const TensorSpec& spec : fix_inputs(source_.graph, shapes)) graph_.inputs.push_back(define({spec}));
    for (const auto& [name, tensor] : source_.constants) define_constant(name, tensor);
    add_nodes(source_.graph);
    for (const auto& output : source_.graph.output()) {
      if (regions_.is_deferred(output.name()))
        within(formatted("output '{}'", output.name()), [&] { add_deferred(output); });
      graph_.outputs.push_back(find(output.name()));
    }
    return std::move(graph_);
  }

 private:
  ValueId find(const std::string& name) const {
    const auto found = ids_.find(name);
    if (found == ids_.end()) fail("nothing in the model defines '{}'", name);
    return found->second;
  }

  ValueId remember(ValueId id) {
    const std::string& name = graph_.values[id].name;
    if (!ids_.emplace(name, id).second) fail("the model defines '{}' twice", name);
    regions_.settle(name);
    if (const auto entry = source_.encodings.find(name); entry != source_.encodings.end())
      within(formatted("the encoding of '{}'", name), [&] { apply_encoding(entry->second, graph_.values[id]); });
    return id;
  }

  ValueId define(Value value) { return remember(graph_.add_value(std::move(value))); }

  ValueId define_constant(const std::string& name, const std::shared_ptr<const Tensor>& tensor,
                          std::optional<Encoding> given = {}) {
    Value value{{name, tensor->type(), tensor->shape()}, tensor};
    value.qdq = std::move(given);
    return define(std::move(value));
  }

  bool is_constant(ValueId id) const { return graph_.values[id].constant != nullptr; }

  bool is_deferred(const std::string& name) const { return regions_.is_deferred(name); }

  Strings used_outputs(const onnx::NodeProto& proto) const {
    Strings names(proto.output().begin(), proto.output().end());
    std::erase_if(names, [&](const std::string& name) { return !used_.contains(name); });
    return names;
  }

  // With no outputs yet, and with its deferred inputs left out.
  Node read_node(const onnx::NodeProto& proto, const std::string& name) const {
    Node node = read_opaque(proto);
    node.name = name;
    OnnxDetails& details = edit_details(node);
    for (int i = 0; i < proto.input_size(); ++i) {
      if (is_deferred(proto.input(i))) details.input_slots[i] = Slot::kOmitted;
      if (details.input_slots[i] == Slot::kValue && graph_.values[find(proto.input(i))].bytes() == 0)
        details.input_slots[i] = Slot::kEmpty;
    }
    for (int i = 0; i < proto.output_size(); ++i) {
      if (!proto.output(i).empty() && !used_.contains(proto.output(i))) details.output_slots[i] = Slot::kUnused;
    }
    for (const std::string& input : names_read_by(proto)) {
      if (!is_deferred(input)) node.inputs.push_back(find(input));
    }
    return node;
  }

  void add_nodes(const onnx::GraphProto& graph) {
    const std::vector<const onnx::NodeProto*> nodes = needed_nodes(graph);
    for (const onnx::NodeProto* node : nodes) {
      for (const std::string& name : names_read_by(*node)) used_.insert(name);
    }
    for (const auto& output : graph.output()) used_.insert(output.name());
    const std::set<const onnx::NodeProto*> in_float = nodes_in_float(source_, nodes);
    for (const onnx::NodeProto* node : nodes) {
      const size_t first = graph_.nodes.size();
      const std::string name = node_names_.unique(node->name().empty() ? node->output(0) : node->name());
      within(formatted("node '{}' ({})", name, node->op_type()), [&] { add(*node, name); });
      if (!in_float.contains(node)) continue;
      for (Node& added : std::span(graph_.nodes).subspan(first))
        added.float_reason = "the model's encodings keep it in float";
    }
  }

  void add(const onnx::NodeProto& proto, const std::string& name) {
    Node node = read_node(proto, name);
    if (take_branch(proto, node) || follow_sequence(proto, node)) return;
    const Strings outputs = used_outputs(proto);
    if (std::ranges::any_of(names_read_by(proto), [&](const std::string& input) { return is_deferred(input); })) {
      regions_.defer(proto);
      const Regions::Nodes region = regions_.behind(outputs);
      add_if_static(region_node(region, outputs, name), region, outputs);
      return;
    }
    if (fold_simply(proto, node)) return;
    if (!std::ranges::all_of(node.inputs, [&](ValueId id) { return is_constant(id); })) {
      const Imported imported = try_to_import(proto, node);
      if (const ValueId* output = std::get_if<ValueId>(&imported)) {
        remember(*output);
        return;
      }
      edit_details(node).reason = std::get<std::string>(imported);
    }
    if (!add_if_static(std::move(node), {&proto}, outputs)) regions_.defer(proto);
  }

  // `node` stands for the `protos`.
  bool add_if_static(Node node, const Regions::Nodes& protos, const Strings& outputs) {
    const Probe probe(graph_, node, outputs);
    if (!probe.gives_tensors()) return false;
    if (std::ranges::none_of(protos, is_random) &&
        std::ranges::all_of(node.inputs, [&](ValueId id) { return is_constant(id); })) {
      std::vector<Tensor> results = probe.evaluate();
      for (size_t i = 0; i < results.size(); ++i)
        define_constant(outputs[i], std::make_shared<Tensor>(std::move(results[i])), qdq_of_folded(graph_, node));
      return true;
    }
    Probe::Specs specs = probe.inferred();
    if (!specs && shaping_node(protos) == nullptr) specs = probe.observed();
    if (specs) add_with_outputs(std::move(node), protos, *specs);
    return specs.has_value();
  }

  const onnx::NodeProto* shaping_node(const Regions::Nodes& protos) const {
    return first_shaped_by_data(protos, [&](const std::string& name) { return !is_constant(find(name)); });
  }

  void add_with_outputs(Node node, const Regions::Nodes& protos, const std::vector<TensorSpec>& specs) {
    if (node.has_subgraphs()) edit_details(node).macs = count_macs(protos, graph_, node.inputs);
    for (const TensorSpec& spec : specs) node.outputs.push_back(define({spec}));
    add_in_own_form(std::move(node), graph_, node_names_);
  }

  Node region_node(const Regions::Nodes& region, const Strings& outputs, const std::string& name) {
    const std::string condition = graph_.names.unique(name + "/always");
    define_constant(condition, std::make_shared<Tensor>(make_tensor(DataType::kBool, {}, std::vector<uint8_t>{1})));
    Node node = read_node(as_one_node(region, outputs, condition, graph_.names), name);
    OnnxDetails& details = edit_details(node);
    details.rest += make_node("If", {}, "").SerializeAsString();  // Joined messages merge, which frees `type`.
    details.type = formatted("{}..{}", region.front()->op_type(), region.back()->op_type());
    details.reason =
        formatted("it stands for {}, whose values are not all tensors of static shapes", plural(region.size(), "node"));
    return node;
  }

  // Nothing comes after an output to settle its shape.
  void add_deferred(const onnx::ValueInfoProto& output) {
    const Strings outputs{output.name()};
    const Regions::Nodes region = regions_.behind(outputs);
    const Node node = region_node(region, outputs, node_names_.unique(output.name()));
    const Probe probe(graph_, node, outputs);
    if (!probe.gives_tensors()) fail("it is not a tensor of numbers, as every output must be");
    Probe::Specs specs = probe.inferred();
    const onnx::NodeProto* shaping = shaping_node(region);
    if (!specs && shaping == nullptr) specs = probe.observed();
    // A model that pads its results, say, has a static shape that no inference finds. Each run then checks it.
    if (const Probe::Specs declared = as_declared(output);
        !specs && declared && Probe(graph_, node, outputs, Probe::Scope::kGraph).bears_out(*declared))
      specs = declared;
    if (!specs) {
      if (shaping == nullptr) shaping = region.front();
      fail(
          "its shape depends on data, from node '{}' ({}) on; an output's must be static, so cut the model before that "
          "node, or pad the output and declare its shape",
          shaping->name(), shaping->op_type());
    }
    add_with_outputs(node, region, *specs);
  }

  // An If whose condition is constant.
  bool take_branch(const onnx::NodeProto& proto, const Node& node) {
    if (node.type() != "If" || !node.input(0)) return false;
    const std::optional<Shape> condition = integers_of(graph_, node.inputs[0]);
    if (!condition || condition->size() != 1) return false;
    const auto* taken = find_attribute(proto, condition->front() != 0 ? "then_branch" : "else_branch");
    if (taken == nullptr || taken->g().output_size() != proto.output_size()) return false;
    onnx::GraphProto branch = with_fresh_names(taken->g(), graph_.names);
    for (int i = 0; i < proto.output_size(); ++i) {
      if (!used_.contains(proto.output(i))) continue;
      *branch.add_node() = make_node("Identity", {branch.output(i).name()}, proto.output(i));
      branch.mutable_output(i)->set_name(proto.output(i));
    }
    add_nodes(branch);
    return true;
  }

  bool follow_sequence(const onnx::NodeProto& proto, const Node& node) {
    if (proto.op_type().find("Sequence") == std::string::npos) return false;
    for (int i = 0; i < proto.input_size(); ++i) {
      if (is_deferred(proto.input(i)) && (i > 0 || proto.op_type() == "SequenceConstruct")) return false;
    }
    Builder build(graph_, node.name, node_names_);
    const std::optional<ValueId> result =
        sequences_.follow(node, proto.input().empty() ? "" : proto.input(0), proto.output(0), build);
    if (!result) return false;
    ids_.emplace(graph_.values[*result].name, *result);
    add(make_node("Identity", {graph_.values[*result].name}, proto.output(0)), node.name);
    return true;
  }

  // What is known without running anything: a constant under a second name, and static shapes and types.
  bool fold_simply(const onnx::NodeProto& proto, const Node& node) {
    if (node.type() == "CastLike" && node.inputs.size() == 2) {
      const auto type = static_cast<int64_t>(graph_.values[node.inputs[1]].type);
      add(make_node("Cast", {proto.input(0)}, proto.output(0), {{"to", type}}), node.name);
      return true;
    }
    if (node.inputs.size() != 1) return false;
    const Value input = graph_.values[node.inputs[0]];
    const auto define_integers = [&](Shape shape, const std::vector<int64_t>& values) {
      define_constant(proto.output(0),
                      std::make_shared<Tensor>(make_tensor(DataType::kInt64, std::move(shape), values)));
    };
    if (node.type() == "Identity" && input.constant) {
      define_constant(proto.output(0), input.constant, input.qdq);
    } else if (node.type() == "Size") {
      define_integers({}, {element_count(input.shape)});
    } else if (node.type() == "Shape") {
      const int64_t rank = std::ssize(input.shape);
      const auto bound = [&](const char* attribute, int64_t fallback) {
        const int64_t axis = integer_attribute(proto, attribute, fallback);
        return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
      };
      const int64_t start = bound("start", 0);
      const int64_t end = std::max(start, bound("end", rank));
      define_integers({end - start}, {input.shape.begin() + start, input.shape.begin() + end});
    } else {
      return false;
    }
    return true;
  }

  Imported try_to_import(const onnx::NodeProto& proto, const Node& opaque) {
    if (!has_importer(proto)) return "";
    OnnxNode node{proto, opaque.name, opaque.attributes, {}, [&] {
                    const Probe::Specs specs = Probe(graph_, opaque, used_outputs(proto)).inferred();
                    if (!specs) fail("ONNX Runtime cannot infer the shape of its output");
                    return specs->front().shape;
                  }};
    for (const std::string& name : proto.input())
      node.inputs.push_back(name.empty() ? std::nullopt : std::optional(find(name)));
    if (node.inputs.empty() || !node.inputs[0]) fail("it has no input");
    for (const ValueId id : opaque.inputs) {
      const Value& input = graph_.values[id];
      if (input.bytes() == 0 && (input.type == DataType::kFloat32 || id == node.inputs[0])) return "an input is empty";
      if (id == node.inputs[0] && only_reshapes(proto)) continue;
      if (input.type != DataType::kFloat32 && (id == node.inputs[0] || !input.constant)) {
        return formatted("its input '{}' is {}, not a float32 or a constant", input.name, info(input.type).name);
      }
    }
    if (used_outputs(proto) != Strings{proto.output(0)}) return "more than its first output is used";
    return import_node(node, graph_, node_names_);
  }

  const Source& source_;
  Graph graph_;
  Names node_names_;
  std::unordered_map<std::string, ValueId> ids_;
  std::set<std::string> used_;
  Regions regions_;
  Sequences sequences_;
};

}  // namespace

Graph import_source(const Source& source, const ShapesByName& shapes) { return Importer(source).import(shapes); }

}  // namespace hexane
