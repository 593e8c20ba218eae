#include "compiler/compile.h"

#include "compiler/engines/registry.h"
#include "compiler/pipeline/advice.h"
#include "compiler/pipeline/compilation.h"
#include "compiler/pipeline/header.h"
#include "compiler/transforms/passes.h"
#include "runtime/base/log.h"

namespace hexane {

PackageWriter run_pipeline(Compilation& compilation, Model& model) {
  const Request& request = compilation.request;

  compilation.methods = model.import();
  for (Graph& graph : compilation.methods) {
    compilation.dump("import", graph);
    compilation.hints.push_back(transform(graph, std::bind_front(any_decomposes, request.engines),
                                          std::bind_front(&Compilation::dump, &compilation)));
  }
  compilation.groups = group_targets(request, compilation.methods.front());
  describe_methods(request, compilation.methods, model.hash(), compilation.header.index());
  model.calibrate();

  for (;;) {
    PackageWriter package = compilation.header;
    for (const TargetGroup& group : compilation.groups) {
      const std::shared_ptr<const Quantised> quantised = model.quantise(group);
      compilation.lower(group, quantised.get(), package);
    }
    if (!model.accept(package)) continue;
    suggest_matrix_unit(request, package);
    return package;
  }
}

namespace {

// Returns whether the model was compiled elsewhere, and so needed only a package around it.
bool wrap_precompiled(const Request& request, PackageWriter& package) {
  const auto wraps = [&](const EngineCompiler* engine) {
    return engine->wrap(request.model, request.options, package);
  };
  if (std::ranges::none_of(all_engines(), wraps)) return false;
  if (request.options.changes_ports())
    fail(Code::kUsage, "the model is compiled already, so it cannot take {}", kPortFlags);
  if (!request.options.dump_graphs.empty()) log::note("the model is compiled already, so it has no graphs to dump");
  if (!request.options.shapes.empty() || !request.goal.recipe.is_auto() || !request.goal.overrides.empty())
    log::note("the model is compiled already, so --shape, --quant and --quant-node have no effect");
  index::IndexT& index = package.index();
  describe_model(request, request.model.read(hash), index);
  add_option("soc", index.targets.front()->soc, index);
  add_option("engine", index.targets.front()->engine, index);
  if (request.options.calibration != nullptr)
    record_input_statistics(*request.options.calibration->samples(index), false, index);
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
  cache.put(key, concatenated<Bytes>({package}, files.companions));
}

}  // namespace

CompiledPackage compile(const ModelFile& file, const CompileOptions& options) {
  Request request(file, options);
  if (PackageWriter package; !request.language && wrap_precompiled(request, package)) return finish(std::move(package));
  request.settle_chips();

  // Only outside tools are slow enough to need a cache.
  const std::string toolchains = options.no_cache ? "" : join(request.engines, "", &EngineCompiler::toolchain);
  const std::optional<Cache> cache =
      toolchains.empty() ? std::nullopt : std::make_optional<Cache>(options.cache_folder);
  Compilation compilation{request, cache ? &*cache : nullptr};
  const std::unique_ptr<Model> model = request.language ? language_model(compilation) : tensor_model(compilation);
  // The cache keeps whole packages, since calibration takes longer than the tools. A language model is too large for
  // that, and caches each step's results instead.
  if (!cache || request.language) return finish(run_pipeline(compilation, *model));

  const std::string key =
      formatted("package\n{}\n{} {}\n{}", toolchains, model->hash(), file.path.filename().string(), cache_key(options));
  if (const auto cached = options.dump_graphs.empty() ? find_cached(*cache, key) : std::nullopt) return *cached;
  CompiledPackage compiled = finish(run_pipeline(compilation, *model));
  store_cached(*cache, key, compiled.files);
  return compiled;
}

}  // namespace hexane
