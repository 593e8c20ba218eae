// Whole compiles, kept in the cache. Calibration takes longer than QNN does, so caching only its part would save
// little.
#pragma once

#include "app/files/input_list.h"
#include "compiler/pipeline/options.h"
#include "runtime/base/cache.h"

namespace hexane {

// Everything that the package depends on: the tools, the model, the samples, the chips and the options.
std::string compile_key(const CompileOptions& options, const Request& request, uint64_t model_hash,
                        const std::vector<SampleFiles>& samples);

// Writes the package that is kept under the key, if there is one.
bool write_kept_package(const Cache& cache, const std::string& key, const Path& output);

void keep_package(const Cache& cache, const std::string& key, const PackageFiles& files);

}  // namespace hexane
