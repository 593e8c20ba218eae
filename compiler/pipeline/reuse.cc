#include "compiler/pipeline/reuse.h"

#include "compiler/engines/qnn/plugin/backend.h"
#include "runtime/base/text.h"

namespace hexane {

std::string compile_key(const CompileOptions& options, const Request& request, uint64_t model_hash,
                        const std::vector<SampleFiles>& samples) {
  std::vector<std::string> lines{
      "package",
      qnn::toolchain_identity(),
      formatted("{} {}", model_hash, options.model.filename().string()),
      formatted("{} {} {} {}", join(request.engines, ",", &EngineCompiler::name), request.goal.recipe.name,
                options.no_fallback, lowercase(options.weight_sharing)),
      formatted("{} {} {}", request.goal.target_sqnr, request.goal.is_default, join(request.overrides(), "\n")),
      join(options.shapes, "\n"),
      formatted("{} / {} / {}", join(options.mean), join(request.std), lowercase(options.fit)),
      formatted("{}", hash(bytes_of(join(request.labels, "\n"))))};
  for (const Soc& soc : request.socs) {
    lines.push_back(formatted("{} {} {} {} {}", soc.name, soc.arch.value_or(0), soc.vtcm_mb(),
                              soc.soc_model.value_or(0), soc.fp16 == true));
  }
  for (const SampleFiles& sample : samples) {
    lines.push_back(join(sample.files, " ", [](const SampleFiles::File& file) {
      return formatted("{}:={}{}", file.input, hash(MappedFile(file.path).bytes()), file.path.extension().string());
    }));
  }
  return join(lines, "\n");
}

bool write_kept_package(const Cache& cache, const std::string& key, const Path& output) {
  const std::optional<std::vector<MappedFile>> kept = cache.get(key);
  if (!kept) return false;
  PackageFiles files;
  for (const MappedFile& file : *kept) (files.pieces.empty() ? files.pieces : files.companions).push_back(file.bytes());
  files.write(output);
  return true;
}

void keep_package(const Cache& cache, const std::string& key, const PackageFiles& files) {
  std::vector<uint8_t> package;
  for (const Bytes piece : files.pieces) package.insert(package.end(), piece.begin(), piece.end());
  std::vector<Bytes> values{package};
  values.insert(values.end(), files.companions.begin(), files.companions.end());
  cache.put(key, values);
}

}  // namespace hexane
