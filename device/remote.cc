#include "device/remote.h"

#include <chrono>

#include "device/link.h"
#include "device/payload.h"
#include "device/protocol.h"
#include "runtime/base/library.h"
#include "runtime/base/log.h"
#include "runtime/session/fit.h"
#include "runtime/soc/architecture.h"

namespace hexane::device {
namespace {

constexpr const char* kRunner = "hexane-run";

// The runner on another machine, which is this release's.
class Runner {
 public:
  explicit Runner(const std::string& address) : link_(address) {
    const Path own = runtime_files(link_.platform()).at(kRunner);
    if (start() && is_current(own)) return;
    process_.reset();
    push(own, kRunner);
    if (!start()) link_.explain("start the runner on", process_->finish());
  }

  const std::string& address() const { return link_.address(); }
  const std::string& platform() const { return link_.platform(); }

  Device device(const DeviceOptions& options) {
    refuse_soc(options);
    Device result = configure_device(Device::Kind::kLocal, chip(SocTable(options.soc_file), npu_of(options)), options);
    result.address = address();
    return result;
  }

  ChipReading reading(int npu) { return ask(Message(Tag::kRead).put(npu)).take<ChipReading>(); }
  Soc chip(const SocTable& table, int npu = 0) { return identify(reading(npu), table); }

  // Returns the package's name there.
  std::string install(const Package* package, const Path& path, const Soc& soc) {
    Payload payload = skel_files(0);
    payload[kRunner] = runtime_files(link_.platform()).at(kRunner);
    const std::string name = package != nullptr ? "packages/" + safe_file_name(path.filename().string()) : "";
    if (package != nullptr) {
      payload.merge(within(path.string(), [&] { return libraries_for(package->index(), soc); }));
      payload[name] = path;
    }
    const Manifest there = list(name);
    // A package that can use no libraries leaves them to any other command that is running there.
    const bool sweeps = package != nullptr && may_need_libraries(package->index());
    std::string stale;
    for (const auto& [file, value] : there) {
      const bool is_ours = file.starts_with(kPartialPrefix) || (sweeps && is_library_file(file));
      if (is_ours && !payload.contains(file)) stale += " " + shell_word("./" + file);
    }
    if (!stale.empty()) link_.run("rm -f" + stale, "remove old files from");
    for (const auto& [file, source] : payload) {
      if (!there.contains(file) || there.at(file) != hash_of_file(source)) push(source, file);
    }
    return name;
  }

  // Returns the result. The profile, if there is one, is told how long the journey took.
  Message ask(const Message& request, const std::function<void(uint32_t, Tensor)>& visit = {},
              Profile* profile = nullptr) {
    const auto start = std::chrono::steady_clock::now();
    const auto require = [&](bool moved) {
      if (!moved) link_.explain("go on with", process_->finish());
    };
    request.send([&](Bytes bytes) { require(process_->write(bytes)); });
    for (;;) {
      Message reply = Message::receive([&](std::span<uint8_t> bytes) { require(process_->read(bytes)); });
      if (reply.tag() == Tag::kCacheLost) throw CacheLost();
      if (reply.tag() == Tag::kDone) {
        const std::chrono::duration<double, std::milli> whole = std::chrono::steady_clock::now() - start;
        const auto work = reply.take<double>();
        if (profile != nullptr) profile->transport_milliseconds += whole.count() - work;
        return reply;
      }
      const auto number = reply.take<uint32_t>();
      if (reply.tag() == Tag::kLog) {
        log::write(static_cast<log::Level>(number), reply.take<std::string>());
      } else if (reply.tag() == Tag::kValue && visit) {
        visit(number, reply.take<Tensor>());
      } else {
        fail(static_cast<Code>(std::clamp(number, 1U, 4U)), "{}: {}", address(), reply.take<std::string>());
      }
    }
  }

 private:
  using Manifest = std::map<std::string, uint64_t>;

  bool start() {
    const std::optional<std::string> dma = environment("HEXANE_DMA");
    process_ = link_.start(formatted(
        R"(unset QNN_SDK_ROOT HEXANE_QNN_DIR; {}LD_LIBRARY_PATH="$PWD${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}" exec ./{} serve)",
        dma ? formatted("HEXANE_DMA={} ", shell_word(*dma)) : "", kRunner));
    constexpr size_t kLongestBanner = 1 << 20;
    std::string said;
    for (uint8_t byte = 0; said.size() < kLongestBanner && !said.ends_with(kGreeting) && process_->read({&byte, 1});)
      said += static_cast<char>(byte);
    return said.ends_with(kGreeting);
  }

  // Another release's may not even speak our protocol.
  bool is_current(const Path& own) try { return list("")[kRunner] == hash_of_file(own); } catch (const Error&) {
    return false;
  }

  Manifest list(const std::string& further) {
    Message reply = ask(Message(Tag::kList).put(further));
    const auto names = reply.take<std::vector<std::string>>();
    const auto hashes = reply.take<std::vector<uint64_t>>();
    Manifest files;
    for (size_t i = 0; i < names.size(); ++i) files[names[i]] = hashes.at(i);
    return files;
  }

  void push(const Path& file, const std::string& name) const {
    constexpr uint64_t kWorthSaying = 10 << 20;
    const uint64_t bytes = std::filesystem::file_size(file);
    log::write(bytes > kWorthSaying ? log::Level::kNote : log::Level::kDebug,
               formatted("copying {} ({}) to {}", name, format_bytes(bytes), address()));
    link_.push(file, name);
  }

  // Those of the best target for which they can be found. The runner then passes over the others, and says so.
  Payload libraries_for(const index::IndexT& index, const Soc& soc) const {
    Payload payload;
    usable_fit(index, soc, [&](const index::TargetT& target) {
      payload = library_files(link_.platform(), std::array{&target}, soc.required_arch(), {});
    });
    return payload;
  }

  const Link link_;
  std::unique_ptr<Process> process_;
};

class RemoteExecutable : public Executable {
 public:
  RemoteExecutable(Runner& runner, const index::PartitionT& partition, uint64_t number)
      : runner_(runner), partition_(partition), number_(number) {}

  void run(const Bindings& bindings, const RunOptions& options) override {
    const Observer* observer = options.observer;
    std::vector<uint32_t> wanted;
    for (uint32_t id = 0; observer != nullptr && id < partition_.values.size(); ++id) {
      if (observer->wants(partition_, id)) wanted.push_back(id);
    }
    Message request(Tag::kRun);
    request.put(number_);
    for (const Bytes input : bindings.inputs) request.put(input);
    for (const Bytes output : bindings.outputs) request.put(uint64_t{output.size()});
    request.put(options.position)
        .put(options.tokens)
        .put(options.logit_rows)
        .put(int{options.profile != nullptr})
        .put(wanted)
        .put(int{options.top_logits})
        .put(int{options.is_long})
        .put(options.slots);

    const auto show = [&](uint32_t id, Tensor tensor) {
      if (!std::ranges::binary_search(wanted, id)) fail("the device sent a value that was not asked for");
      observer->visit(partition_, id, std::move(tensor));
    };
    Message reply = runner_.ask(request, show, options.profile);
    for (const std::span<uint8_t> output : bindings.outputs) {
      const auto bytes = reply.take<std::vector<uint8_t>>();
      if (bytes.size() != output.size())
        fail("the device sent an output of {} bytes, not {}", bytes.size(), output.size());
      std::ranges::copy(bytes, output.begin());
    }
    if (options.profile != nullptr) add_profile(reply, partition_, *options.profile);
  }

 private:
  Runner& runner_;
  const index::PartitionT& partition_;
  uint64_t number_;
};

class RemoteInstance : public EngineInstance {
 public:
  explicit RemoteInstance(const std::string& address) : runner(address) {}

  std::unique_ptr<Executable> load(const index::PartitionT& partition) override {
    return std::make_unique<RemoteExecutable>(runner, partition, loaded_++);
  }

  Runner runner;

 private:
  uint64_t loaded_ = 0;
};

Findings examine_remote(const Path& path, const DeviceOptions& options) {
  Findings findings;
  attempt(findings, [&] {
    Runner runner(options.device);
    findings.push_back({Finding::Severity::kOk, formatted("the runner starts on {}", runner.address())});
    // Where the chip cannot be read, the runner's own checks say why.
    Device device{Device::Kind::kLocal, {}};
    Findings ignored;
    std::string name;
    if (attempt(ignored, [&] { device = runner.device(options); })) {
      runner.install(nullptr, {}, device.soc);
      if (!path.empty())
        attempt(findings, [&] {
          const Package package(path);
          name = runner.install(&package, path, device.soc);
        });
    }
    std::ranges::copy(runner.ask(Message(Tag::kDoctor).put(name).put(device)).take<Findings>(),
                      std::back_inserter(findings));
  });
  return findings;
}

// Chips of one architecture and VTCM size differ in FP16, which no driver reports.
Soc stand_in_for(const Soc& unlisted, const SocTable& table) {
  architecture_for(*unlisted.arch);  // which fails for a chip that is too old
  std::optional<Soc> alike;
  for (const Soc& row : table.rows()) {
    if (row.arch != unlisted.arch || row.known_vtcm_mb != unlisted.vtcm_mb()) continue;
    if (!alike || (alike->fp16 != false && row.fp16 == false)) alike = row;
  }
  if (!alike) {
    fail("the device is an unlisted v{} with {} MB of VTCM; add it with --soc-file, and name it with --soc",
         *unlisted.arch, unlisted.vtcm_mb());
  }
  log::note("the device is not listed, so {} stands in for it, with the same architecture and VTCM but without FP16",
            alike->name);
  alike->fp16.reset();
  return *alike;
}

}  // namespace

Session open_session(const Path& path, const DeviceOptions& options) {
  Package package(path);
  if (!Link::is_address(options.device)) return {std::move(package), options};
  auto remote = std::make_unique<RemoteInstance>(options.device);
  const Device device = remote->runner.device(options);
  const std::string name = remote->runner.install(&package, path, device.soc);
  const auto target =
      remote->runner.ask(Message(Tag::kOpen).put(name).put(device).put(package.identity())).take<uint64_t>();
  return {std::move(package), device, target, std::move(remote)};
}

Soc detect_soc(const std::string& name, const SocTable& table) {
  const bool is_remote = name.empty() ? choose_kind("") != Device::Kind::kLocal : Link::is_address(name);
  if (!is_remote && choose_kind(name) != Device::Kind::kLocal)
    fail(Code::kUsage, "--soc auto asks a real device, and {} is whichever chip it is told to be", name);
  const Soc found = is_remote ? Runner(name.empty() ? "adb" : name).chip(table) : identify(read_chip(), table);
  if (found.name.empty()) return stand_in_for(found, table);
  log::note("the device is {}", chip_name(found.name, *found.arch));
  return table.find(found.name);
}

Survey survey_device(const DeviceOptions& options) {
  if (!Link::is_address(options.device)) {
    const Device device = device_here({}, options);
    return {device, device.kind == Device::Kind::kLocal ? std::optional(read_chip(device.npu)) : std::nullopt};
  }
  Runner runner(options.device);
  const Device device = runner.device(options);
  return {device, runner.reading(device.npu), runner.platform()};
}

Measurements measure_device(const Device& device) {
  if (device.address.empty()) return measure_dsp(device);
  Runner runner(device.address);
  runner.install(nullptr, {}, device.soc);
  return runner.ask(Message(Tag::kMeasure).put(device)).take<Measurements>();
}

Findings examine_device(const Path& path, const DeviceOptions& options) {
  return Link::is_address(options.device) ? examine_remote(path, options) : examine_here(path, options);
}

}  // namespace hexane::device
