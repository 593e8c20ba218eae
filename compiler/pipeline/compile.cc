#include "compiler/pipeline/compile.h"

#include <set>

#include "app/files/samples.h"
#include "compiler/engines/qnn/compiler.h"
#include "compiler/pipeline/calibration.h"
#include "compiler/pipeline/header.h"
#include "compiler/pipeline/input_statistics.h"
#include "compiler/pipeline/language.h"
#include "compiler/pipeline/reuse.h"
#include "compiler/pipeline/targets.h"
#include "compiler/pipeline/wrap.h"
#include "compiler/transforms/passes.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

std::vector<Graph> import_methods(const OnnxModel& model, const Request& request) {
  std::vector<Graph> methods;
  methods.reserve(request.shapes.size());
  const bool for_hvx = std::ranges::count(request.engines, "hvx", &EngineCompiler::name) > 0;
  const auto reading = request.uses_npu() ? OnnxModel::Reading::kForNpu : OnnxModel::Reading::kEncoded;
  const auto decomposes = [&](Op op) { return for_hvx || info(op).is(Trait::kFused); };
  for (const ShapesByName& shapes : request.shapes)
    methods.push_back(transform(model.import(shapes, reading), decomposes));
  return methods;
}

void check_overrides(const Goal& goal, std::span<const Graph> methods) {
  for (const Override& item : goal.overrides) {
    const auto has_match = [&](const Graph& graph) {
      return std::ranges::any_of(graph.nodes, [&](const Node& node) { return item.matches(node.name); });
    };
    if (std::ranges::none_of(methods, has_match)) {
      fail(Code::kUsage,
           "--quant-node: no node's name matches '{}'. Some nodes are fused into others; `hexane inspect --nodes` "
           "lists those of a package",
           item.pattern);
    }
  }
}

// The chips to compile for, once every engine has agreed to serve them.
std::vector<Soc> checked_socs(const Request& request) {
  if (request.socs.empty() && request.uses_npu()) {
    fail(Code::kUsage, "say which chip to compile for, such as --soc SA8295; `hexane socs` lists them");
  }
  for (const Soc& soc : request.socs) {
    for (const EngineCompiler* engine : request.engines) engine->check(soc, request.goal.recipe);
    if (!soc.known_vtcm_mb) log::note("the VTCM size of {} is not known; planning for {} MB", soc.name, soc.vtcm_mb());
  }
  return request.socs.empty() ? std::vector<Soc>(1) : request.socs;
}

void describe_methods(const CompileOptions& options, const Request& request, std::span<const Graph> methods,
                      index::IndexT& index) {
  for (const Graph& graph : methods) {
    std::string name = "forward";
    for (const Shape& shape : graph.shapes(graph.inputs)) name += methods.size() > 1 ? "_" + to_string(shape) : "";
    add_method(name, graph.specs(graph.inputs), graph.specs(graph.outputs), index);
  }
  add_option("soc", join(request.socs, ",", &Soc::name), index);
  add_option("engine", join(request.engines, ",", &EngineCompiler::name), index);
  add_option("quant", request.uses_npu() ? std::string(request.goal.recipe.name) : "", index);
  if (request.quantises()) {
    add_option("quant-node", join(request.overrides(), " "), index);
    add_option("target-sqnr", request.goal.recipe.is_auto() ? formatted("{}", request.goal.target_sqnr) : "", index);
  }
  add_option("shape", join(options.shapes, " "), index);
}

PackageWriter build(const OnnxModel& model, const CompileOptions& options, const Request& request,
                    const std::vector<Soc>& socs, const std::vector<SampleFiles>& files, const Cache* cache) {
  const std::vector<Graph> methods = import_methods(model, request);
  if (request.quantises()) check_overrides(request.goal, methods);

  PackageWriter start;
  describe_methods(options, request, methods, start.index());
  describe_model(options, request, model.hash(), start.index(), &methods.front());
  record_input_statistics(files, start.index());
  const CalibrationSet samples(options, *start.index().preprocessing, files, methods);
  return compile_targets(model, methods, samples, options, request, socs, cache, start);
}

void write_package(const CompileOptions& options, const Request& request) {
  PackageWriter package;
  if (request.language) {
    build_language_model(options, request, checked_socs(request), package);
    return package.files().write(request.output);
  }
  const std::vector<SampleFiles> samples =
      options.calibration.empty() ? std::vector<SampleFiles>()
                                  : within("--calib", [&] { return list_calibration_samples(options.calibration); });
  if (wrap_precompiled(options, request, package)) {
    record_input_statistics(samples, package.index());
    return package.files().write(request.output);
  }

  const std::vector<Soc> socs = checked_socs(request);
  const OnnxModel model(options.model);
  if (!options.use_cache || std::ranges::count(request.engines, &qnn::compiler()) == 0)
    return build(model, options, request, socs, samples, nullptr).files().write(request.output);

  const Cache cache(options.cache_folder);
  const std::string key = compile_key(options, request, model.hash(), samples);
  if (write_kept_package(cache, key, request.output))
    return log::note("nothing has changed, so this came from the cache");
  package = build(model, options, request, socs, samples, &cache);
  const PackageFiles files = package.files();
  files.write(request.output);
  keep_package(cache, key, files);
}

// From the package itself, so that a cached compile says as much as the first.
void announce_compromises(const Package& package) {
  for (const auto& target : package.index().targets) {
    std::set<std::string> said;
    const auto say = [&](const std::string& text) {
      if (said.insert(text).second) log::note("{}: {}", target->soc, text);
    };
    std::ranges::for_each(target->notes, say);
    for (const auto& plan : target->plans) {
      for (const auto& partition : plan->partitions) {
        for (const auto& node : partition->nodes) {
          if (!node->cpu_reason.empty())
            say(formatted("node '{}' ({}) runs on the CPU: {}", node->name, node->type, node->cpu_reason));
        }
      }
    }
  }
}

}  // namespace

Compiled compile(const CompileOptions& options) {
  const Request request(options);
  write_package(options, request);
  Compiled result{request.output, Package(request.output)};
  announce_compromises(result.package);
  return result;
}

}  // namespace hexane
