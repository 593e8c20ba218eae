// Builds a graph from an ONNX model's nodes, with static shapes and its constants folded.
#include <set>
#include <unordered_map>

#include "compiler/import/onnx/forms.h"
#include "compiler/import/onnx/node_session.h"
#include "compiler/import/onnx/regions.h"
#include "compiler/import/onnx/sequences.h"
#include "compiler/import/onnx/source.h"
#include "compiler/ir/qdq.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// The QDQ encoding that a folded constant inherits from the node's input.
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
  explicit Importer(const OnnxSource& source) : source_(source) {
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
                          std::optional<Encoding> qdq = {}) {
    return define({{name, tensor->type(), tensor->shape()}, tensor, {}, std::move(qdq)});
  }

  bool is_constant(ValueId id) const { return graph_.values[id].constant != nullptr; }
  bool reads_only_constants(const Node& node) const {
    return std::ranges::all_of(node.inputs, [&](ValueId id) { return is_constant(id); });
  }

  Strings used_outputs(const onnx::NodeProto& proto) const {
    Strings names(proto.output().begin(), proto.output().end());
    std::erase_if(names, [&](const std::string& name) { return !used_.contains(name); });
    return names;
  }

  // An opaque node with no outputs yet, and with its deferred inputs left out.
  Node read_node(const onnx::NodeProto& proto, const std::string& name) const {
    Node node = read_opaque(proto);
    node.name = name;
    OnnxDetails& details = edit_details(node);
    for (int i = 0; i < proto.input_size(); ++i) {
      if (regions_.is_deferred(proto.input(i))) details.input_slots[i] = Slot::kOmitted;
      if (details.input_slots[i] == Slot::kValue && graph_.values[find(proto.input(i))].bytes() == 0)
        details.input_slots[i] = Slot::kEmpty;
    }
    for (int i = 0; i < proto.output_size(); ++i) {
      if (!proto.output(i).empty() && !used_.contains(proto.output(i))) details.output_slots[i] = Slot::kUnused;
    }
    for (const std::string& input : names_read_by(proto)) {
      if (!regions_.is_deferred(input)) node.inputs.push_back(find(input));
    }
    return node;
  }

  void add_nodes(const onnx::GraphProto& graph) {
    const NodeProtos nodes = needed_nodes(graph);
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
    if (std::ranges::any_of(names_read_by(proto),
                            [&](const std::string& input) { return regions_.is_deferred(input); })) {
      regions_.defer(proto);
      const NodeProtos region = regions_.behind(outputs);
      add_if_static(region_node(region, outputs, name), region, outputs);
      return;
    }
    if (fold_simply(proto, node)) return;
    if (!reads_only_constants(node)) {
      const Imported imported = import_node(proto, node, outputs, graph_, node_names_);
      if (const ValueId* output = std::get_if<ValueId>(&imported)) {
        remember(*output);
        return;
      }
      edit_details(node).reason = std::get<std::string>(imported);
    }
    if (!add_if_static(std::move(node), {&proto}, outputs)) regions_.defer(proto);
  }

  // Folds or adds `node`, which stands for the `protos`. Returns false if its outputs are not static tensors.
  bool add_if_static(Node node, const NodeProtos& protos, const Strings& outputs) {
    const NodeSession session(graph_, node, outputs);
    if (!session.gives_tensors()) return false;
    if (std::ranges::none_of(protos, is_random) && reads_only_constants(node)) {
      std::vector<Tensor> results = session.evaluate();
      for (size_t i = 0; i < results.size(); ++i)
        define_constant(outputs[i], std::make_shared<Tensor>(std::move(results[i])), qdq_of_folded(graph_, node));
      return true;
    }
    NodeSession::Specs specs = session.inferred();
    if (!specs && shaping_node(protos) == nullptr) specs = session.observed();
    if (specs) add_with_outputs(std::move(node), protos, *specs);
    return specs.has_value();
  }

  const onnx::NodeProto* shaping_node(const NodeProtos& protos) const {
    return first_shaped_by_data(protos, [&](const std::string& name) { return !is_constant(find(name)); });
  }

  void add_with_outputs(Node node, const NodeProtos& protos, const std::vector<TensorSpec>& specs) {
    if (node.has_subgraphs()) edit_details(node).macs = count_macs(protos, graph_, node.inputs);
    for (const TensorSpec& spec : specs) node.outputs.push_back(define({spec}));
    add_canonical(std::move(node), graph_, node_names_);
  }

  Node region_node(const NodeProtos& region, const Strings& outputs, const std::string& name) {
    const std::string condition = graph_.names.unique(name + "/always");
    define_constant(condition, std::make_shared<Tensor>(make_tensor(DataType::kBool, {}, std::vector<uint8_t>{1})));
    Node node = read_node(as_one_node(region, outputs, condition, graph_.names), name);
    OnnxDetails& details = edit_details(node);
    details.rest += make_node("If", {}, "").SerializeAsString();  // protobuf merges the two messages
    details.type = formatted("{}..{}", region.front()->op_type(), region.back()->op_type());
    details.reason =
        formatted("it stands for {}, whose values are not all tensors of static shapes", plural(region.size(), "node"));
    return node;
  }

  // Adds the region behind a graph's output, after which no node can make the shape static.
  void add_deferred(const onnx::ValueInfoProto& output) {
    const Strings outputs{output.name()};
    const NodeProtos region = regions_.behind(outputs);
    const Node node = region_node(region, outputs, node_names_.unique(output.name()));
    const NodeSession session(graph_, node, outputs);
    if (!session.gives_tensors()) fail("it is not a tensor of numbers, as every output must be");
    const onnx::NodeProto* shaping = shaping_node(region);
    NodeSession::Specs specs = session.inferred();
    if (!specs && shaping == nullptr) specs = session.observed();
    // A model that pads its results, say, has a static shape that no inference finds. Each run then checks it.
    const std::vector declared{declared_spec(output)};
    const bool is_static = output.type().tensor_type().has_shape() &&
                           std::ranges::all_of(declared[0].shape, [](int64_t size) { return size >= 0; });
    if (!specs && is_static && NodeSession(graph_, node, outputs, NodeSession::Scope::kGraph).always_gives(declared))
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

  // Inlines the branch that an If takes, if its condition is constant.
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
      if (regions_.is_deferred(proto.input(i)) && (i > 0 || proto.op_type() == "SequenceConstruct")) return false;
    }
    Builder build(graph_, node.name, node_names_);
    const std::optional<ValueId> result =
        sequences_.follow(node, proto.input().empty() ? "" : proto.input(0), proto.output(0), build);
    if (!result) return false;
    ids_.emplace(graph_.values[*result].name, *result);
    add(make_node("Identity", {graph_.values[*result].name}, proto.output(0)), node.name);
    return true;
  }

  // Folds what is known without running anything: a constant under a second name, and static shapes and types.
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

  const OnnxSource& source_;
  Graph graph_;
  Names node_names_;
  std::unordered_map<std::string, ValueId> ids_;
  std::set<std::string> used_;
  Regions regions_;
  Sequences sequences_;
};

}  // namespace

Graph import_source(const OnnxSource& source, const ShapesByName& shapes) { return Importer(source).import(shapes); }

}  // namespace hexane
