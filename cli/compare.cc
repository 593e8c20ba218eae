#include "compiler/compare/compare.h"

#include <array>

#include "app/files/samples.h"
#include "cli/commands.h"
#include "compiler/compare/page.h"
#include "compiler/interpreter/tokens.h"

namespace hexane::cli {
namespace {

using compare::Blame;
using compare::LayerReport;
using compare::OutputReport;
using compare::Report;

Json blame_json(Blame blame) { return blame == Blame::kNone ? Json() : Json(name_of(blame)); }

Json layer_json(const LayerReport& layer) {
  return {{"name", layer.name},
          {"type", layer.type},
          {"widths", layer.widths},
          {"output", spec_json(layer.output)},
          {"sqnr", or_null(layer.accumulated.sqnr())},
          {"own_sqnr", or_null(layer.own.sqnr())},
          {"agreement", or_null(layer.accumulated.agreement())},
          {"clipped", layer.clipped},
          {"cause", text_or_null(layer.cause)},
          {"judged", layer.judged},
          {"fault", text_or_null(layer.fault)},
          {"blame", blame_json(layer.blame)}};
}

Json output_json(const OutputReport& output) {
  Json entry = spec_json(output.spec);
  entry["sqnr"] = or_null(output.is_compared ? output.accuracy.sqnr() : std::nullopt);
  entry["agreement"] = or_null(output.accuracy.agreement());
  entry["graph_sqnr"] = or_null(output.graph ? output.graph->sqnr() : std::nullopt);
  entry["engine_sqnr"] = or_null(output.engine ? output.engine->sqnr() : std::nullopt);
  entry["parts"] = Json::array();
  for (const OutputReport& part : output.parts) entry["parts"].push_back(output_json(part));
  return entry;
}

std::string remark_on(const OutputReport& output) {
  return output.remark.empty() ? "" : formatted(" ({})", output.remark);
}

Json report_json(const Report& report) {
  const compare::Verdict& verdict = report.verdict;
  Json json = {{"device", report.device},
               {"soc", report.soc},
               {"engine", report.engine},
               {"method", report.method},
               {"inputs", report.samples},
               {"same_source", report.same_source},
               {"blame", blame_json(verdict.blame)},
               {"first_wrong_layer", verdict.layer ? Json(report.layers[*verdict.layer].name) : Json()},
               {"verdict", formatted("{} {}", verdict.headline, join(verdict.details, " "))},
               {"outputs", Json::array()},
               {"layers", Json::array()}};
  for (const OutputReport& output : report.outputs) json["outputs"].push_back(output_json(output));
  for (const LayerReport& layer : report.layers) json["layers"].push_back(layer_json(layer));
  return json;
}

void print_report(const Report& report) {
  std::vector<std::vector<std::string>> rows{
      {"#", "Layer", "Type", "Widths", "Accumulated SQNR", "Alone", "Mostly from", "Blame"}};
  for (size_t i = 0; i < report.layers.size(); ++i) {
    const LayerReport& layer = report.layers[i];
    rows.push_back({formatted("{}", i), layer.name, layer.type, layer.widths, layer.accumulated.text(),
                    layer.own.text(), layer.cause});
    if (layer.blame != Blame::kNone)
      rows.back().push_back(formatted("{}{}", name_of(layer.blame), report.verdict.layer == i ? " <- first" : ""));
  }
  print_table("><<<>><<", rows);
  print("");
  for (const OutputReport& output : report.outputs) {
    print("output {}: {} against float, over {}{}", output.spec.name, output.text(), plural(report.samples, "input"),
          remark_on(output));
    for (const OutputReport& part : output.parts)
      print("  part {}: {}{}", part.spec.name, part.accuracy.text(), remark_on(part));
    if (output.graph && output.engine)
      print("  its QDQ graph: {} against float; QNN: {} against that graph", output.graph->text(),
            output.engine->text());
  }
  print("");
  print_line(report.verdict.headline);
  std::ranges::for_each(report.verdict.details, print_line);
}

// One inference from each file, for one method of a package. If that has state, a file may be a sequence of them.
class MethodSamples : public Samples {
 public:
  MethodSamples(std::span<const SampleFiles> files, const index::IndexT& index, size_t method)
      : files_(files), index_(index), method_(method), inputs_(specs_of(index.methods[method]->inputs)) {
    for (size_t file = 0; file < files.size(); ++file) {
      const size_t count = index.methods[method]->states.empty() ? 1 : steps_in(Sample(files[file]));
      if (count <= 1) steps_.push_back({file, std::nullopt});
      for (size_t position = 0; count > 1 && position < count; ++position) steps_.push_back({file, position});
    }
  }

  size_t size() const override { return steps_.size(); }
  bool follows(size_t sample) const override {
    const auto [file, position] = steps_[sample];
    if (position) return *position > 0;
    return sample > 0 && !steps_[sample - 1].position && share_folder(files_[file - 1], files_[file]);
  }
  std::vector<Tensor> inputs(size_t sample, size_t) const override {
    const auto [file, position] = steps_[sample];
    const Sample whole(files_[file]);
    return position ? whole.unstacked(inputs_, *position).tensors(index_, method_) : whole.tensors(index_, method_);
  }
  std::string origin(size_t sample) const override { return files_[steps_[sample].file].name(); }

 private:
  struct Step {
    size_t file;
    std::optional<size_t> position;  // if the file is a sequence
  };

  size_t steps_in(const Sample& sample) const {
    sample.check_form(*index_.methods[method_]);
    return sample.count(inputs_);
  }

  std::span<const SampleFiles> files_;
  const index::IndexT& index_;
  size_t method_;
  std::vector<TensorSpec> inputs_;
  std::vector<Step> steps_;
};

Report compare_files(Session& session, const CompareArguments& arguments) {
  const compare::Options options{arguments.model, arguments.min_sqnr, show_progress, arguments.adapters};
  const Package& package = session.package();
  if (!package.index().language_model) {
    std::vector<SampleFiles> files = arguments.samples();
    if (!package.index().methods.front()->states.empty()) files = in_order_of_time(std::move(files));
    const size_t method = Sample(files.front()).choose_method(package, arguments.method);
    return compare::compare(session, method, MethodSamples(files, package.index(), method), options);
  }
  std::vector<std::vector<llm::Token>> texts;
  for (const llm::Context context(session); const Path& file : arguments.texts())
    texts.push_back(read_tokens(file, context));
  return compare::compare(session, 0, TokenSamples(std::move(texts)), options);
}

}  // namespace

void compare_layers(const CompareArguments& arguments, bool json) {
  if (!arguments.page.empty()) check_output(arguments.page, compare::page_file());
  Session session = device::open_session(arguments.package, arguments.device);
  const Report report = compare_files(session, arguments);
  report_placement(session, session.package().find_method(report.method));
  if (!arguments.page.empty())
    write_output(arguments.page, compare::page_file(), std::array{bytes_of(compare::page_of(report))});
  if (json) return print_json(report_json(report));
  print_report(report);
}

}  // namespace hexane::cli
