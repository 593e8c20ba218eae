#include "runtime/session/session.h"

#include <cmath>
#include <list>

#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/package/plans.h"
#include "runtime/session/fit.h"

namespace hexane {
namespace {

void check(const TensorView& tensor, const TensorSpec& spec) {
  if (tensor.type != spec.type || tensor.shape != spec.shape) {
    fail("'{}' must be {} {}, not {} {}", spec.name, info(spec.type).name, to_string(spec.shape),
         info(tensor.type).name, to_string(tensor.shape));
  }
}

void check_buffers(const char* kind, const auto& buffers, const List<index::PortT>& ports) {
  if (buffers.size() != ports.size())
    fail(Code::kUsage, "the method has {} {}s, but {} were given", ports.size(), kind, buffers.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    if (const TensorSpec spec = spec_of(*ports[i]); buffers[i].size() != spec.bytes())
      fail(Code::kUsage, "{} {} takes {} bytes, but its buffer has {}", kind, to_string(spec), spec.bytes(),
           buffers[i].size());
  }
}

// The values of one run, by name. They lie in the caller's buffers where engines can use those, and else in copies.
class RunValues {
 public:
  RunValues(const index::MethodT& method, const index::PlanT& plan, const Bindings& bindings)
      : method_(method), plan_(plan), outputs_(bindings.outputs) {
    check_buffers("input", bindings.inputs, method.inputs);
    check_buffers("output", bindings.outputs, method.outputs);
    for (size_t i = 0; const TensorSpec& spec : specs_of(method.inputs)) {
      Bytes bytes = bindings.inputs[i++];
      if (!is_aligned(bytes, spec) || overlaps(bytes) > 0)
        bytes = own_.emplace_back(spec.type, spec.shape, bytes).bytes();
      named.insert_or_assign(spec.name, TensorView(spec.type, spec.shape, bytes));
    }
  }

  void run(const index::PartitionT& partition, Executable& executable, const RunOptions& options) {
    const auto spec = [&](uint32_t id) { return spec_of(*partition.values[id]); };
    const std::vector inputs = map_to_vector(partition.inputs, [&](uint32_t id) { return find(spec(id)).bytes; });
    executable.run({inputs, map_to_vector(partition.outputs, [&](uint32_t id) { return add(spec(id)); })}, options);
  }

  // Fills the caller's outputs that no engine wrote in place.
  void finish() const {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const TensorSpec spec = spec_of(*method_.outputs[i]);
      std::optional<Tensor> joined;
      for (const auto& part : plan_.output_parts) {
        if (part->output == i)
          join_part(*part, find(spec_of(*part->value)).copy(),
                    joined ? *joined : joined.emplace(spec.type, spec.shape));
      }
      const Bytes bytes = joined ? joined->bytes() : find(spec).bytes;
      if (bytes.data() != outputs_[i].data()) std::ranges::copy(bytes, outputs_[i].begin());
    }
  }

  NamedTensors named;

 private:
  static bool is_aligned(Bytes buffer, const TensorSpec& spec) {
    return reinterpret_cast<uintptr_t>(buffer.data()) % info(spec.type).size == 0;
  }

  // How many of the outputs share bytes with the buffer.
  size_t overlaps(Bytes buffer) const {
    return std::ranges::count_if(outputs_, [&](Bytes output) {
      return std::less()(buffer.data(), output.data() + output.size()) &&
             std::less()(output.data(), buffer.data() + buffer.size());
    });
  }

  const TensorView& find(const TensorSpec& spec) const {
    const auto found = named.find(spec.name);
    if (found == named.end()) fail("nothing in the package computes '{}'; compile it again", spec.name);
    check(found->second, spec);
    return found->second;
  }

  // Returns where the value is to be written. A part may have its output's name, but is never written in place, since
  // joining applies its gains and the warnings need it without them.
  std::span<uint8_t> add(const TensorSpec& spec) {
    const size_t port = std::ranges::find(method_.outputs, spec.name, &index::PortT::name) - method_.outputs.begin();
    const bool in_place = port < outputs_.size() && !named.contains(spec.name) &&
                          outputs_[port].size() == spec.bytes() && is_aligned(outputs_[port], spec) &&
                          overlaps(outputs_[port]) == 1 &&
                          std::ranges::count(plan_.output_parts, port, &index::OutputPartT::output) == 0;
    const std::span bytes = in_place ? outputs_[port] : own_.emplace_back(spec.type, spec.shape).values<uint8_t>();
    named.insert_or_assign(spec.name, TensorView(spec.type, spec.shape, bytes));
    return bytes;
  }

  const index::MethodT& method_;
  const index::PlanT& plan_;
  std::span<const std::span<uint8_t>> outputs_;
  std::list<Tensor> own_;
};

// The best target that fits the chip, and whose engine is available.
const index::TargetT* choose_target(const Package& package, const Device& device) {
  const Fit fit = usable_fit(package.index(), device.soc, [&](const index::TargetT& target) {
    engine_of(target).check_available(package, target, device);
  });
  if (!fit.passed_over.empty()) log::note("passing over {}", fit.passed_over);
  if (!fit.remark.empty()) log::note("{}", fit.remark);
  return fit.target;
}

}  // namespace

Session::Session(Package package, const DeviceOptions& options)
    : package_(std::move(package)), device_(choose_device(options, package_.index())) {
  load({});
}

Session::Session(Package package, Device device, std::optional<size_t> target, std::unique_ptr<EngineInstance> instance)
    : package_(std::move(package)), device_(std::move(device)), only_instance_(std::move(instance)) {
  load(target);
}

void Session::load(std::optional<size_t> target) {
  target_ = target ? package_.index().targets.at(*target).get()
                   : within(package_.name(), [&] { return choose_target(package_, device_); });
  for (const auto& plan : target_->plans) {
    for (const auto& partition : plan->partitions) {
      const Engine& engine = engine_of(*partition);
      std::unique_ptr<EngineInstance>& instance = only_instance_ ? only_instance_ : instances_[&engine];
      if (!instance) instance = engine.open(package_, *target_, device_);
      partitions_.emplace_back(partition.get(), instance->load(*partition));
    }
  }
}

void Session::require_kind(bool has_tokens) const {
  if (has_tokens == !!package_.index().language_model) return;
  if (has_tokens) fail(Code::kUsage, "the package is no language model, so it takes no tokens");
  fail(Code::kUsage, "the package is a language model; generate text with it, as `hexane chat` does");
}

void Session::run(size_t method, const Bindings& bindings, const RunOptions& options, std::vector<Warning>* warnings) {
  require_kind(options.tokens > 0);
  if (options.profile != nullptr && options.observer != nullptr)
    fail(Code::kUsage, "a run cannot be both profiled and observed");
  const index::MethodT& signature = *package_.index().methods.at(method);
  const index::PlanT& plan = *target_->plans[method];
  size_t first = 0;
  for (const auto& earlier : std::span(target_->plans).first(method)) first += earlier->partitions.size();
  const std::span loaded = std::span(partitions_).subspan(first, plan.partitions.size());
  const std::lock_guard lock(mutex_);
  // A language model's step is one partition, and allocates nothing.
  if (options.tokens > 0) return loaded[0].second->run(bindings, options);

  RunValues values(signature, plan, bindings);
  for (const auto& [partition, executable] : loaded) values.run(*partition, *executable, options);
  values.finish();
  if (warnings != nullptr) *warnings = warnings_of(signature, *target_, plan, values.named);
}

std::vector<Tensor> Session::run(size_t method, std::span<const Tensor> inputs, Profile* profile,
                                 std::vector<Warning>* warnings, const Observer* observer) {
  require_kind(false);
  const index::MethodT& signature = *package_.index().methods.at(method);
  if (inputs.size() != signature.inputs.size())
    fail("method '{}' takes {} inputs, not {}", signature.name, signature.inputs.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) check(inputs[i], spec_of(*signature.inputs[i]));
  std::vector<Tensor> outputs;
  for (const TensorSpec& spec : specs_of(signature.outputs)) outputs.emplace_back(spec.type, spec.shape);
  const std::vector input_buffers = map_to_vector(inputs, &Tensor::bytes);
  const std::vector output_buffers = map_to_vector(outputs, [](Tensor& output) { return output.values<uint8_t>(); });
  run(method, {input_buffers, output_buffers}, {.profile = profile, .observer = observer}, warnings);
  return outputs;
}

std::string placement_of(const Session& session, size_t method) {
  const Device& device = session.device();
  const index::TargetT& target = session.target();
  const std::string machine = device.address.empty() ? "this machine" : device.address;
  if (!session.engine().uses_npu)
    return formatted("ran on {}'s CPU: {} engine, 0% of the work on the NPU", machine, target.engine);

  const std::string chip = chip_name(device.soc.name, device.soc.required_arch());
  const std::string place = !device.address.empty()               ? formatted("{}, {}", device.address, chip)
                            : device.kind == Device::Kind::kLocal ? chip
                            : device.kind == Device::Kind::kSim
                                ? formatted("sim, {} {}", session.engine().emulator, chip)
                                : formatted("host, this machine's CPU standing in for {}", chip);
  // Rounded down, so that 100% means all.
  const double percent = std::floor(npu_share(*target.plans[method]) * 1000) / 10;
  return formatted("ran on {}: {} engine, {:g}% of the work on the {}NPU", place, target.engine, percent,
                   device.kind == Device::Kind::kHost ? "stand-in for the " : "");
}

}  // namespace hexane
