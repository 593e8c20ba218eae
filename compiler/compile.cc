#include "compiler/compile.h"

#include "compiler/engines/registry.h"
#include "compiler/pipeline/header.h"
#include "compiler/pipeline/input_statistics.h"
#include "compiler/pipeline/language.h"
#include "compiler/pipeline/targets.h"
#include "compiler/transforms/passes.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

class NoSamples : public Samples {
  size_t size() const override { return 0; }
  bool fits(size_t, size_t) const override { return false; }
  std::vector<Tensor> inputs(size_t, size_t) const override { return {}; }
  std::string origin(size_t) const override { return ""; }
  void show_progress(std::string_view, size_t, size_t) const override {}
};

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
                    const std::vector<Soc>& socs, const Cache* cache) {
  const std::vector<Graph> methods = import_methods(model, request);
  if (request.quantises()) check_overrides(request.goal, methods);

  PackageWriter start;
  describe_methods(options, request, methods, start.index());
  describe_model(options, request, model.hash(), start.index(), &methods.front());
  std::unique_ptr<Samples> samples = std::make_unique<NoSamples>();
  if (options.calibration != nullptr) {
    record_input_statistics(*options.calibration, start.index());
    samples = options.calibration->samples(start.index());
  }
  return compile_targets(model, methods, *samples, options, request, socs, cache, start);
}

// Returns whether the model was compiled elsewhere, and so needed only a package around it.
bool wrap_precompiled(const CompileOptions& options, const Request& request, PackageWriter& package) {
  const auto wraps = [&](const EngineCompiler* engine) { return engine->wrap(request.model, options, package); };
  if (std::ranges::none_of(all_engines(), wraps)) return false;
  index::IndexT& index = package.index();
  describe_model(options, request, request.model.read(hash), index);
  add_option("soc", index.targets.front()->soc, index);
  add_option("engine", index.targets.front()->engine, index);
  if (options.calibration != nullptr) record_input_statistics(*options.calibration, index);
  return true;
}

CompiledPackage finish(PackageWriter package) {
  const auto owner = std::make_shared<PackageWriter>(std::move(package));
  return {owner->files(), owner};
}

// A cache entry is the package, then its companions.
std::optional<CompiledPackage> find_cached(const Cache& cache, const std::string& key) {
  const auto entry = std::make_shared<std::optional<std::vector<MappedFile>>>(cache.get(key));
  if (!*entry) return std::nullopt;
  log::note("nothing has changed, so this came from the cache");
  PackageFiles files;
  for (const MappedFile& file : **entry)
    (files.pieces.empty() ? files.pieces : files.companions).push_back(file.bytes());
  return CompiledPackage{files, entry};
}

void store_cached(const Cache& cache, const std::string& key, const PackageFiles& files) {
  std::vector<uint8_t> package;
  for (const Bytes piece : files.pieces) package.insert(package.end(), piece.begin(), piece.end());
  std::vector<Bytes> values{package};
  values.insert(values.end(), files.companions.begin(), files.companions.end());
  cache.put(key, values);
}

}  // namespace

CompiledPackage compile(const ModelFile& model, const CompileOptions& options) {
  const Request request(model, options);
  PackageWriter package;
  if (request.language) {
    build_language_model(options, request, checked_socs(request), package);
    return finish(std::move(package));
  }
  if (wrap_precompiled(options, request, package)) return finish(std::move(package));

  const std::vector<Soc> socs = checked_socs(request);
  const OnnxModel source(model);
  // Only outside tools are slow enough to need a cache. It keeps whole compiles, since calibration takes longer still.
  const std::string toolchains = options.no_cache ? "" : join(request.engines, "", &EngineCompiler::toolchain);
  if (toolchains.empty()) return finish(build(source, options, request, socs, nullptr));

  const Cache cache(options.cache_folder);
  const std::string key = formatted("package\n{}\n{} {}\n{}", toolchains, source.hash(), model.path.filename().string(),
                                    cache_key(options));
  if (const auto cached = options.dump_graphs.empty() ? find_cached(cache, key) : std::nullopt) return *cached;
  CompiledPackage compiled = finish(build(source, options, request, socs, &cache));
  store_cached(cache, key, compiled.files);
  return compiled;
}

}  // namespace hexane
