#include "compiler/pipeline/wrap.h"

#include "compiler/engines/qnn/compiler.h"
#include "compiler/pipeline/header.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

std::optional<Precompiled> read_bare_binary(const CompileOptions& options, const Request& request) {
  const bool described = !request.graph_inputs.empty() && !request.graph_outputs.empty();
  if (!described && lowercase(options.model.extension().string()) != ".bin") return std::nullopt;
  if (!described) {
    fail(Code::kUsage,
         "{} looks like a bare QNN context binary. Qualcomm's plugin does not reveal what one takes, so list "
         "its inputs and outputs in order, as --graph-input NAME=float32:1x3x224x224 and --graph-output ...",
         options.model.string());
  }
  const MappedFile file(options.model);
  auto binary = std::make_shared<std::vector<uint8_t>>(file.bytes().begin(), file.bytes().end());
  return Precompiled{{wrap_graph({options.graph, std::move(binary)}, request.graph_inputs, request.graph_outputs)}};
}

// ExecuTorch finds a binary's tensors by name, and stores them in another order than it calls them in. The plugin goes
// by position and reveals neither names nor order, so with several, a guess could silently swap two of one size.
void settle_order(Precompiled& program, const CompileOptions& options, const Request& request) {
  if (!request.graph_inputs.empty() && !request.graph_outputs.empty()) {
    const auto chosen = std::ranges::find(program.methods, options.graph, &Precompiled::Method::name);
    if (chosen == program.methods.end()) {
      fail(Code::kUsage, "--graph must be one of {}", join(program.methods, ", ", &Precompiled::Method::name));
    }
    program.methods = {wrap_graph(chosen->graphs.front(), request.graph_inputs, request.graph_outputs)};
    return;
  }
  for (const Precompiled::Method& method : program.methods) {
    if (method.inputs.size() == 1 && method.outputs.size() == 1) continue;
    fail(
        "{}: method '{}' has {} and {}, and Qualcomm's plugin does not reveal their order in the context binary. Read "
        "it "
        "with QAIRT's qnn-context-binary-utility and give --graph {} with each --graph-input and --graph-output, or "
        "compile "
        "the source model",
        options.model.string(), method.name, plural(method.inputs.size(), "input"),
        plural(method.outputs.size(), "output"), method.name);
  }
}

Soc soc_of(const Precompiled& model, const CompileOptions& options, const Request& request) {
  const std::vector<Soc> rows = SocTable(options.soc_file).rows();
  const auto stated = model.soc_model ? std::ranges::find(rows, model.soc_model, &Soc::soc_model) : rows.end();
  const std::string made_for =
      stated != rows.end() ? stated->name : formatted("QNN model {}", model.soc_model.value_or(0));
  if (request.socs.size() > 1 || (request.socs.empty() && stated == rows.end())) {
    fail(Code::kUsage, "a context binary is for one chip, and {} {}; name it with --soc", options.model.string(),
         model.soc_model ? "is for " + made_for : "does not say which");
  }
  Soc soc = request.socs.empty() ? *stated : request.socs.front();
  if (model.soc_model && model.soc_model != soc.soc_model) {
    fail(Code::kDoesNotFit,
         "{} was compiled for {}, not {}; a context binary cannot be changed, so compile its source model",
         options.model.string(), made_for, soc.name);
  }
  soc.required_arch();
  if (model.vtcm_mb) soc.known_vtcm_mb = model.vtcm_mb;
  return soc;
}

void describe_opaque(const Precompiled::Method& method, index::PartitionT& partition) {
  const auto add_values = [&](const std::vector<TensorSpec>& specs, std::vector<uint32_t>& ids) {
    for (const TensorSpec& spec : specs) {
      ids.push_back(partition.values.size());
      record_spec(spec, append(partition.values));
    }
  };
  add_values(method.inputs, partition.inputs);
  add_values(method.outputs, partition.outputs);
  const auto add_node = [&](const std::string& name, const std::string& type, const char* cpu_reason) {
    index::NodeT& node = append(partition.nodes);
    node.name = name;
    node.type = type;
    node.outputs = partition.outputs;
    node.cpu_reason = cpu_reason;
  };
  for (const ContextGraph& graph : method.graphs) add_node(graph.name, "EPContext", "");
  for (const Precompiled::OtherNode& node : method.cpu_nodes)
    add_node(node.name, node.type, "it was left outside the context binaries");
}

}  // namespace

bool wrap_precompiled(const CompileOptions& options, const Request& request, PackageWriter& package) {
  std::optional<Precompiled> model = read_pte(options.model);
  if (model) settle_order(*model, options, request);
  if (!model) model = read_context_model(options.model);
  if (!model) model = read_bare_binary(options, request);
  if (!model) return false;
  if (!options.engines.empty() && request.engines != std::vector{&qnn::compiler()}) {
    fail(Code::kUsage, "{} is already compiled for QNN, so only --engine qnn can run it", options.model.string());
  }

  index::IndexT& index = package.index();
  const Soc soc = soc_of(*model, options, request);
  index::TargetT& target = add_target(qnn::compiler().name(), soc, index);
  target.soc_model = soc.required_soc_model();
  for (Precompiled::Method& method : model->methods) {
    if (options.no_fallback && !method.cpu_nodes.empty()) {
      fail("node '{}' is outside the context binaries, and --no-fallback forbids the CPU",
           method.cpu_nodes.front().name);
    }
    add_method(method.name, method.inputs, method.outputs, index);
    index::PartitionT& partition = append(append(target.plans).partitions);
    describe_opaque(method, partition);
    partition.program.Set(qnn::store(std::move(method.wrapper), method.graphs, package, target));
  }
  describe_model(options, request, hash(MappedFile(options.model).bytes()), index);
  add_option("soc", soc.name, index);
  add_option("engine", target.engine, index);
  return true;
}

}  // namespace hexane
