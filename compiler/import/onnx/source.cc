#include "compiler/import/onnx/source.h"

#include <google/protobuf/stubs/logging.h>

#include <algorithm>
#include <set>

#include "compiler/import/onnx/census.h"
#include "compiler/import/onnx/tensors.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/ort/session.h"

namespace hexane {
namespace {

using Type = onnx::TensorProto;

constexpr int kOldestOpset = 7;
constexpr int kSurelyKnownOpset = 23;  // to the oldest ONNX Runtime that Hexane loads

bool runtime_knows(int opset) {
  onnx::ModelProto model;
  model.set_ir_version(kExportedIrVersion);
  model.add_opset_import()->set_version(opset);
  onnx::GraphProto& graph = *model.mutable_graph();
  declare({"x", DataType::kFloat32, {1}}, *graph.add_input());
  *graph.add_node() = make_node("Identity", {"x"}, "y");
  graph.add_output()->set_name("y");
  ort::version();  // a missing library must not pass for an old one
  try {
    const ort::Session session(bytes_of(model.SerializeAsString()), {.threads = 1, .optimise = false});
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

// Few ops change from one opset to the next, and ONNX Runtime refuses the attributes and types that are new to it.
int readable_opset(int64_t wanted) {
  constexpr int64_t kImplausible = 100;
  if (wanted < kOldestOpset) {
    fail("it has opset {}, and Hexane reads {} and newer; export it again or use onnx.version_converter", wanted,
         kOldestOpset);
  }
  int opset = static_cast<int>(std::min(wanted, kImplausible));
  while (opset > kSurelyKnownOpset && !runtime_knows(opset)) --opset;
  if (opset != wanted) log::note("the model's opset, {}, is newer than ONNX Runtime; reading it as {}", wanted, opset);
  return opset;
}

// The mean is a new value of an old attribute, and ONNX Runtime takes a reduction that it does not know for "none".
void check_reduction(const onnx::NodeProto& node, int opset) {
  constexpr int kOpsetOfMean = 29;
  if (opset < kOpsetOfMean && node.op_type().starts_with("Scatter") && text_attribute(node, "reduction") == "mean") {
    fail("node '{}' ({}): its reduction is 'mean', which opset {} lacks; scatter with 'add' and divide by the counts",
         node.name(), node.op_type(), opset);
  }
}

Names names_in(onnx::GraphProto& graph) {
  Names names;
  for (const auto& input : graph.input()) names.reserve(input.name());
  for (const auto& initializer : graph.initializer()) names.reserve(initializer.name());
  for (auto& node : *graph.mutable_node()) for_each_name(node, [&](const std::string& name) { names.reserve(name); });
  return names;
}

bool is_readable(const onnx::TensorProto& tensor) {
  const int type = tensor.data_type();
  return is_known_type(type) || is_half(type) || is_nibble(type);
}

// Each initialiser's name stays behind, to show that a graph input of that name is a weight.
void initialisers_to_nodes(onnx::GraphProto& graph) {
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
    onnx::NodeProto& node = *graph.add_node() = make_node("Constant", {}, tensor.name());
    onnx::AttributeProto& value = add_attribute(node, "value", onnx::AttributeProto::TENSOR);
    value.mutable_t()->Swap(&tensor);
    tensor.set_name(value.t().name());
  }
}

onnx::TensorProto* constant_of(onnx::NodeProto& node) {
  const bool plain = node.op_type() == "Constant" && node.output_size() == 1 && node.attribute_size() == 1;
  return plain && node.attribute(0).has_t() ? node.mutable_attribute(0)->mutable_t() : nullptr;
}

// 4-bit integers are read as bytes, so a QuantizeLinear to 4 bits needs a Clip to saturate as it did.
void widen_quantisers(onnx::GraphProto& graph, OnnxSource& source) {
  std::map<std::string, int> types;
  for (auto& node : *graph.mutable_node()) {
    if (const onnx::TensorProto* tensor = constant_of(node)) types[node.output(0)] = tensor->data_type();
  }
  for (int i = graph.node_size(); i-- > 0;) {
    onnx::NodeProto& node = *graph.mutable_node(i);
    if (node.op_type() != "QuantizeLinear" || node.output_size() != 1) continue;
    int64_t type = integer_attribute(node, "output_dtype", 0);
    if (type == 0 && node.input_size() > 2) type = types[node.input(2)];
    if (!is_nibble(type)) continue;
    const DataType byte = type == Type::INT4 ? DataType::kInt8 : DataType::kUint8;
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.name() == "output_dtype") attribute.set_i(static_cast<int>(byte));
    }
    const std::string output = node.output(0);
    node.set_output(0, source.names.unique(output));
    std::vector inputs{node.output(0)};
    for (const int bound : {0, 15}) {
      const std::vector value{static_cast<int8_t>(type == Type::INT4 ? bound - 8 : bound)};
      inputs.push_back(source.add_constant(output, make_tensor(byte, {}, value)));
    }
    *graph.add_node() = make_node("Clip", inputs, output);
  }
}

void widen_subgraph(onnx::GraphProto& graph) {
  const int written = graph.node_size();
  initialisers_to_nodes(graph);
  graph.clear_initializer();
  graph.clear_value_info();
  std::rotate(graph.mutable_node()->pointer_begin(), graph.mutable_node()->pointer_begin() + written,
              graph.mutable_node()->pointer_end());
  for (auto* values : {graph.mutable_input(), graph.mutable_output()}) {
    for (onnx::ValueInfoProto& value : *values) {
      if (is_half(value.type().tensor_type().elem_type()))
        value.mutable_type()->mutable_tensor_type()->set_elem_type(Type::FLOAT);
    }
  }
}

void widen(onnx::NodeProto& node, TensorReader& reader) {
  static const std::set<std::string> types = {"dtype", "output_dtype", "precision", "softmax_precision", "stash_type",
                                              "to"};
  if (node.domain() == "ai.onnx") node.clear_domain();
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (types.contains(attribute.name()) && is_half(attribute.i())) attribute.set_i(Type::FLOAT);
    if (attribute.has_g()) widen_subgraph(*attribute.mutable_g());
    if (attribute.has_t() && is_readable(attribute.t())) {
      const Tensor tensor = reader.read_widened(attribute.t());
      attribute.clear_t();
      write_tensor("", tensor, *attribute.mutable_t());
    }
  }
}

// The model's own float16 inputs and outputs keep their type, and a Cast joins each to the float32 inside.
std::vector<onnx::NodeProto> casts_at_edges(onnx::GraphProto& graph, OnnxSource& source) {
  std::map<std::string, std::string> inside;
  std::vector<onnx::NodeProto> casts;
  const auto is_new = [&](const onnx::ValueInfoProto& port) {
    return port.type().tensor_type().elem_type() == Type::FLOAT16 && !inside.contains(port.name()) &&
           inside.emplace(port.name(), source.names.unique(port.name() + "/float32")).second;
  };
  for (const onnx::ValueInfoProto* input : real_inputs(graph)) {
    if (is_new(*input))
      casts.push_back(make_node("Cast", {input->name()}, inside[input->name()], {{"to", int64_t{Type::FLOAT}}}));
  }
  for (const auto& output : graph.output()) {
    if (is_new(output))
      casts.push_back(make_node("Cast", {inside[output.name()]}, output.name(), {{"to", int64_t{Type::FLOAT16}}}));
  }
  for (auto& node : *graph.mutable_node()) {
    for_each_name(node, [&](std::string& name) {
      if (inside.contains(name)) name = inside[name];
    });
  }
  for (const auto& [port, name] : inside) {
    if (auto entry = source.encodings.extract(port)) source.encodings.emplace(name, std::move(entry.mapped()));
  }
  return casts;
}

}  // namespace

OnnxSource::OnnxSource(const ModelFile& file) {
  file.read([&](Bytes bytes) {
    const google::protobuf::LogSilencer silence;
    check_limits(bytes);
    onnx::ModelProto model;
    if (!model.ParseFromArray(bytes.data(), bytes.size()) || model.opset_import().empty() ||
        model.graph().output().empty()) {
      fail("not an ONNX model, or a truncated one; export the model to .onnx, for example with torch.onnx.export");
    }
    for (auto& entry : *model.mutable_opset_import()) {
      if (entry.domain() == "ai.onnx") entry.set_domain("");
    }
    names = names_in(*model.mutable_graph());
    inline_functions(model, names);
    graph.Swap(model.mutable_graph());

    onnx::ModelProto bare;
    bare.set_ir_version(kExportedIrVersion);
    *bare.mutable_opset_import() = model.opset_import();
    for (auto& entry : *bare.mutable_opset_import()) {
      if (entry.domain().empty()) entry.set_version(opset = readable_opset(entry.version()));
    }
    header = bare.SerializeAsString();

    const Path beside = Path(file.path).replace_extension(".encodings");
    const bool has_encodings = !file.bytes && beside != file.path && std::filesystem::exists(beside);
    if (has_encodings) encodings = read_encodings(beside, graph, names);

    initialisers_to_nodes(graph);
    const std::vector<onnx::NodeProto> casts = casts_at_edges(graph, *this);
    widen_quantisers(graph, *this);
    TensorReader reader(file);
    for (auto& node : *graph.mutable_node()) {
      if (const onnx::TensorProto* tensor = constant_of(node); tensor != nullptr && is_readable(*tensor)) {
        constants[node.output(0)] = std::make_shared<Tensor>(reader.read_widened(*tensor));
        node = onnx::NodeProto();  // no output depends on an empty node
      } else {
        for_each_node(node, [&](onnx::NodeProto& inner) {
          check_reduction(inner, opset);
          widen(inner, reader);
        });
      }
    }
    graph.mutable_node()->Add(casts.begin(), casts.end());
    normalise_recurrent_layers(graph, names);

    std::vector<uint64_t> hashes = reader.hashes();
    hashes.push_back(hexane::hash(bytes));
    if (has_encodings) hashes.push_back(hexane::hash(MappedFile(beside).bytes()));
    hash = hashes.size() == 1 ? hashes.front() : hexane::hash(bytes_of(hashes));
  });
}

const Tensor* OnnxSource::constant(const std::string& name) const {
  const auto found = constants.find(name);
  return found != constants.end() ? found->second.get() : nullptr;
}

std::string OnnxSource::add_constant(const std::string& name_wish, Tensor tensor) {
  std::string name = names.unique(name_wish);
  constants[name] = std::make_shared<Tensor>(std::move(tensor));
  return name;
}

std::string OnnxSource::add_node(const std::string& type, const Strings& inputs, const Attributes& attributes) {
  std::string output = names.unique(inputs.front() + "/" + type.substr(type.rfind('.') + 1));
  *graph.add_node() = make_node(type, inputs, output, attributes);
  return output;
}

std::string OnnxSource::dequantised(const std::string& name, const Tensor& scales, const Tensor* zero_points,
                                    int64_t axis) {
  const int64_t count = element_count(scales.shape());
  const Shape shape = count == 1 ? Shape{} : Shape{count};
  std::vector inputs{name, add_constant(name + "/scale", scales.reshaped(shape))};
  if (zero_points != nullptr) {
    const bool is_one = element_count(zero_points->shape()) == 1;
    inputs.push_back(add_constant(name + "/zero_point",
                                  is_one ? broadcast(zero_points->reshaped({}), shape) : zero_points->reshaped(shape)));
  }
  // Microsoft's form has an axis, and 16 bits, whatever the model's opset.
  return add_node("com.microsoft.DequantizeLinear", inputs, {{"axis", axis}});
}

void OnnxSource::rewrite(const std::function<bool(const onnx::NodeProto&)>& replace) {
  onnx::GraphProto written;
  *written.mutable_output() = graph.output();
  written.mutable_node()->Swap(graph.mutable_node());
  for (const onnx::NodeProto* node : needed_nodes(written)) {
    const bool replaced =
        within(formatted("node '{}' ({})", node->name(), node->op_type()), [&] { return replace(*node); });
    if (!replaced) *graph.add_node() = *node;
  }
}

OnnxModel::OnnxModel(const ModelFile& file, std::span<const std::string> fixed_inputs) : path_(file.path) {
  auto source = std::make_unique<OnnxSource>(file);
  for (const std::string& text : fixed_inputs) make_constant(*source, text);
  source_ = std::move(source);
}

OnnxModel::~OnnxModel() = default;

uint64_t OnnxModel::hash() const { return source_->hash; }

std::vector<uint8_t> OnnxModel::reference() const {
  OnnxSource source = *source_;
  make_weights_unsigned(source);
  onnx::ModelProto model;
  model.ParseFromString(source.header);
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("source");

  std::set<std::string> read;
  for (const onnx::NodeProto* node : needed_nodes(source.graph)) {
    *graph.add_node() = *node;
    for (const std::string& name : names_read_by(*node)) read.insert(name);
  }
  for (const onnx::ValueInfoProto& output : source.graph.output()) {
    graph.add_output()->set_name(output.name());
    read.insert(output.name());
  }
  for (const auto& [name, tensor] : source.constants) {
    if (read.contains(name)) write_tensor(name, *tensor, *graph.add_initializer());
  }
  for (const onnx::ValueInfoProto* input : real_inputs(source.graph))
    (*graph.add_input() = *input).mutable_type()->mutable_tensor_type()->clear_shape();
  return serialised(model);
}

Graph OnnxModel::import(const ShapesByName& shapes, Reading reading, const LengthsByName& max_lengths) const {
  return within(path_.string(), [&] {
    OnnxSource source = *source_;
    if (reading == Reading::kAsWritten) source.encodings.clear();
    if (reading == Reading::kForNpu) {
      dequantise_products(source);
      convert_to_qdq(source);
    }
    return import_source(source, shapes, max_lengths);
  });
}

}  // namespace hexane
