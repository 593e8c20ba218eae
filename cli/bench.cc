// `bench`: measures a package, and reports each node's cost as a table, as JSON or as a timeline.
#include "cli/bench/benchmark.h"
#include "runtime/base/log.h"

namespace hexane::cli {

void bench(const BenchArguments& arguments, bool json) {
  if (!arguments.trace.empty()) check_output(arguments.trace, kTimelineFile);
  DeviceOptions options = arguments.device;
  options.profile = true;
  Session session = device::open_session(arguments.package, options);
  const index::IndexT& index = session.package().index();
  const size_t method = arguments.method.empty() ? 0 : session.package().find_method(arguments.method);
  if (!index.language_model && (arguments.prompt_tokens || arguments.tokens || arguments.depth > 0))
    log::note("this is no language model, so -p, -n and -d have no effect");
  const std::vector<Benchmark> phases =
      index.language_model ? measure_text(session, arguments) : std::vector<Benchmark>();
  const Benchmark result = index.language_model ? total_of(phases) : measure(session, method);
  report_placement(session, method);
  if (!arguments.trace.empty()) write_timeline(arguments.trace, session.engine(), result, phases);

  if (!json) return print_report(result, phases, session.device().soc);
  Json all = {{"device", name_of(session.device())},
              {"soc", session.device().soc.name},
              {"engine", session.target().engine},
              {"method", index.methods[method]->name}};
  all.update(report_json(result, phases, session.device().soc));
  print_json(all);
}

}  // namespace hexane::cli
