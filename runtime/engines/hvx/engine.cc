#include "runtime/engines/hvx/engine.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/engines/hvx/costs.h"
#include "runtime/engines/hvx/splicer.h"
#include "runtime/engines/hvx/stepper.h"
#include "runtime/engines/hvx/stored.h"

namespace hexane::hvx {
namespace {

// A package's blobs, each read once however many programs use it. Constants go straight to the processor's memory.
class Blobs {
 public:
  Blobs(const Package& package, Processor& processor) : package_(package), processor_(processor) {}

  std::span<const wire::Command> commands(uint32_t blob) {
    if (!commands_.contains(blob)) commands_[blob] = package_.read_blob(blob);
    const Bytes bytes = commands_[blob];
    return {reinterpret_cast<const wire::Command*>(bytes.data()), bytes.size() / sizeof(wire::Command)};
  }

  Bytes constants(uint32_t blob) {
    if (constants_.contains(blob)) return constants_[blob];
    require(package_.blob_size(blob) <= wire::kMaxBufferBytes);
    const std::span<uint8_t> memory = processor_.allocate(package_.blob_size(blob));
    package_.read_blob(blob, memory);
    return constants_[blob] = memory;
  }

 private:
  const Package& package_;
  Processor& processor_;
  std::map<uint32_t, std::vector<uint8_t>> commands_;
  std::map<uint32_t, Bytes> constants_;
};

Program read_program(Blobs& blobs, const index::HvxProgramT& stored) {
  Program program{.commands = blobs.commands(stored.commands),
                  .input_bytes = stored.input_bytes,
                  .output_bytes = stored.output_bytes,
                  .vtcm_bytes = stored.vtcm_bytes,
                  .spill_bytes = stored.spill_bytes,
                  .state_bytes = stored.state_bytes};
  for (const uint32_t blob : stored.constants) program.constants.push_back(blobs.constants(blob));
  require(program.constants.size() <= wire::kBufferCount - wire::kFirstConstants &&
          std::max({stored.input_bytes, stored.output_bytes, stored.vtcm_bytes, stored.spill_bytes}) <=
              wire::kMaxBufferBytes);
  require(stored.state_bytes.size() <= wire::kFirstConstants - wire::kFirstState &&
          std::ranges::all_of(stored.state_bytes, [](uint32_t bytes) { return bytes <= wire::kMaxBufferBytes; }));
  return program;
}

class HvxExecutable : public Executable {
 public:
  HvxExecutable(Blobs& blobs, const index::PartitionT& partition, Processor& processor)
      : partition_(partition), program_(read_program(blobs, *partition.program.AsHvxProgram())), processor_(processor) {
    require(std::ranges::is_sorted(partition.nodes, {}, &index::NodeT::commands_end) &&
            (partition.nodes.empty() || partition.nodes.back()->commands_end == program_.commands.size()));
    processor_.prepare(program_);
  }

  std::vector<Tensor> run(Inputs inputs, Profile* profile) override {
    const Processor::Buffers buffers = prepare(program_, inputs);
    const Measurement measurement = processor_.run(program_, profile != nullptr);
    if (profile != nullptr) record(partition_, program_, measurement, *profile);
    std::vector<Tensor> outputs;
    outputs.reserve(partition_.outputs.size());
    for (const uint32_t id : partition_.outputs) outputs.push_back(stored(id).read(buffers));
    return outputs;
  }

  Tensor tap(Inputs inputs, size_t node_index) override {
    const index::NodeT& node = *partition_.nodes[node_index];
    // The host writes an input straight into the forms that its reshapes need.
    uint32_t id = node.outputs.at(0);
    for (const auto& earlier : partition_.nodes | std::views::reverse) {
      if (!partition_.values[id]->arrangement && earlier->type == "Reshape" && earlier->outputs.at(0) == id)
        id = earlier->inputs.at(0);
    }
    if (!partition_.values[id]->arrangement)
      fail("node '{}' is fused with its neighbours, so its output is never stored", node.name);
    std::optional<Tensor> result;
    const Probe probe{id, node.commands_end};
    run_probed(inputs, {&probe, 1}, [&](uint32_t, Tensor tensor) { result = std::move(tensor); });
    return result->reshaped(partition_.values[node.outputs[0]]->shape);
  }

  // In as few runs as the output buffer allows.
  void trace(Inputs inputs, const Visitor& visit) override {
    constexpr uint64_t kBytesInOneRun = 256 << 20;
    std::vector<Probe> probes;
    uint64_t bytes = 0;
    const auto add = [&](uint32_t id, uint32_t commands_end) {
      if (!partition_.values[id]->arrangement) return;
      bytes += stored(id).bytes();
      if (bytes > kBytesInOneRun && !probes.empty()) {
        run_probed(inputs, std::exchange(probes, {}), visit);
        bytes = stored(id).bytes();
      }
      probes.push_back({id, commands_end});
    };
    for (const uint32_t id : partition_.inputs) add(id, 0);
    for (const auto& node : partition_.nodes) {
      for (const uint32_t id : node->outputs) add(id, node->commands_end);
    }
    run_probed(inputs, probes, visit);
  }

  void step(const Step& step, std::vector<float>& logits) override { stepper_.run(step, processor_, logits); }

 private:
  // A value, and how many commands run before it is read.
  struct Probe {
    uint32_t value;
    uint32_t commands_end;
  };

  Stored stored(uint32_t id) const { return Stored(*partition_.values[id]); }

  // An input that has no arrangement is not read.
  Processor::Buffers prepare(const Program& program, Inputs inputs) {
    const Processor::Buffers buffers = processor_.prepare(program);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (partition_.values[partition_.inputs[i]]->arrangement) stored(partition_.inputs[i]).write(*inputs[i], buffers);
    }
    return buffers;
  }

  // Runs as far as the last probe, copying each value to the end of the output buffer before its memory is reused.
  void run_probed(Inputs inputs, std::span<const Probe> probes, const Visitor& visit) {
    Program program = program_;
    Splicer splicer{program_.commands};
    std::vector<Stored> copies;
    for (const Probe& probe : probes) {
      splicer.run_to(probe.commands_end);
      const Stored value = stored(probe.value);
      const wire::Address end{wire::kOutput, program.output_bytes};
      splicer.copy(value.address(), end, value.bytes());
      copies.push_back(value.moved_to(end));
      program.output_bytes += wire::ceil_div(value.bytes(), wire::kVectorBytes) * wire::kVectorBytes;
      require(program.output_bytes <= wire::kMaxBufferBytes);
    }
    program.commands = splicer.commands;
    const Processor::Buffers buffers = prepare(program, inputs);
    processor_.run(program, false);
    for (size_t i = 0; i < probes.size(); ++i) visit(probes[i].value, copies[i].read(buffers));
  }

  const index::PartitionT& partition_;
  const Program program_;
  Processor& processor_;
  Stepper stepper_{partition_, program_};
};

class HvxEngine : public Engine {
 public:
  HvxEngine(const Package& package, const Device& device)
      : processor_(device.kind == Device::Kind::kHost ? make_host_processor(device.threads)
                                                      : make_dsp_processor(device)),
        blobs_(package, *processor_) {}

  std::unique_ptr<Executable> load(const index::PartitionT& partition) override {
    return std::make_unique<HvxExecutable>(blobs_, partition, *processor_);
  }

 private:
  std::unique_ptr<Processor> processor_;
  Blobs blobs_;
};

}  // namespace

std::unique_ptr<Engine> make_engine(const Package& package, const Device& device) {
  return std::make_unique<HvxEngine>(package, device);
}

}  // namespace hexane::hvx
