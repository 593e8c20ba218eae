#include <ranges>
#include <set>

#include "app/results.h"
#include "cli/commands.h"
#include "compiler/pipeline/text_accuracy.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/base/result_folders.h"
#include "runtime/package/plans.h"
#include "runtime/session/session.h"

namespace hexane::cli {
namespace {

std::string class_name(const Json& entry) {
  const auto label = entry["label"].get<std::string>();
  return formatted("class {}{}", entry["index"].get<size_t>(), label.empty() ? "" : ": " + label);
}

void print_summary(const Json& summary) {
  const std::string title = formatted("  {}: {} {}", summary["name"].get<std::string>(),
                                      summary["type"].get<std::string>(), to_string(summary["shape"].get<Shape>()));
  if (summary.contains("min")) {
    print("{}, from {:.6g} to {:.6g}", title, summary["min"].get<double>(), summary["max"].get<double>());
  } else {
    const bool batch = summary.contains("top") && summary["shape"].size() > 1 && summary["shape"][0] > 1;
    print("{}{}", title, batch ? ", first row" : "");
  }
  for (const Json& best : summary.value("top", Json::array()))
    print("  {:>9.3f}  {}", best["score"].get<double>(), class_name(best));
  for (const Json& found : summary.value("classes", Json::array())) {
    const bool painted = summary.contains("mask") && found["colour"].is_string();
    print("  {:>8.1f}%  {}{}", 100 * found["share"].get<double>(), class_name(found),
          painted ? formatted(" ({})", found["colour"].get<std::string>()) : "");
  }
  for (const Json& found : summary.value("detections", Json::array())) {
    const auto box = found["box"].get<std::array<double, 4>>();
    print("  {:>9.3f}  {}, from {:.0f},{:.0f} to {:.0f},{:.0f}", found["score"].get<double>(), class_name(found),
          box[0], box[1], box[2], box[3]);
  }
  if (summary.contains("detections") && summary["detections"].empty())
    print("  found no objects that score enough; --min-score sets how much");
  for (const char* key : {"mask", "picture"}) {
    if (summary.contains(key)) print("  wrote {}", summary[key].get<std::string>());
  }
}

// Logs each warning with the input file's name, and returns them as JSON.
Json report_warnings(const std::string& file, const std::vector<Warning>& warnings) {
  Json list = Json::array();
  for (const auto& [kind, tensor, message] : warnings) {
    log::note("{}: {}", file, message);
    list.push_back({{"kind", name_of(kind)}, {"tensor", tensor}, {"message", message}});
  }
  return list;
}

// The output of the node that has this name, or whose output has it.
Tensor tap(Session& session, size_t method, std::span<const Tensor> inputs, const std::string& name) {
  for (const auto& partition : session.target().plans[method]->partitions) {
    const auto node = std::ranges::find_if(partition->nodes, [&](const auto& other) {
      return other->name == name || partition->values[other->outputs.at(0)]->name == name;
    });
    if (node == partition->nodes.end()) continue;
    // An engine may store only a reshape's input, so look back through reshapes for a value that it can show.
    const Engine& engine = engine_of(*partition);
    const index::ValueT& output = *partition->values[(*node)->outputs.at(0)];
    uint32_t wanted = (*node)->outputs[0];
    for (const auto& earlier : partition->nodes | std::views::reverse) {
      const bool is_shown =
          engine.can_show(*partition->values[wanted]) || std::ranges::count(partition->outputs, wanted) > 0;
      if (!is_shown && has_trait(*earlier, NodeTrait::kReshapes) && earlier->outputs.at(0) == wanted)
        wanted = earlier->inputs.at(0);
    }
    std::optional<Tensor> result;
    const Observer observer{
        [&](const auto&, uint32_t, const Tensor& tensor) { result = tensor.reshaped(output.shape); },
        [&](const auto& other, uint32_t id) { return &other == partition.get() && id == wanted; }};
    session.run(method, inputs, nullptr, nullptr, &observer);
    if (!result) fail("node '{}' {}", (*node)->name, engine.why_hidden);
    return with_gains(std::move(*result), output);
  }
  fail(Code::kUsage, "the package has no node or value '{}'; `hexane inspect --nodes` lists them", name);
}

// The outputs of one inference, and then the values that were tapped.
struct Results {
  std::vector<std::string> names;
  std::vector<Tensor> tensors;
};

Results run_step(Session& session, size_t method, const Sample& sample, const RunArguments& arguments,
                 std::vector<Warning>& warnings) {
  const index::MethodT& signature = *session.package().index().methods[method];
  const std::vector<Tensor> inputs = sample.tensors(session.package().index(), method);
  // Taps come first, since the run itself advances any state.
  const std::vector taps =
      map_to_vector(arguments.taps, [&](const std::string& name) { return tap(session, method, inputs, name); });
  std::vector<Warning> found;
  auto [names, outputs] = unpadded(signature, session.run(method, inputs, nullptr, &found));
  std::ranges::copy_if(found, std::back_inserter(warnings), [&](const Warning& warning) {
    // Hexane scaled these images itself, so small values mean a dark image, not a mistake.
    const bool is_dark =
        warning.kind == Warning::Kind::kTooSmall && sample.has_image_for(specs_of(signature.inputs), warning.tensor);
    return !is_dark && std::ranges::count(warnings, warning.tensor, &Warning::tensor) == 0;
  });
  return {concatenated(std::move(names), arguments.taps), concatenated(std::move(outputs), taps)};
}

// A file that stacks steps is a sequence of its own, whose results are stacked likewise.
Results run_sequence(Session& session, size_t method, const Sample& sample, const RunArguments& arguments,
                     std::vector<Warning>& warnings) {
  const std::vector<TensorSpec> inputs = specs_of(session.package().index().methods[method]->inputs);
  const auto steps = static_cast<int64_t>(sample.count(inputs));
  Results all;
  session.state()->reset();
  for (int64_t step = 0; step < steps; ++step) {
    const auto [names, tensors] = run_step(session, method, sample.unstacked(inputs, step), arguments, warnings);
    all.names = names;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Shape shape = concatenated(Shape{steps}, tensors[i].shape());
      if (step == 0) all.tensors.emplace_back(tensors[i].type(), shape);
      if (all.tensors[i].shape() != shape)
        fail("the steps give '{}' in several lengths; put each in a file of its own", names[i]);
      std::ranges::copy(tensors[i].bytes(),
                        all.tensors[i].values<uint8_t>().subspan(step * tensors[i].bytes().size()).begin());
    }
  }
  session.state()->reset();
  return all;
}

// Runs one file, and saves and summarises its outputs.
Json infer(Session& session, size_t method, const Sample& sample, const RunArguments& arguments,
           std::optional<ResultFolders>& folders, std::vector<Warning>& warnings) {
  const index::IndexT& index = session.package().index();
  sample.check_form(*index.methods[method]);
  const bool is_sequence = sample.is_sequence_for(*index.methods[method]);
  const auto [names, tensors] = (is_sequence ? run_sequence : run_step)(session, method, sample, arguments, warnings);
  const std::vector<std::string> stems = folders ? folders->save(names, tensors) : std::vector<std::string>();
  Json summaries = Json::array();
  for (size_t i = 0; i < tensors.size(); ++i) summaries.push_back(summarise(names[i], tensors[i], index.labels));
  if (is_sequence) return summaries;
  const std::optional<Photograph> photograph = sample.photograph(index, method);
  add_findings(
      std::span(tensors).first(tensors.size() - arguments.taps.size()),
      {index, *index.methods[method], *session.target().plans[method], photograph ? &*photograph : nullptr,
       arguments.mask == "auto" ? std::nullopt : std::optional(arguments.mask == "on"), arguments.min_score, stems},
      summaries);
  return summaries;
}

// Runs a language model on a text, and saves and summarises the logits after each token.
Json continue_text(llm::Context& context, const Path& text, const RunArguments& arguments,
                   std::optional<ResultFolders>& folders) {
  const std::vector<llm::Token> tokens = read_tokens(text, context);
  std::vector<std::string> names{"logits"};
  std::map<std::string, std::vector<float>> values;
  std::ranges::copy(arguments.taps, std::back_inserter(names));
  if (arguments.taps.empty()) {
    values["logits"] = context.all_logits(tokens);
  } else {
    values = trace_text(context, tokens, [&](const std::string& name) { return std::ranges::count(names, name) > 0; });
  }

  std::vector<Tensor> outputs;
  Json summaries = Json::array();
  for (const std::string& name : names) {
    if (!values.contains(name))
      fail(Code::kUsage, "the package keeps no value '{}'; `hexane compare` lists those that it does", name);
    const std::vector<float>& rows = values[name];
    outputs.push_back(
        make_tensor(DataType::kFloat32, {std::ssize(tokens), std::ssize(rows) / std::ssize(tokens)}, rows));
    summaries.push_back(summarise(name, outputs.back(), {}));
  }
  if (folders) folders->save(names, outputs);
  return summaries;
}

}  // namespace

std::vector<Path> InputArguments::texts() const {
  if (!method.empty()) fail(Code::kUsage, "a language model chooses its own methods, so it takes no --method");
  if (inputs.empty() || !input_list.empty())
    fail(Code::kUsage, "a language model takes text files, or .npy files of token ids; `hexane chat` talks to it");
  return inputs;
}

std::vector<SampleFiles> InputArguments::samples() const {
  if (inputs.empty() && input_list.empty())
    fail(Code::kUsage, "no input was given; name images, arrays or folders of them, or give --input-list");
  std::vector<SampleFiles> files = list_samples(inputs);
  if (!input_list.empty()) std::ranges::move(read_input_list(input_list), std::back_inserter(files));
  return files;
}

void run(const RunArguments& arguments, bool json) {
  Session session = device::open_session(arguments.package, arguments.device);
  const index::IndexT& index = session.package().index();
  std::optional<llm::Context> context;
  if (index.language_model) context.emplace(session);
  std::vector<SampleFiles> paths = context ? std::vector<SampleFiles>() : arguments.samples();
  if (!index.methods.front()->states.empty()) paths = in_order_of_time(std::move(paths));
  const size_t count = context ? arguments.texts().size() : paths.size();
  std::optional<ResultFolders> folders;
  if (!arguments.output_folder.empty()) {
    for (const SampleFiles& sample : paths) std::ranges::for_each(sample.files, record_input, &SampleFiles::File::path);
    folders.emplace(arguments.output_folder, arguments.inputs);
  }

  Json results = Json::array();
  std::set<size_t> methods_run;
  for (size_t n = 0; n < count; ++n) {
    show_progress("running", n, count);
    const std::optional<Sample> sample = context ? std::nullopt : std::optional(Sample(paths[n]));
    const size_t method = sample ? sample->choose_method(session.package(), arguments.method) : 0;
    const std::string name = sample ? paths[n].name() : arguments.inputs[n].string();
    Json result = {{"input", name}, {"method", index.methods[method]->name}};
    if (sample && n > 0 && !share_folder(paths[n - 1], paths[n])) session.state()->reset();
    std::vector<Warning> warnings;
    result["outputs"] = sample ? infer(session, method, *sample, arguments, folders, warnings)
                               : continue_text(*context, arguments.inputs[n], arguments, folders);
    if (methods_run.insert(method).second) report_placement(session, method);
    result["warnings"] = report_warnings(name, warnings);
    if (json) {
      results.push_back(std::move(result));
    } else {
      print_line(index.methods.size() > 1 ? formatted("{}, by {}", name, index.methods[method]->name) : name);
      std::ranges::for_each(result["outputs"], print_summary);
    }
  }
  if (folders) folders->finish();
  if (json) {
    print_json({{"device", name_of(session.device())},
                {"soc", session.device().soc.name},
                {"engine", session.target().engine},
                {"results", results}});
  }
}

}  // namespace hexane::cli
