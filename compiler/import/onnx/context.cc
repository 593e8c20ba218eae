// Reads and writes ONNX Runtime's EPContext nodes, each of which stands for a graph of a context binary.
#include <google/protobuf/stubs/logging.h>

#include <charconv>
#include <set>

#include "compiler/import/foreign/foreign.h"
#include "compiler/import/foreign/precompiled.h"
#include "compiler/import/onnx/census.h"
#include "compiler/import/onnx/source.h"
#include "compiler/import/onnx/tensors.h"
#include "runtime/base/cache.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

constexpr std::string_view kContextOp = "EPContext";

bool is_for_htp(const onnx::NodeProto& node) { return lowercase(text_attribute(node, "source")).starts_with("qnn"); }

std::string graph_name(const onnx::NodeProto& node) {
  return text_attribute(node, "partition_name").empty() ? node.name() : text_attribute(node, "partition_name");
}

ContextGraph read_graph(const onnx::NodeProto& node, const ModelFile& model, const std::vector<ContextGraph>& earlier) {
  if (!is_for_htp(node)) fail("it was made by '{}', not by QNN", text_attribute(node, "source"));
  ContextGraph graph{.name = graph_name(node),
                     .binary = nullptr,
                     .inputs = {node.input().begin(), node.input().end()},
                     .outputs = {node.output().begin(), node.output().end()},
                     .spill_fill_bytes = std::max<int64_t>(integer_attribute(node, "max_size", 0), 0),
                     .sdk_version = text_attribute(node, "ep_sdk_version")};
  if (integer_attribute(node, "main_context", 1) == 0) {
    if (!earlier.empty()) graph.binary = earlier.back().binary;  // otherwise a later node has the binary
    return graph;
  }
  const std::string context = text_attribute(node, "ep_cache_context");
  std::optional<MappedFile> file;
  if (integer_attribute(node, "embed_mode", 1) == 0) file.emplace(beside_model(model, context));
  const Bytes binary = file ? file->bytes() : bytes_of(context);
  if (binary.empty()) fail("its context binary is empty");
  graph.binary = std::make_shared<std::vector<uint8_t>>(binary.begin(), binary.end());
  return graph;
}

TensorSpec static_spec(const onnx::ValueInfoProto& value) {
  TensorSpec spec = declared_spec(value);
  if (std::ranges::any_of(spec.shape, [](int64_t size) { return size < 1; }))
    fail("the shape of output '{}' is not static", value.name());
  within(formatted("output '{}'", value.name()), [&] { return spec.bytes(); });
  return spec;
}

// The plugin writes "v2:<backend>:<SDK>:<API>:<arch>:<SoC model>:<VTCM in MB>:...", with 0 for what it was not told.
Artefact stated_target(const onnx::ModelProto& model) {
  Artefact result{"onnx"};
  for (const auto& entry : model.metadata_props()) {
    if (!entry.key().starts_with("ep_compatibility_info.") || !entry.value().starts_with("v2:")) continue;
    const auto field = [&](int position) -> std::optional<int> {
      std::string_view rest = entry.value();
      for (; position > 0; --position) rest = rest.find(':') == rest.npos ? "" : rest.substr(rest.find(':') + 1);
      int number = 0;
      std::from_chars(rest.data(), rest.data() + rest.size(), number);
      return number > 0 ? std::optional(number) : std::nullopt;
    };
    result.arch = field(4);
    result.soc_model = field(5);
    result.vtcm_mb = field(6);
  }
  return result;
}

bool parse_context_model(Bytes file, onnx::ModelProto& model) {
  const google::protobuf::LogSilencer silence;
  const Census census(file);
  return census.has_contexts && census.nodes <= kMaxNodes && model.ParseFromArray(file.data(), file.size()) &&
         std::ranges::count(model.graph().node(), kContextOp, &onnx::NodeProto::op_type) > 0;
}

// An older ONNX Runtime refuses the IR version and the many opsets that a newer one writes.
std::vector<uint8_t> portable(onnx::ModelProto& model) {
  std::set<std::string> domains{""};
  for (const auto& node : model.graph().node()) domains.insert(node.domain());
  auto& opsets = *model.mutable_opset_import();
  opsets.erase(std::remove_if(opsets.begin(), opsets.end(),
                              [&](const auto& opset) { return !domains.contains(opset.domain()); }),
               opsets.end());
  model.set_ir_version(kExportedIrVersion);
  model.clear_metadata_props();
  return serialised(model);
}

}  // namespace

std::string context_node(const ContextGraph& graph, bool main) {
  onnx::NodeProto node;
  node.set_name(graph.name);
  set_type(formatted("{}.{}", kMicrosoftDomain, kContextOp), node);
  node.mutable_input()->Assign(graph.inputs.begin(), graph.inputs.end());
  node.mutable_output()->Assign(graph.outputs.begin(), graph.outputs.end());
  add_attribute(node, "source", onnx::AttributeProto::STRING).set_s("QNNExecutionProvider");
  add_attribute(node, "partition_name", onnx::AttributeProto::STRING).set_s(graph.name);
  add_attribute(node, "main_context", onnx::AttributeProto::INT).set_i(main);
  add_attribute(node, "embed_mode", onnx::AttributeProto::INT).set_i(0);
  add_attribute(node, "max_size", onnx::AttributeProto::INT).set_i(graph.spill_fill_bytes);
  if (main)
    add_attribute(node, "ep_cache_context", onnx::AttributeProto::STRING).set_s(Cache::file_name(*graph.binary));
  return node.SerializeAsString();
}

Precompiled::Method wrap_graph(ContextGraph graph, std::vector<TensorSpec> inputs, std::vector<TensorSpec> outputs) {
  onnx::ModelProto model;
  add_opset(model, "", 13);
  add_opset(model, kMicrosoftDomain, 1);
  onnx::GraphProto& proto = *model.mutable_graph();
  proto.set_name(graph.name);
  for (const TensorSpec& spec : inputs) declare(spec, *proto.add_input());
  for (const TensorSpec& spec : outputs) declare(spec, *proto.add_output());
  graph.inputs = graph.outputs = {};
  std::ranges::transform(inputs, std::back_inserter(graph.inputs), &TensorSpec::name);
  std::ranges::transform(outputs, std::back_inserter(graph.outputs), &TensorSpec::name);
  proto.add_node()->ParseFromString(context_node(graph, true));
  return {graph.name, std::move(inputs), std::move(outputs), {graph}, {}, portable(model)};
}

std::optional<Artefact> survey_context_model(Bytes file) {
  onnx::ModelProto model;
  if (!parse_context_model(file, model)) return std::nullopt;
  Artefact artefact = stated_target(model);
  for (const onnx::NodeProto& node : model.graph().node()) {
    if (node.op_type() != kContextOp) {
      artefact.cpu_nodes.push_back(node.name().empty() ? node.op_type() : node.name());
      continue;
    }
    if (!is_for_htp(node)) return std::nullopt;
    artefact.methods.push_back(graph_name(node));
    artefact.sdk_version = text_attribute(node, "ep_sdk_version");
    artefact.spill_fill_bytes = std::max<int64_t>(artefact.spill_fill_bytes, integer_attribute(node, "max_size", 0));
    if (integer_attribute(node, "embed_mode", 1) != 0)
      artefact.binary_bytes += text_attribute(node, "ep_cache_context").size();
  }
  return artefact;
}

std::optional<Precompiled> read_context_model(const ModelFile& file) {
  onnx::ModelProto model;
  if (!file.read([&](Bytes bytes) { return parse_context_model(bytes, model); })) return std::nullopt;
  return within(file.path.string(), [&] {
    const Artefact target = stated_target(model);
    Precompiled result{{{"forward", fix_inputs(model.graph(), {}), {}, {}}}, target.soc_model, target.vtcm_mb};
    Precompiled::Method& method = result.methods.front();
    std::ranges::transform(model.graph().output(), std::back_inserter(method.outputs), static_spec);

    TensorReader tensors(file);
    for (onnx::TensorProto& initializer : *model.mutable_graph()->mutable_initializer()) {
      if (initializer.data_location() != onnx::TensorProto::EXTERNAL) continue;
      onnx::TensorProto inlined;
      write_tensor(initializer.name(), tensors.read(initializer), inlined);
      initializer = inlined;
    }
    for (onnx::NodeProto& node : *model.mutable_graph()->mutable_node()) {
      if (node.op_type() != kContextOp) {
        method.cpu_nodes.push_back({node.name().empty() ? node.op_type() : node.name(), node.op_type()});
        continue;
      }
      method.graphs.push_back(
          within(formatted("node '{}'", node.name()), [&] { return read_graph(node, file, method.graphs); }));
      node.ParseFromString(context_node(method.graphs.back(), integer_attribute(node, "main_context", 1) != 0));
    }
    if (!method.cpu_nodes.empty()) force_early_inlining(model);
    method.wrapper = portable(model);
    return result;
  });
}

}  // namespace hexane
