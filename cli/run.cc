#include <set>

#include "cli/commands.h"
#include "cli/json.h"
#include "compiler/formats/samples.h"
#include "compiler/graph/arrays.h"
#include "compiler/pipeline/results.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/session/session.h"

namespace hexane::cli {
namespace {

// The method that was named, or else the first that the sample fits.
size_t choose_method(const Package& package, const std::string& name, const Sample& sample) {
  if (!name.empty()) return package.find_method(name);
  const List<index::MethodT>& methods = package.index().methods;
  for (size_t i = 0; i < methods.size(); ++i) {
    if (!sample.misfit(specs_of(methods[i]->inputs))) return i;
  }
  fail("{}{}", *sample.misfit(specs_of(methods[0]->inputs)),
       methods.size() > 1 ? formatted("; it fits none of the methods {}", join(methods, ", ", &index::MethodT::name))
                          : "");
}

Json summarise(const std::string& name, const Tensor& tensor, const std::vector<std::string>& labels) {
  const TensorSpec spec{name, tensor.type(), tensor.shape()};
  Json summary = spec_json(spec);
  if (is_class_vector(spec)) {
    for (const ClassScore& best : top_classes(tensor, labels)) {
      summary["top"].push_back({{"index", best.index}, {"label", best.label}, {"score", best.score}});
    }
  } else if (!tensor.bytes().empty()) {
    const Tensor numbers = converted(tensor, DataType::kFloat64);
    const auto [low, high] = std::ranges::minmax(numbers.values<double>());
    summary.update({{"min", low}, {"max", high}});
  }
  return summary;
}

void print_summary(const Json& summary) {
  const std::string title = formatted("  {}: {} {}", summary["name"].get<std::string>(),
                                      summary["type"].get<std::string>(), to_string(summary["shape"].get<Shape>()));
  if (summary.contains("min"))
    return print("{}, from {:.6g} to {:.6g}", title, summary["min"].get<double>(), summary["max"].get<double>());
  const bool batch = summary.contains("top") && summary["shape"].size() > 1 && summary["shape"][0] > 1;
  print("{}{}", title, batch ? ", first row" : "");
  for (const Json& best : summary.value("top", Json::array())) {
    const auto label = best["label"].get<std::string>();
    print("  {:>9.3f}  class {}{}", best["score"].get<double>(), best["index"].get<size_t>(),
          label.empty() ? "" : ": " + label);
  }
}

}  // namespace

void run(const RunArguments& arguments, bool json) {
  const std::vector<Path> paths = list_samples(arguments.inputs);
  Session session(arguments.package, arguments.device);
  const index::IndexT& index = session.package().index();

  Json results = Json::array();
  std::set<size_t> methods_run;
  for (size_t n = 0; n < paths.size(); ++n) {
    show_progress("running", n, paths.size());
    const Sample sample(paths[n]);
    const size_t method = choose_method(session.package(), arguments.method, sample);
    const std::vector<Tensor> inputs = sample.tensors(specs_of(index.methods[method]->inputs), *index.preprocessing);
    std::vector<Tensor> outputs = session.run(method, inputs);
    std::vector<std::string> names;
    for (const auto& port : index.methods[method]->outputs) names.push_back(port->name);
    for (const std::string& tap : arguments.taps)
      outputs.push_back(session.tap(method, inputs, names.emplace_back(tap)));

    if (methods_run.insert(method).second) report_placement(session, method);
    if (!arguments.output_folder.empty())
      save_results(arguments.output_folder / formatted("Result_{}", n), names, outputs);
    Json result = {{"input", paths[n].string()}, {"method", index.methods[method]->name}};
    for (size_t i = 0; i < outputs.size(); ++i)
      result["outputs"].push_back(summarise(names[i], outputs[i], index.labels));
    if (json) {
      results.push_back(std::move(result));
    } else {
      print_line(paths[n].string());
      std::ranges::for_each(result["outputs"], print_summary);
    }
  }
  const Path next = arguments.output_folder / formatted("Result_{}", paths.size());
  if (!arguments.output_folder.empty() && std::filesystem::exists(next))
    log::note("{} and any after it are from an earlier run", next.string());
  if (json) {
    print_json({{"device", name_of(session.device().kind)},
                {"soc", session.device().soc.name},
                {"engine", session.target().engine},
                {"results", results}});
  }
}

}  // namespace hexane::cli
