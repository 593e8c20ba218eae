#include "runtime/engines/qnn/loader.h"

#include "runtime/base/cache.h"
#include "runtime/base/log.h"
#include "runtime/engines/qnn/profile.h"
#include "runtime/engines/qnn/qairt.h"

namespace hexane::qnn {

Loader::Loader(const Package& package, const index::TargetT& target, const Device& device)
    : package_(package), target_(target), device_(device) {
  if (device.profile) profile_folder_.emplace();
}

// The plugin shares weights and spill-fill buffers only among binaries that are files.
std::unique_ptr<ort::Session> Loader::load(const index::QnnProgramT& program) const {
  const std::vector<uint8_t> wrapper = package_.read_blob(program.wrapper);
  if (program.contexts.empty()) return std::make_unique<ort::Session>(wrapper);  // QNN refused every node
  const Cache cache(device_.cache_folder);
  std::unique_ptr<ort::Session> session;
  while (!session) {
    const std::vector files =
        map_to_vector(program.contexts, [&](uint32_t blob) { return cache.file_with(package_.read_blob(blob)); });
    try {
      explained("load the context binary",
                [&] { session = std::make_unique<ort::Session>(wrapper, options(files.front().parent_path())); });
    } catch (const QnnError&) {
      // Unless another process trimmed a file away in the meantime, trying again would not help.
      if (std::ranges::all_of(files, [](const Path& file) { return std::filesystem::exists(file); })) throw;
    }
  }
  cache.trim();
  return session;
}

ort::Options Loader::options(const Path& folder) const {
  ort::Settings provider{{"htp_performance_mode", device_.performance_mode},
                         {"qnn_context_priority", device_.priority}};
  if (device_.kind == Device::Kind::kSim) provider["soc_model"] = std::to_string(device_.soc.required_soc_model());
  if (profile_folder_)
    provider.insert({{"profiling_level", "detailed"}, {"profiling_file_path", text_of(profile_file())}});
  if (shared_memory_) provider["enable_htp_shared_memory_allocator"] = "1";
  ort::Options options = session_options(provider, {{"ep.share_ep_contexts", target_.shares_weights ? "1" : "0"},
                                                    {"ep.context_file_path", text_of(folder / "wrapper.onnx")}});
  if (shared_memory_) options.plugin->allocator = "QnnHtpShared";
  return options;
}

void Loader::run_with_recovery(const std::function<void()>& body, const std::function<void()>& unload) {
  const auto run = [&] {
    std::exception_ptr own;  // Hexane's own errors need no explaining
    explained("run the model", [&] {
      try {
        body();
      } catch (const Error&) {
        own = std::current_exception();
      }
    });
    if (own) std::rethrow_exception(own);
  };
  const auto attempt = [&] { surviving_restart(run, unload); };
  try {
    return attempt();
  } catch (const QnnError& error) {
    if (!shared_memory_ || error.dsp_restarted()) throw;
    log::debug("with shared memory: {}", error.what());
  }
  shared_memory_ = false;
  unload();
  attempt();
  log::note("QNN could not use shared memory, so inputs and outputs are copied");
}

void Loader::add_cycles(Profile& profile, size_t nodes) {
  if (!profile_folder_ || !std::filesystem::exists(profile_file())) return;
  const MappedFile csv(profile_file());
  const std::string_view fresh = csv.text().substr(std::min(profile_read_, csv.text().size()));
  Profile::add(profile.cycles, read_profile(fresh, std::span(profile.nodes).last(nodes)));
  profile_read_ = csv.text().size();
}

std::vector<uint8_t> qdq_graph(const Package& package, uint64_t hash) {
  const std::string host = option_text("device", "host");
  if (hash == 0) fail("its context binary was made elsewhere, so there is no graph for {} to run; use sim", host);
  return within(host + " runs the QDQ graphs that were written beside the package; copy those too, or use sim",
                [&] { return package.read_companion(hash); });
}

}  // namespace hexane::qnn
