#include "compiler/engines/qnn/plugin/backend.h"

#include <nlohmann/json.hpp>

#include "runtime/base/library.h"
#include "runtime/engines/qnn/profile.h"

namespace hexane::qnn {
namespace {

using Json = nlohmann::json;

bool converts(std::string_view name_or_type) { return name_or_type.find("uantizeLinear") != name_or_type.npos; }

// The plugin's reasons name the node by its tag, which would mean nothing to the user.
std::string readable(const std::string& reason, const std::string& type) {
  if (reason.starts_with("Operators of type")) return formatted("QNN has no {}", type);
  return formatted("QNN refuses it: {}", reason.substr(0, reason.find('\n')));
}

// ONNX Runtime names the parts of an op that it inlines "_inlfunc_<type>_...".
void find_inlined(std::string_view trace, std::set<std::string>& types) {
  constexpr std::string_view kPrefix = "\"_inlfunc_";
  for (size_t at = 0; (at = trace.find(kPrefix, at)) != trace.npos;) {
    at += kPrefix.size();
    types.emplace(trace.substr(at, trace.find_first_of("_\"", at) - at));
  }
}

Backend::Acceptance read_trace(std::string_view text) {
  const Json trace = Json::parse(text);
  Backend::Acceptance acceptance;
  if (trace.is_boolean()) {
    if (!trace.get<bool>()) acceptance.refusal = "QNN does not take it";
    return acceptance;
  }

  find_inlined(text, acceptance.inlined);
  for (const Json& node : trace.at("unsupported_nodes")) {
    const std::optional<size_t> position = tagged_node(node.at("node_name").get<std::string>());
    const auto type = node.at("op_type").get<std::string>();
    if (type.starts_with("QNNExecutionProvider")) continue;  // a part that it has already taken
    acceptance.refusal = readable(node.at("reason"), type);
    if (position && !converts(type)) acceptance.refused_nodes.emplace(*position, *acceptance.refusal);
  }
  if (!acceptance.refusal && trace.at("subgraph_traces").size() != 1)
    acceptance.refusal = "QNN does not take it as one graph";

  // An op that keeps its encodings has the conversions around it among its sources.
  std::set<size_t> quantised;
  for (const Json& graph : trace.at("subgraph_traces")) {
    for (const Json& op : graph.at("op_mappings")) {
      std::vector<std::string> names;
      for (const Json& source : op.at("sources")) {
        if (source.at("type") == "OP") names.push_back(source.at("name"));
      }
      const bool has_encodings = std::ranges::any_of(names, converts);
      for (const std::string& name : names) {
        if (tagged_node(name) && !converts(name))
          (has_encodings ? quantised : acceptance.unquantised).insert(*tagged_node(name));
      }
    }
  }
  std::erase_if(acceptance.unquantised, [&](size_t position) { return quantised.contains(position); });

  return acceptance;
}

// The plugin validates some nodes only after ONNX Runtime has put their channels last, and a refusal is then an error.
// Returns a trace that says so.
std::optional<Json> late_refusal(const std::string& message) {
  constexpr std::string_view kPrefix = "Node '";
  const size_t at = message.find(kPrefix);
  if (at == message.npos || message.find("inserted using the NHWC format") == message.npos) return std::nullopt;
  const size_t start = at + kPrefix.size();
  const std::string name = message.substr(start, message.find('\'', start) - start);
  const Json node{{"node_name", name}, {"op_type", ""}, {"reason", "it has no such variant"}};
  return Json{{"unsupported_nodes", Json::array({node})}, {"subgraph_traces", Json::array()}};
}

// Stops ONNX Runtime from quantising the weights of a node that is to stay in float.
ort::Options options_for(const ort::Settings& provider, ort::Settings session = {}) {
  session["optimization.disable_specified_optimizers"] = "WeightBiasQuantization";
  return session_options(provider, session);
}

// If its backend does not start, the plugin logs why and leaves the whole model to the CPU.
bool backend_started(const Worker::Outcome& outcome) {
  return std::ranges::none_of(outcome.errors,
                              [](const std::string& line) { return line.find("SetupBackend") != line.npos; });
}

std::string failure_message(std::string_view action, Worker::Outcome outcome) {
  if (outcome.crashed) return formatted("QNN crashed ({}) when asked to {}", *outcome.failure, action);
  outcome.errors.push_back(outcome.failure.value_or("its backend did not start"));
  const std::string text = explanation(action, outcome.errors).what();
  return text.substr(0, text.find('\n'));
}

Worker::Outcome require_success(std::string_view action, Worker::Outcome outcome) {
  if (outcome.failure) throw ModelError(failure_message(action, std::move(outcome)));
  return outcome;
}

ort::Settings compiling(ort::Settings provider) {
  provider.insert({{"enable_htp_spill_fill_buffer", "1"}, {"htp_graph_finalization_optimization_mode", "3"}});
  return provider;
}

ort::Settings storing_in(const Path& file) {
  return {{"ep.context_enable", "1"}, {"ep.context_embed_mode", "0"}, {"ep.context_file_path", file.string()}};
}

ContextGraph read_graph(const Path& file) { return read_context_model({file}).value().methods.at(0).graphs.at(0); }

}  // namespace

std::string toolchain_identity() {
  const Libraries libraries = find_libraries();
  return join(std::array{file_identity(own_binary()), ort::version(), file_identity(libraries.plugin),
                         file_identity(libraries.backend)},
              "\n");
}

Backend::Backend(const Soc& soc, bool fp16, const Cache* cache, bool blocks)
    : soc_name_(soc.name),
      settings_{{"soc_model", std::to_string(soc.required_soc_model())},
                {"vtcm_mb", std::to_string(soc.vtcm_mb())},
                {"enable_htp_fp16_precision", fp16 ? "1" : "0"},
                {"offload_graph_io_quantization", "0"}},
      cache_(cache) {
  if (blocks) settings_["enable_block_quant_weight_optimization"] = "1";
}

// `produce` writes the files of `results`; a cached answer is written there instead.
void Backend::through_cache(std::string_view task, std::span<const Bytes> subjects, const std::vector<Path>& results,
                            const std::function<void()>& produce) const {
  const std::string key =
      formatted("{}\n{}\n{}\n{}", task, toolchain_identity(),
                join(settings_, " ", [](const auto& entry) { return entry.first + "=" + entry.second; }),
                join(subjects, " ", [](Bytes subject) { return hash(subject); }));
  if (const auto stored = cache_ != nullptr ? cache_->get(key) : std::nullopt) {
    for (size_t i = 0; i < results.size(); ++i) write_file(results[i], std::array{stored->at(i).bytes()});
    return;
  }
  produce();
  if (cache_ == nullptr) return;
  const std::vector<MappedFile> files(results.begin(), results.end());
  cache_->put(key, map_to_vector(files, &MappedFile::bytes));
}

Worker::Outcome Backend::attempt(std::span<const Worker::Session> sessions, const std::vector<Tensor>* inputs) const {
  Worker::Outcome outcome = worker_.perform(sessions, inputs);
  if (!has_worked_ || !backend_started(outcome)) {
    const Worker::Session minimal{minimal_model(), options_for(settings_)};
    const Worker::Outcome control = outcome.failure ? worker_.perform({&minimal, 1}) : outcome;
    if (control.failure || !backend_started(control))
      fail("{}", failure_message(formatted("compile for {}", soc_name_), control));
    has_worked_ = true;
  }
  return outcome;
}

Backend::Acceptance Backend::examine(const OnnxBytes& model, bool keep) const {
  const TemporaryFolder folder;
  const Path trace = folder.path() / "qnn_op_trace.json";
  const Path context = folder.path() / "0.onnx";
  const Path binary = folder.path() / "0_qnn.bin";
  through_cache(keep ? "examine and keep" : "examine", std::array{Bytes(model)}, {trace, context, binary}, [&] {
    ort::Settings provider = keep ? compiling(settings_) : settings_;
    provider.insert({{"enable_framework_op_trace", "1"},
                     {"framework_op_trace_dir", folder.path().string()},
                     {"htp_graph_finalization_optimization_mode", "1"}});
    const Worker::Session session{model, options_for(provider, keep ? storing_in(context) : ort::Settings{})};
    if (const Worker::Outcome outcome = attempt({&session, 1}); outcome.failure) {
      if (const auto refusal = late_refusal(*outcome.failure)) write_file(trace, std::array{bytes_of(refusal->dump())});
      // Some models that QNN takes in part cannot be stored, but their trace is written first.
      const bool has_trace = std::filesystem::exists(trace) && Json::accept(MappedFile(trace).text());
      if (!has_trace || !read_trace(MappedFile(trace).text()).refusal) require_success("compile it", outcome);
    }
    // There is no trace if QNN takes nothing, or from an older plugin. Then record only whether QNN takes it all.
    if (!std::filesystem::exists(trace)) {
      const Worker::Session whole{model, options_for(settings_, {{"session.disable_cpu_ep_fallback", "1"}})};
      write_file(trace, std::array{bytes_of(Json(!attempt({&whole, 1}).failure).dump())});
    }
    if (!std::filesystem::exists(context) || read_trace(MappedFile(trace).text()).refusal) {
      for (const Path& unwanted : {context, binary}) write_file(unwanted, {});
    }
  });
  Acceptance acceptance = read_trace(MappedFile(trace).text());
  if (std::filesystem::file_size(context) > 0) acceptance.graph = read_graph(context);
  return acceptance;
}

std::vector<ContextGraph> Backend::compile(std::span<const OnnxBytes> models) const {
  const TemporaryFolder folder;
  std::vector<Path> results;
  results.reserve(models.size() + 1);
  for (size_t i = 0; i < models.size(); ++i) results.push_back(folder.path() / formatted("{}.onnx", i));
  results.push_back(folder.path() / "0_qnn.bin");

  through_cache("compile", std::vector<Bytes>(models.begin(), models.end()), results, [&] {
    ort::Settings provider = compiling(settings_);
    provider["enable_htp_prepare_only"] = "1";
    std::vector<Worker::Session> sessions;
    for (size_t i = 0; i < models.size(); ++i) {
      ort::Settings settings = storing_in(results[i]);
      settings["session.disable_cpu_ep_fallback"] = "1";
      if (models.size() > 1)
        settings.insert(
            {{"ep.share_ep_contexts", "1"}, {"ep.stop_share_ep_contexts", i + 1 == models.size() ? "1" : "0"}});
      sessions.push_back({models[i], options_for(provider, settings)});
    }
    require_success(formatted("compile for {}", soc_name_), attempt(sessions));
  });

  std::vector<ContextGraph> graphs;
  int64_t spill_fill_bytes = 0;
  for (size_t i = 0; i < models.size(); ++i) {
    graphs.push_back(read_graph(results[i]));
    graphs.back().binary = graphs.front().binary;
    spill_fill_bytes = std::max(spill_fill_bytes, graphs.back().spill_fill_bytes);
  }
  for (ContextGraph& graph : graphs) graph.spill_fill_bytes = spill_fill_bytes;
  return graphs;
}

std::vector<Tensor> Backend::run(const Worker::Session& session, const std::vector<Tensor>& inputs,
                                 const std::vector<TensorSpec>& outputs) const {
  const TemporaryFolder folder;
  const Path file = folder.path() / "outputs";
  std::vector subjects{session.model};
  std::ranges::transform(inputs, std::back_inserter(subjects), &Tensor::bytes);
  through_cache("emulate", subjects, {file}, [&] {
    const std::vector<Tensor> results = require_success("run it", attempt({&session, 1}, &inputs)).outputs;
    if (!std::ranges::equal(results, outputs, {}, &Tensor::shape, &TensorSpec::shape) ||
        !std::ranges::equal(results, outputs, {}, &Tensor::type, &TensorSpec::type))
      throw ModelError("QNN gives its result another shape or type");
    write_file(file, map_to_vector(results, &Tensor::bytes));
  });
  const MappedFile stored(file);
  std::vector<Tensor> results;
  for (Bytes rest = stored.bytes(); const TensorSpec& spec : outputs) {
    results.emplace_back(spec.type, spec.shape, rest.first(spec.bytes()));
    rest = rest.subspan(spec.bytes());
  }
  return results;
}

std::vector<Tensor> Backend::emulate(const OnnxBytes& model, const std::vector<Tensor>& inputs,
                                     const std::vector<TensorSpec>& outputs) const {
  return run({model, options_for(settings_)}, inputs, outputs);
}

std::vector<Tensor> Backend::emulate(const ContextGraph& graph, const std::vector<Tensor>& inputs,
                                     const std::vector<TensorSpec>& outputs) const {
  const TemporaryFolder folder;
  write_file(folder.path() / Cache::file_name(*graph.binary), std::array{Bytes(*graph.binary)});
  std::vector<TensorSpec> specs;
  specs.reserve(inputs.size());
  for (const Tensor& input : inputs) specs.push_back({graph.inputs.at(specs.size()), input.type(), input.shape()});
  const OnnxBytes wrapper = wrap_graph(graph, specs, outputs).wrapper;
  const ort::Settings place{{"ep.context_file_path", text_of(folder.path() / "wrapper.onnx")}};
  return run({wrapper, session_options({{"soc_model", settings_.at("soc_model")}}, place)}, inputs, outputs);
}

}  // namespace hexane::qnn
