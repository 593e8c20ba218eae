// Packages context binaries that were compiled elsewhere.
#include "compiler/engines/qnn/compiler.h"
#include "compiler/import/onnx/census.h"
#include "runtime/base/error.h"

namespace hexane::qnn {
namespace {

// NAME=TYPE:SHAPE, where a float32 needs no type.
TensorSpec parse_spec(std::string text) {
  DataType type = DataType::kFloat32;
  for (const TypeInfo& candidate : all_types()) {
    const size_t at = text.find(formatted("={}:", candidate.name));
    if (at == text.npos) continue;
    type = candidate.type;
    text.erase(at + 1, candidate.name.size() + 1);
  }
  auto [name, shape] = parse_shape(text);
  element_count(shape);
  return {std::move(name), type, std::move(shape)};
}

// What --graph-input and --graph-output say.
struct StatedPorts {
  explicit StatedPorts(const CompileOptions& options) {
    std::ranges::transform(options.graph_inputs, std::back_inserter(inputs), parse_spec);
    std::ranges::transform(options.graph_outputs, std::back_inserter(outputs), parse_spec);
    if (inputs.empty() != outputs.empty())
      fail(Code::kUsage, "--graph-input and --graph-output describe a context binary only together; give both");
  }
  bool are_given() const { return !inputs.empty(); }

  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

std::optional<Precompiled> read_bare_binary(const ModelFile& file, const std::string& graph, const StatedPorts& ports) {
  if (!ports.are_given()) {
    if (lowercase(file.path.extension().string()) != ".bin") return std::nullopt;
    fail(Code::kUsage,
         "{} looks like a bare QNN context binary. Qualcomm's plugin does not reveal what one takes, so list "
         "its inputs and outputs in order, as --graph-input NAME=float32:1x3x224x224 and --graph-output ...",
         file.path.string());
  }
  const auto copy = [](Bytes bytes) { return std::make_shared<std::vector<uint8_t>>(bytes.begin(), bytes.end()); };
  return Precompiled{{wrap_graph({graph, file.read(copy)}, ports.inputs, ports.outputs)}};
}

// ExecuTorch finds a binary's tensors by name, and stores them in another order than it calls them in. The plugin goes
// by position and reveals neither names nor order, so with several tensors a guess could silently swap two of one size.
void settle_order(Precompiled& program, const ModelFile& file, const std::string& graph, const StatedPorts& ports) {
  if (ports.are_given()) {
    const auto chosen = std::ranges::find(program.methods, graph, &Precompiled::Method::name);
    if (chosen == program.methods.end()) {
      fail(Code::kUsage, "--graph must be one of {}", join(program.methods, ", ", &Precompiled::Method::name));
    }
    program.methods = {wrap_graph(chosen->graphs.front(), ports.inputs, ports.outputs)};
    return;
  }
  for (const Precompiled::Method& method : program.methods) {
    if (method.inputs.size() == 1 && method.outputs.size() == 1) continue;
    fail(
        "{}: method '{}' has {} and {}, and Qualcomm's plugin does not reveal their order in the context binary. Read "
        "it with QAIRT's qnn-context-binary-utility and give --graph {} with each --graph-input and --graph-output, or "
        "compile the source model",
        file.path.string(), method.name, plural(method.inputs.size(), "input"), plural(method.outputs.size(), "output"),
        method.name);
  }
}

Soc soc_of(const Precompiled& model, const ModelFile& file, const CompileOptions& options) {
  const std::vector<Soc> named = find_socs(options);
  const std::vector<Soc> rows = SocTable(options.soc_file).rows();
  const auto stated = model.soc_model ? std::ranges::find(rows, model.soc_model, &Soc::soc_model) : rows.end();
  const std::string made_for =
      stated != rows.end() ? stated->name : formatted("QNN model {}", model.soc_model.value_or(0));
  if (named.size() > 1 || (named.empty() && stated == rows.end())) {
    fail(Code::kUsage, "a context binary is for one chip, and {} {}; name it with --soc", file.path.string(),
         model.soc_model ? "is for " + made_for : "does not say which");
  }
  Soc soc = named.empty() ? *stated : named.front();
  if (model.soc_model && model.soc_model != soc.soc_model) {
    fail(Code::kDoesNotFit,
         "{} was compiled for {}, not {}; a context binary cannot be changed, so compile its source model",
         file.path.string(), made_for, soc.name);
  }
  soc.required_arch();
  if (model.vtcm_mb) soc.known_vtcm_mb = model.vtcm_mb;
  return soc;
}

void describe_opaque(const Precompiled::Method& method, index::PartitionT& entry) {
  const auto add_values = [&](const std::vector<TensorSpec>& specs, std::vector<uint32_t>& ids) {
    for (const TensorSpec& spec : specs) {
      ids.push_back(entry.values.size());
      record_spec(spec, append(entry.values));
    }
  };
  add_values(method.inputs, entry.inputs);
  add_values(method.outputs, entry.outputs);
  const auto add_node = [&](const std::string& name, const std::string& type, const char* cpu_reason) {
    index::NodeT& node = append(entry.nodes);
    node.name = name;
    node.type = type;
    node.outputs = entry.outputs;
    node.cpu_reason = cpu_reason;
  };
  for (const ContextGraph& graph : method.graphs) add_node(graph.name, "EPContext", "");
  for (const Precompiled::OtherNode& node : method.cpu_nodes)
    add_node(node.name, node.type, "it was left outside the context binaries");
}

}  // namespace

bool wrap_precompiled(const ModelFile& file, const CompileOptions& options, PackageWriter& package) {
  const StatedPorts ports(options);
  if (ports.are_given() && file.read([](Bytes bytes) { return Census(bytes).has_graph; }))
    fail(Code::kUsage, "an ONNX model lists its own inputs and outputs; leave out --graph-input and --graph-output");
  std::optional<Precompiled> model = read_pte(file);
  if (model) settle_order(*model, file, options.graph, ports);
  if (!model) model = read_context_model(file);
  if (!model) model = read_bare_binary(file, options.graph, ports);
  if (!model) return false;
  if (std::ranges::count(options.engines, compiler().name(), lowercase) != std::ssize(options.engines))
    fail(Code::kUsage, "{} is already compiled for QNN, so only --engine qnn can run it", file.path.string());

  index::IndexT& index = package.index();
  const Soc soc = soc_of(*model, file, options);
  index::TargetT& target = *index.targets.emplace_back(new_target(compiler().name(), soc));
  target.soc_model = soc.required_soc_model();
  for (Precompiled::Method& method : model->methods) {
    if (options.no_fallback && !method.cpu_nodes.empty()) {
      fail("node '{}' is outside the context binaries, and --no-fallback forbids the CPU",
           method.cpu_nodes.front().name);
    }
    add_method(method.name, method.inputs, method.outputs, index);
    index::PartitionT& entry = append(append(target.plans).partitions);
    describe_opaque(method, entry);
    entry.program.Set(store(std::move(method.wrapper), method.graphs, package, target));
  }
  return true;
}

}  // namespace hexane::qnn
