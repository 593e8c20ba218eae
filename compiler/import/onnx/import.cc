// Builds a graph from an ONNX model's nodes, with static shapes and its constants folded.
#include <set>
#include <unordered_map>
#include <utility>

#include "compiler/import/onnx/forms.h"
#include "compiler/import/onnx/lengths.h"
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

const std::string& padded_name(const Padding& padding) { return padding.padded.name; }

std::string description_of(const onnx::NodeProto& node) {
  return formatted("node '{}' ({})", node.name(), node.op_type());
}

std::string type_of_region(const NodeProtos& region) {
  return formatted("{}..{}", region.front()->op_type(), region.back()->op_type());
}

NodeProtos pointers_to(const std::vector<onnx::NodeProto>& nodes) {
  return map_to_vector(nodes, [](const onnx::NodeProto& node) { return &node; });
}

class Importer {
 public:
  explicit Importer(const OnnxSource& source) : source_(source) {
    graph_.names = source.names;
    graph_.onnx = {source.header, source.opset};
  }

  Graph import(const ShapesByName& shapes, const LengthsByName& max_lengths) && {
    for (const TensorSpec& spec : fix_inputs(source_.graph, shapes)) graph_.inputs.push_back(define({spec}));
    for (const auto& [name, tensor] : source_.constants) define_constant(name, tensor);
    add_nodes(source_.graph);
    std::vector<Padding> paddings;
    for (const auto& output : source_.graph.output()) {
      const std::string& name = output.name();
      if (!regions_.is_deferred(name) || std::ranges::count(paddings, name, padded_name) > 0) continue;
      const auto bound = max_lengths.contains(name) ? std::optional(max_lengths.at(name)) : std::nullopt;
      within(formatted("output '{}'", name), [&] {
        if (bound || !add_deferred(output)) paddings.push_back(padding_of(output, bound));
      });
    }
    for (const auto& [name, length] : max_lengths) {
      if (std::ranges::count(paddings, name, padded_name) == 0)
        fail(Code::kUsage, "--max-length names '{}', which is no output whose length depends on the data; {}", name,
             paddings.empty() ? "the model has none" : "those are " + join(paddings, ", ", padded_name));
    }
    add_padded(paddings);
    for (const auto& output : source_.graph.output()) graph_.outputs.push_back(find(output.name()));
    for (const auto& [padded, axis, length] : paddings) {
      graph_.bounded_outputs.push_back({position_in(graph_.outputs, find(padded.name)), axis, graph_.outputs.size()});
      graph_.outputs.push_back(find(length));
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
    Strings deferred = names_read_by(proto);
    std::erase_if(deferred, [&](const std::string& input) { return !regions_.is_deferred(input); });
    if (!deferred.empty()) return add_to_region(proto, name, deferred);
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

  // A region ends where its results are static. But a count, or the like, mostly goes on to shape other values, and its
  // region would run again for each of them. So that ends only if it meets a large static value.
  void add_to_region(const onnx::NodeProto& proto, const std::string& name, const Strings& deferred) {
    regions_.defer(proto);
    const Strings outputs = used_outputs(proto);
    const NodeProtos region = regions_.behind(outputs);
    bool ends_at_counts = false;
    add_if_static(region_node(region, outputs, name), region, outputs, [&](const std::vector<TensorSpec>& specs) {
      const auto is_tiny = [](const TensorSpec& spec) {
        return std::cmp_less_equal(element_count(spec.shape), kMaxRank);
      };
      if (std::ranges::all_of(specs, is_tiny) && shaping_node(region) != nullptr) {
        counts_.insert(outputs.begin(), outputs.end());
        return false;
      }
      ends_at_counts = std::ranges::all_of(deferred, [&](const std::string& input) { return counts_.contains(input); });
      return !ends_at_counts;
    });
    if (!ends_at_counts) return;
    for (const std::string& count : deferred) {
      const NodeProtos before = regions_.behind({count});
      if (counts_.erase(count) > 0)
        add_if_static(region_node(before, {count}, node_names_.unique(count)), before, {count});
    }
    for (const std::string& output : proto.output()) regions_.settle(output);
    add(proto, name);
  }

  // Folds or adds `node`, which stands for the `protos`. Returns false if its outputs are not static tensors that it
  // `accepts`.
  bool add_if_static(Node node, const NodeProtos& protos, const Strings& outputs,
                     const std::function<bool(const std::vector<TensorSpec>&)>& accepts = {}) {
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
    if (!specs || (accepts && !accepts(*specs))) return false;
    add_with_outputs(std::move(node), protos, *specs);
    return true;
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
    details.type = type_of_region(region);
    details.reason =
        formatted("it stands for {}, whose values are not all tensors of static shapes", plural(region.size(), "node"));
    return node;
  }

  // Adds the region behind a graph's output, after which no node can make the shape static. False if it is not.
  bool add_deferred(const onnx::ValueInfoProto& output) {
    const Strings outputs{output.name()};
    const NodeProtos region = regions_.behind(outputs);
    Node node = region_node(region, outputs, output.name());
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
    if (!specs) return false;
    node.name = node_names_.unique(node.name);
    add_with_outputs(node, region, *specs);
    return true;
  }

  // Tries the region with its selections large and small, to see which axis varies, and how far.
  Padding padding_of(const onnx::ValueInfoProto& output, std::optional<int64_t> bound) {
    const Strings outputs{output.name()};
    const NodeProtos region = regions_.behind(outputs);
    const onnx::NodeProto* const first = shaping_node(region);
    std::string cause = description_of(first != nullptr ? *first : *region.front());
    bool has_largest_case = first != nullptr;
    std::vector<TensorSpec> seen;
    for (const int64_t most : {kMaxElements, int64_t{2}, int64_t{1}}) {
      const std::vector nodes = picking_all(region, most, source_.opset, graph_.names);
      if (const onnx::NodeProto* other = shaping_node(pointers_to(nodes))) {
        cause = description_of(*other);
        has_largest_case = false;
      }
      const NodeSession session(graph_, region_node(pointers_to(nodes), outputs, output.name()), outputs);
      for (const std::vector<TensorSpec>& specs : session.all_observed()) seen.push_back(specs.front());
      if (seen.empty()) break;
    }
    const std::optional<size_t> axis = varying_axis(seen, declared_spec(output).shape);
    if (!axis || (!bound && !has_largest_case)) {
      fail(
          "its shape depends on data, from {} on, {}cut the model before that node, or pad the output and declare its "
          "shape",
          cause,
          axis ? formatted("and has no known bound; give --max-length {}=N, ", output.name())
               : "and not along one axis alone; ");
    }
    TensorSpec padded = std::ranges::max(seen, {}, [&](const TensorSpec& spec) { return spec.shape[*axis]; });
    padded.shape[*axis] = bound.value_or(padded.shape[*axis]);
    padded.bytes();  // checks the limits
    return {padded, *axis, graph_.names.unique(output.name() + ".length")};
  }

  // They share one region, since a detector's outputs all come from the same suppression.
  void add_padded(std::span<const Padding> paddings) {
    if (paddings.empty()) return;
    const NodeProtos region = regions_.behind(map_to_vector(paddings, padded_name));
    std::vector<TensorSpec> specs;
    for (const auto& [padded, axis, length] : paddings)
      specs.insert(specs.end(), {padded, {length, DataType::kInt64, {}}});
    for (const TensorSpec& spec : specs) used_.insert(spec.name);
    const std::vector nodes = with_padding(region, paddings, graph_.names);
    Node node = region_node(pointers_to(nodes), map_to_vector(specs, &TensorSpec::name),
                            node_names_.unique(specs.front().name));
    OnnxDetails& details = edit_details(node);
    details.type = type_of_region(region);
    details.reason = "the number of its results depends on the data";
    details.traits = Trait::kChooses;
    add_with_outputs(std::move(node), region, specs);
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
  std::set<std::string> counts_;  // the deferred values that are static, and tiny
  Sequences sequences_;
};

}  // namespace

Graph import_source(const OnnxSource& source, const ShapesByName& shapes, const LengthsByName& max_lengths) {
  return Importer(source).import(shapes, max_lengths);
}

}  // namespace hexane
