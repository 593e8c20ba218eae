#include <google/protobuf/stubs/logging.h>

#include <set>
#include <unordered_map>

#include "compiler/formats/onnx/attributes.h"
#include "compiler/formats/onnx/inputs.h"
#include "compiler/formats/onnx/lift.h"
#include "compiler/formats/onnx/node.h"
#include "compiler/formats/onnx/onnx.h"
#include "compiler/formats/onnx/order.h"
#include "compiler/formats/onnx/tensors.h"
#include "compiler/formats/onnx/writer.h"
#include "compiler/graph/arrays.h"
#include "runtime/base/error.h"
#include "runtime/ort/session.h"

namespace hexane {
namespace {

constexpr int kMaxNodes = 200'000;
constexpr int kOldestOpset = 7;

using Constants = std::map<std::string, std::shared_ptr<const Tensor>>;

bool is_random(const onnx::NodeProto& node) {
  return node.op_type().starts_with("Random") || node.op_type() == "Multinomial" || node.op_type() == "Bernoulli";
}

// Everything but the graph that a Onnx node may depend on.
std::string header_of(onnx::ModelProto& model) {
  onnx::ModelProto header;
  header.set_ir_version(kExportedIrVersion);
  *header.mutable_functions() = model.functions();
  for (auto& opset : *model.mutable_opset_import()) {
    if (opset.domain() == "ai.onnx") opset.set_domain("");
    if (opset.domain().empty() && opset.version() < kOldestOpset) {
      fail("it has opset {}, and Hexane reads {} and newer; export it again or use onnx.version_converter",
           opset.version(), kOldestOpset);
    }
    *header.add_opset_import() = opset;
  }
  return header.SerializeAsString();
}

class Importer {
 public:
  explicit Importer(const std::string& header) {
    graph_.onnx_header = header;
    onnx::ModelProto model;
    model.ParseFromString(header);
    for (const auto& opset : model.opset_import()) {
      if (opset.domain().empty()) graph_.opset = static_cast<int>(opset.version());
    }
  }

  Graph import(const onnx::GraphProto& proto, const Constants& constants, const ShapesByName& shapes) && {
    const std::vector<const onnx::NodeProto*> nodes = needed_nodes(proto);
    for (const onnx::NodeProto* node : nodes) {
      for (const std::string& name : names_read_by(*node)) used_.insert(name);
      for (const std::string& name : node->output()) graph_.names.reserve(name);
    }
    for (const auto& output : proto.output()) used_.insert(output.name());

    for (const TensorSpec& spec : fix_inputs(proto, shapes)) graph_.inputs.push_back(define({spec}));
    for (const auto& [name, tensor] : constants) define_constant(name, tensor);
    for (const onnx::NodeProto* node : nodes) {
      const std::string name = node_names_.unique(node->name().empty() ? node->output(0) : node->name());
      within(formatted("node '{}' ({})", name, node->op_type()), [&] { add(*node, name); });
    }
    for (const auto& output : proto.output()) graph_.outputs.push_back(find(output.name()));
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
    return id;
  }

  ValueId define(Value value) { return remember(graph_.add_value(std::move(value))); }

  void define_constant(const std::string& name, const std::shared_ptr<const Tensor>& tensor) {
    define({{name, tensor->type(), tensor->shape()}, tensor});
  }

  void add(const onnx::NodeProto& proto, const std::string& name) {
    ops::Onnx op = read_op(proto);
    for (int i = 0; i < proto.input_size(); ++i) {
      if (!proto.input(i).empty() && element_count(graph_.values[find(proto.input(i))].shape) == 0)
        op.input_slots[i] = ops::Onnx::Slot::kEmpty;
    }
    for (int i = 0; i < proto.output_size(); ++i) {
      if (!proto.output(i).empty() && !used_.contains(proto.output(i))) op.output_slots[i] = ops::Onnx::Slot::kUnused;
    }
    Node node{name, std::move(op), {}, {}};
    for (const std::string& input : names_read_by(proto)) node.inputs.push_back(find(input));
    const bool constant =
        !is_random(proto) && std::ranges::all_of(node.inputs, [&](ValueId id) { return is_constant(id); });
    if (fold_simply(proto, node, constant)) return;

    if (!constant) {
      const Lifted lifted = try_to_lift(proto, node);
      if (const ValueId* output = std::get_if<ValueId>(&lifted)) {
        remember(*output);
        return;
      }
      std::get<ops::Onnx>(node.op).reason = std::get<std::string>(lifted);
    }

    std::vector<Value> outputs = ask_onnx_runtime(proto, node, constant);
    for (Value& output : outputs) node.outputs.push_back(define(std::move(output)));
    if (!constant) graph_.nodes.push_back(std::move(node));
  }

  bool is_constant(ValueId id) const { return graph_.values[id].constant != nullptr; }

  // What is known without running anything: a constant under a second name, and static shapes.
  bool fold_simply(const onnx::NodeProto& proto, const Node& node, bool constant) {
    if (!proto.domain().empty() || node.inputs.size() != 1) return false;
    const Value input = graph_.values[node.inputs[0]];
    const auto define_integers = [&](Shape shape, const std::vector<int64_t>& values) {
      define_constant(proto.output(0),
                      std::make_shared<Tensor>(make_tensor(DataType::kInt64, std::move(shape), values)));
    };
    if (proto.op_type() == "Identity" && constant) {
      define_constant(proto.output(0), input.constant);
    } else if (proto.op_type() == "Size") {
      define_integers({}, {element_count(input.shape)});
    } else if (proto.op_type() == "Shape") {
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

  Lifted try_to_lift(const onnx::NodeProto& proto, const Node& foreign) {
    if (!has_lifter(proto)) return "";
    OnnxNode node{proto, foreign.name, {}, [&] { return ask_onnx_runtime(proto, foreign, false).at(0).shape; }};
    for (const std::string& name : proto.input())
      node.inputs.push_back(name.empty() ? std::nullopt : std::optional(find(name)));
    if (node.inputs.empty() || !node.inputs[0]) fail("it has no input");
    for (const ValueId id : foreign.inputs) {
      const Value& input = graph_.values[id];
      if (element_count(input.shape) == 0 && (input.type == DataType::kFloat32 || id == node.inputs[0]))
        return "an input is empty";
      if (id == node.inputs[0] && only_reshapes(proto)) continue;
      if (input.type != DataType::kFloat32 && (id == node.inputs[0] || !input.constant)) {
        return formatted("its input '{}' is {}, not a float32 or a constant", input.name, info(input.type).name);
      }
    }
    if (std::any_of(proto.output().begin() + 1, proto.output().end(),
                    [&](const auto& name) { return used_.contains(name); })) {
      return "more than its first output is used";
    }
    return lift(node, graph_, node_names_);
  }

  // The node's used outputs: their types and shapes and, if `evaluate`, their contents.
  std::vector<Value> ask_onnx_runtime(const onnx::NodeProto& proto, Node node, bool evaluate) {
    const size_t known = graph_.values.size();
    for (const std::string& name : proto.output()) {
      if (!used_.contains(name)) continue;
      node.outputs.push_back(graph_.values.size());
      graph_.values.push_back({{name, DataType::kFloat32, {}}});
    }
    std::set<ValueId> variables(node.inputs.begin(), node.inputs.end());
    std::erase_if(variables, [&](ValueId id) { return is_constant(id); });
    const std::vector model = export_onnx(graph_, {&node, 1}, {variables.begin(), variables.end()}, node.outputs);
    graph_.values.resize(known);

    const ort::Session session =
        within("ONNX Runtime refuses it", [&] { return ort::Session(model, {.threads = 1, .optimise = false}); });
    std::vector<Value> outputs;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const std::optional<TensorSpec> spec = session.output_spec(i);
      if (spec) spec->bytes();  // refuses an outsize constant before it is made
      if (!spec && !evaluate) fail("the shape of its output depends on data, but shapes must be static");
      outputs.push_back({spec.value_or(TensorSpec{})});
    }
    if (!evaluate) return outputs;

    std::vector<Tensor> results = session.run({});
    for (size_t i = 0; i < results.size(); ++i) {
      TensorSpec spec{session.output_name(i), results[i].type(), results[i].shape()};
      outputs[i] = {std::move(spec), std::make_shared<Tensor>(std::move(results[i]))};
    }
    return outputs;
  }

  Graph graph_;
  Names node_names_;
  std::unordered_map<std::string, ValueId> ids_;
  std::set<std::string> used_;
};

}  // namespace

struct OnnxModel::State {
  Path path;
  onnx::GraphProto graph = {};  // without the data of its constants
  Constants constants = {};
  std::string header = {};
  uint64_t hash = 0;

  void read();
  void take_constants(TensorReader& reader);
};

void OnnxModel::State::read() {
  const MappedFile file(path);
  within(path.string(), [&] {
    const google::protobuf::LogSilencer silence;
    onnx::ModelProto model;
    if (file.bytes().size() > INT32_MAX || !model.ParseFromArray(file.bytes().data(), file.bytes().size()) ||
        model.opset_import().empty() || model.graph().output().empty()) {
      fail("not an ONNX model, or a truncated one; export the model to .onnx, for example with torch.onnx.export");
    }
    if (model.graph().node_size() > kMaxNodes)
      fail("it has {} nodes; the limit is {}", model.graph().node_size(), kMaxNodes);
    header = header_of(model);
    graph.Swap(model.mutable_graph());

    TensorReader reader(path);
    take_constants(reader);
    std::vector<uint64_t> hashes = reader.hashes();
    hashes.push_back(hexane::hash(file.bytes()));
    hash = hashes.size() == 1 ? hashes.front() : hexane::hash(bytes_of(hashes));
  });
}

void OnnxModel::State::take_constants(TensorReader& reader) {
  const auto take = [&](const std::string& name, onnx::TensorProto& tensor) {
    constants[name] = std::make_shared<Tensor>(reader.read(tensor));
    tensor = onnx::TensorProto();
    tensor.set_name(name);
  };
  for (auto& initializer : *graph.mutable_initializer()) take(std::string(initializer.name()), initializer);
  for (auto& node : *graph.mutable_node()) {
    if (node.domain() == "ai.onnx") node.clear_domain();
    if (node.op_type() == "Constant" && node.output_size() == 1 && node.attribute_size() == 1 &&
        node.attribute(0).has_t()) {
      take(node.output(0), *node.mutable_attribute(0)->mutable_t());
      node.clear_output();  // so that nothing needs it
    }
  }
}

OnnxModel::OnnxModel(const Path& path) : state_(new State{path}) { state_->read(); }

OnnxModel::~OnnxModel() = default;

uint64_t OnnxModel::hash() const { return state_->hash; }

Graph OnnxModel::import(const ShapesByName& shapes) const {
  return within(state_->path.string(),
                [&] { return Importer(state_->header).import(state_->graph, state_->constants, shapes); });
}

}  // namespace hexane
