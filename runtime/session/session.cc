#include "runtime/session/session.h"

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/base/log.h"
#include "runtime/engines/cpu/engine.h"
#include "runtime/engines/hvx/engine.h"
#include "runtime/engines/qnn/engine.h"
#include "runtime/package/plans.h"
#include "runtime/session/fit.h"

namespace hexane {
namespace {

std::unique_ptr<Engine> make_engine(index::Program kind, const Package& package, const index::TargetT& target,
                                    const Device& device) {
  switch (kind) {
    case index::Program::HvxProgram:
      return hvx::make_engine(package, device);
    case index::Program::CpuProgram:
      return cpu::make_engine(package, device);
    case index::Program::QnnProgram:
      return qnn::make_engine(package, target, device);
    default:
      fail("the package uses an engine that this Hexane does not have; upgrade Hexane");
  }
}

void check(const Tensor& tensor, const TensorSpec& spec) {
  if (tensor.type() != spec.type || tensor.shape() != spec.shape) {
    fail("'{}' must be {} {}, not {} {}", spec.name, info(spec.type).name, to_string(spec.shape),
         info(tensor.type()).name, to_string(tensor.shape()));
  }
}

const Tensor& find(const auto& values, const TensorSpec& spec) {
  const auto found = values.find(spec.name);
  if (found == values.end()) fail("nothing in the package computes '{}'; compile it again", spec.name);
  check(*found->second, spec);
  return *found->second;
}

std::vector<const Tensor*> inputs_of(const index::PartitionT& partition, const auto& values) {
  std::vector<const Tensor*> inputs;
  inputs.reserve(partition.inputs.size());
  for (const uint32_t id : partition.inputs) inputs.push_back(&find(values, spec_of(*partition.values[id])));
  return inputs;
}

Tensor output_of(const index::PlanT& plan, size_t output, const TensorSpec& spec, const auto& values) {
  if (std::ranges::count(plan.output_parts, output, &index::OutputPartT::output) == 0) return find(values, spec);
  Tensor joined(spec.type, spec.shape);
  for (const auto& part : plan.output_parts) {
    if (part->output == output) join_part(*part, find(values, spec_of(*part->value)), joined);
  }
  return joined;
}

// The best target that fits the chip and has what it needs besides.
const index::TargetT& choose_target(const Package& package, const Device& device) {
  const Fit fit = usable_fit(package.index(), device.soc, [&](const index::TargetT& target) {
    if (target.engine == "qnn") qnn::check_available(package, target, device);
  });
  if (!fit.passed_over.empty()) log::note("passing over the qnn target: {}", fit.passed_over);
  if (!fit.remark.empty()) log::note("{}", fit.remark);
  return *fit.target;
}

}  // namespace

Session::Session(Package package, const DeviceOptions& options)
    : package_(std::move(package)), device_(choose_device(options, package_.index())) {
  load_target();
}

Session::Session(Package package, Device device) : package_(std::move(package)), device_(std::move(device)) {
  load_target();
}

Session::Session(Package package, Device device, size_t target)
    : package_(std::move(package)), device_(std::move(device)), target_(package_.index().targets.at(target).get()) {
  load_target();
}

Session::Session(Package package, Device device, size_t target, std::unique_ptr<Engine> engine)
    : package_(std::move(package)), device_(std::move(device)), target_(package_.index().targets.at(target).get()) {
  Engine& only = *(engines_[index::Program::NONE] = std::move(engine));
  for (const auto& plan : target_->plans) {
    for (const auto& partition : plan->partitions) executables_[partition.get()] = only.load(*partition);
  }
}

std::vector<Session::Loaded> Session::partitions() const {
  std::vector<Loaded> all;
  for (const auto& plan : target_->plans) {
    for (const auto& partition : plan->partitions)
      all.emplace_back(partition.get(), executables_.at(partition.get()).get());
  }
  return all;
}

void Session::load_target() {
  if (target_ == nullptr) target_ = within(package_.name(), [&] { return &choose_target(package_, device_); });
  for (const auto& plan : target_->plans) {
    for (const auto& partition : plan->partitions) {
      std::unique_ptr<Engine>& engine = engines_[partition->program.type];
      if (!engine) engine = make_engine(partition->program.type, package_, *target_, device_);
      executables_[partition.get()] = engine->load(*partition);
    }
  }
}

NamedTensors Session::bind(size_t method, std::span<const Tensor> inputs) const {
  if (package_.index().language_model)
    fail(Code::kUsage, "the package is a language model; generate text with it, as `hexane chat` does");
  const index::MethodT& signature = *package_.index().methods.at(method);
  if (inputs.size() != signature.inputs.size()) {
    fail("method '{}' takes {} inputs, not {}", signature.name, signature.inputs.size(), inputs.size());
  }
  NamedTensors values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec spec = spec_of(*signature.inputs[i]);
    check(inputs[i], spec);
    values[spec.name] = {std::shared_ptr<void>(), &inputs[i]};  // borrowed
  }
  return values;
}

void Session::run_partition(const index::PartitionT& partition, NamedTensors& values, Profile* profile) {
  std::vector<Tensor> outputs = executables_.at(&partition)->run(inputs_of(partition, values), profile);
  for (size_t i = 0; i < partition.outputs.size(); ++i) {
    const index::ValueT& value = *partition.values[partition.outputs[i]];
    if (outputs.at(i).shape() != value.shape) {
      fail("'{}' came out as {}, but the model declares {}; its shape depends on data, so pad it to a static one",
           value.name, to_string(outputs[i].shape()), to_string(value.shape));
    }
    values[value.name] = std::make_shared<Tensor>(std::move(outputs[i]));
  }
}

std::vector<Tensor> Session::run(size_t method, std::span<const Tensor> inputs, Profile* profile,
                                 std::vector<Warning>* warnings) {
  const std::lock_guard lock(mutex_);
  NamedTensors values = bind(method, inputs);
  for (const auto& partition : target_->plans[method]->partitions) run_partition(*partition, values, profile);
  std::vector<Tensor> outputs;
  for (const auto& port : package_.index().methods[method]->outputs)
    outputs.push_back(output_of(*target_->plans[method], outputs.size(), spec_of(*port), values));
  if (warnings != nullptr)
    *warnings = warnings_of(*package_.index().methods[method], *target_, *target_->plans[method], values);
  return outputs;
}

Tensor Session::tap(size_t method, std::span<const Tensor> inputs, std::string_view name) {
  const std::lock_guard lock(mutex_);
  NamedTensors values = bind(method, inputs);
  for (const auto& partition : target_->plans[method]->partitions) {
    for (size_t i = 0; i < partition->nodes.size(); ++i) {
      const index::NodeT& node = *partition->nodes[i];
      if (node.name == name || partition->values[node.outputs.at(0)]->name == name) {
        return with_gains(executables_.at(partition.get())->tap(inputs_of(*partition, values), i),
                          *partition->values[node.outputs.at(0)]);
      }
    }
    if (&partition != &target_->plans[method]->partitions.back()) run_partition(*partition, values, nullptr);
  }
  fail(Code::kUsage, "the package has no node or value '{}'; `hexane inspect --nodes` lists them", name);
}

void Session::trace(size_t method, std::span<const Tensor> inputs, const Visitor& visit) {
  const std::lock_guard lock(mutex_);
  NamedTensors values = bind(method, inputs);
  for (const auto& partition : target_->plans[method]->partitions) {
    NamedTensors outputs;
    executables_.at(partition.get())->trace(inputs_of(*partition, values), [&](uint32_t id, Tensor tensor) {
      if (std::ranges::count(partition->outputs, id) > 0)
        outputs[partition->values[id]->name] = std::make_shared<Tensor>(tensor);
      visit(*partition, id, std::move(tensor));
    });
    values.merge(outputs);
  }
}

size_t Session::most_tokens() const {
  int64_t most = 0;
  for (const auto& method : package_.index().methods) most = std::max(most, method->inputs.at(0)->shape.at(1));
  return most;
}

size_t Session::method_for(size_t tokens) const {
  const List<index::MethodT>& methods = package_.index().methods;
  // Too small a method has the most to spare, once that wraps.
  const auto spare = [&](const auto& method) {
    return static_cast<size_t>(method->inputs.at(0)->shape.at(1)) - tokens;
  };
  return std::ranges::min_element(methods, {}, spare) - methods.begin();
}

void Session::step(const Executable::Step& step, std::vector<float>& logits) {
  const std::lock_guard lock(mutex_);
  executables_.at(target_->plans[method_for(step.tokens.size())]->partitions.at(0).get())->step(step, logits);
}

std::string placement_of(const Session& session, size_t method) {
  const Device& device = session.device();
  const index::TargetT& target = session.target();
  const std::string machine = device.address.empty() ? "this machine" : device.address;
  if (target.engine == "cpu") return formatted("ran on {}'s CPU: cpu engine, 0% of the work on the NPU", machine);

  const std::string chip = chip_name(device.soc.name, device.soc.required_arch());
  const std::string place = !device.address.empty()               ? formatted("{}, {}", device.address, chip)
                            : device.kind == Device::Kind::kLocal ? chip
                            : device.kind == Device::Kind::kSim
                                ? formatted("sim, {} emulated {}", target.engine == "qnn" ? "Qualcomm's" : "an", chip)
                                : formatted("host, this machine's CPU standing in for {}", chip);
  // Rounded down, so that 100% means all.
  const double percent = std::floor(npu_share(*target.plans[method]) * 1000) / 10;
  return formatted("ran on {}: {} engine, {:g}% of the work on the {}NPU", place, target.engine, percent,
                   device.kind == Device::Kind::kHost ? "stand-in for the " : "");
}

}  // namespace hexane
