#include "compiler/pipeline/compilation.h"

#include "compiler/engines/registry.h"
#include "runtime/base/output.h"

namespace hexane {

std::vector<TargetGroup> group_targets(const Request& request, const Graph& method) {
  std::vector<TargetGroup> groups;
  for (size_t position = 0; const EngineCompiler* engine : request.engines) {
    for (const Soc& soc : request.socs) {
      const Capabilities capabilities = engine->capabilities(soc, method);
      const auto serves = [&](const TargetGroup& group) {
        return group.engine == engine && group.capabilities == capabilities;
      };
      const auto found = std::ranges::find_if(groups, serves);
      (found != groups.end() ? *found : groups.emplace_back(TargetGroup{engine, capabilities, {}}))
          .chips.emplace_back(position++, &soc);
    }
  }
  return groups;
}

void Compilation::dump(std::string_view step, const Graph& graph) {
  const Path& folder = request.options.dump_graphs;
  if (folder.empty()) return;
  std::filesystem::create_directories(folder);
  const std::string text = to_string(graph);
  write_output(folder / formatted("{:02}-{}.{}.txt", dump_counts[graph.name]++, step, graph.name),
               {"a graph's text", kGraphSignature}, std::array{bytes_of(text)});
}

void Compilation::lower(const TargetGroup& group, const Quantised* quantised, PackageWriter& package) {
  Job job{methods,
          {},
          {},
          request.options,
          request.goal.recipe,
          request.weight_sharing,
          cache,
          samples.get(),
          *all_engines().back()};
  if (quantised != nullptr) std::tie(job.equalised, job.quantised) = std::tie(quantised->equalised, quantised->methods);
  List<index::TargetT>& targets = package.index().targets;
  for (const auto& [position, soc] : group.chips) {
    targets.resize(std::max(targets.size(), position + 1));
    targets[position] = new_target(group.engine->name(), *soc);
    job.targets.push_back({*soc, *targets[position]});
  }
  for (const Graph& graph : job.quantised) dump("quantise_for_" + group.engine->name(), graph);
  request.options.progress("compiling", 0, 1);
  group.engine->compile(job, package);
  request.options.progress("compiling", 1, 1);
}

Session open_target(PackageWriter& package, size_t target, Device::Kind kind, const Soc& soc) {
  return {Package(package.files()), configure_device(kind, soc, {}), target};
}

}  // namespace hexane
