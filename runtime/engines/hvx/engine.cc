#include "runtime/engines/hvx/engine.h"

#include <algorithm>
#include <numeric>

#include "runtime/base/error.h"
#include "runtime/base/quantisation.h"
#include "runtime/engines/hvx/processor.h"

namespace hexane::hvx {
namespace {

void require(bool condition) {
  if (!condition) fail("the package's hvx program is inconsistent; compile it again");
}

// An activation, as the program keeps it.
struct Stored {
  explicit Stored(const index::ValueT& value) : shape(value.shape), zero_point(value.zero_point) {
    require(value.placement != nullptr && value.scales.size() == 1 && value.bits == 8 &&
            zero_point == uint8_t(zero_point) && static_cast<DataType>(value.type) == DataType::kFloat32);
    const index::Placement& at = *value.placement;
    address = {at.buffer(), at.offset()};
    layout = {at.outer(), at.channels(), at.inner()};
    scale = value.scales[0];
    require(wire::product(layout.outer, layout.channels, layout.inner) == static_cast<uint64_t>(element_count(shape)));
  }

  uint8_t* find(Processor::Buffers buffers) const {
    const std::span<uint8_t> buffer = address.buffer == wire::kInput ? buffers.input : buffers.output;
    require((address.buffer == wire::kInput || address.buffer == wire::kOutput) &&
            address.offset + layout.bytes() <= buffer.size());
    return buffer.data() + address.offset;
  }

  void write(const Tensor& tensor, Processor::Buffers buffers) const {
    uint8_t* planes = find(buffers);
    wire::Cursor cursor(layout, layout.vectors());
    for (const float value : tensor.values<float>())
      planes[cursor.next()] = quantise_to<uint8_t>(value, scale, zero_point);
  }

  Tensor read(Processor::Buffers buffers) const {
    const uint8_t* planes = find(buffers);
    wire::Cursor cursor(layout, layout.vectors());
    Tensor tensor(DataType::kFloat32, shape);
    for (float& value : tensor.values<float>()) value = static_cast<float>(planes[cursor.next()] - zero_point) * scale;
    return tensor;
  }

  Shape shape;
  wire::Address address;
  wire::Layout layout;
  float scale;
  int zero_point;
};

Program read_program(const Package& package, const index::HvxProgramT& stored) {
  const Bytes commands = package.blob(stored.commands);
  Program program{
      .commands = {reinterpret_cast<const wire::Command*>(commands.data()), commands.size() / sizeof(wire::Command)},
      .input_bytes = stored.input_bytes,
      .output_bytes = stored.output_bytes,
      .vtcm_bytes = stored.vtcm_bytes,
      .spill_bytes = stored.spill_bytes};
  for (const uint32_t blob : stored.constants) {
    require(program.constants.emplace_back(package.blob(blob)).size() <= wire::kMaxBufferBytes);
  }
  require(program.constants.size() <= wire::kBufferCount - wire::kFirstConstants &&
          std::max({stored.input_bytes, stored.output_bytes, stored.vtcm_bytes, stored.spill_bytes}) <=
              wire::kMaxBufferBytes);
  return program;
}

class HvxExecutable : public Executable {
 public:
  HvxExecutable(const Package& package, const index::PartitionT& partition, Processor& processor)
      : partition_(partition),
        program_(read_program(package, *partition.program.AsHvxProgram())),
        processor_(processor) {
    require(std::ranges::is_sorted(partition.nodes, {}, &index::NodeT::commands_end) &&
            (partition.nodes.empty() || partition.nodes.back()->commands_end == program_.commands.size()));
    processor_.prepare(program_);
  }

  std::vector<Tensor> run(Inputs inputs, Profile* profile) override {
    const Processor::Buffers buffers = prepare(program_, inputs);
    const Measurement measurement = processor_.run(program_, profile != nullptr);
    if (profile != nullptr) record(measurement, *profile);
    std::vector<Tensor> outputs;
    outputs.reserve(partition_.outputs.size());
    for (const uint32_t id : partition_.outputs) outputs.push_back(stored(id).read(buffers));
    return outputs;
  }

  // Runs up to the node, then copies its value to the end of the output buffer.
  Tensor tap(Inputs inputs, size_t node_index) override {
    const index::NodeT& node = *partition_.nodes[node_index];
    Stored value = stored(node.outputs.at(0));
    require(program_.output_bytes + value.layout.bytes() <= wire::kMaxBufferBytes);
    const wire::Add copy{.terms = {{.start = value.address, .zero_point = 0, .weight = 2},
                                   {.start = value.address, .zero_point = 0, .weight = 0}},
                         .output = {wire::kOutput, program_.output_bytes},
                         .vectors = value.layout.planes() * value.layout.vectors(),
                         .shift = 0,
                         .range = {.zero_point = 0, .min = 0, .max = 255}};
    std::vector commands(program_.commands.begin(), program_.commands.begin() + node.commands_end);
    commands.push_back(wire::Command::from(copy));

    Program program = program_;
    program.commands = commands;
    program.output_bytes += value.layout.bytes();
    const Processor::Buffers buffers = prepare(program, inputs);
    processor_.run(program, false);
    value.address = copy.output;
    return value.read(buffers);
  }

  void trace(Inputs inputs, const Visitor& visit) override {
    for (const uint32_t id : partition_.inputs) visit(id, stored(id).read(prepare(program_, inputs)));
    for (size_t i = 0; i < partition_.nodes.size(); ++i) visit(partition_.nodes[i]->outputs.at(0), tap(inputs, i));
  }

 private:
  Stored stored(uint32_t id) const { return Stored(*partition_.values[id]); }

  Processor::Buffers prepare(const Program& program, Inputs inputs) {
    const Processor::Buffers buffers = processor_.prepare(program);
    for (size_t i = 0; i < inputs.size(); ++i) stored(partition_.inputs[i]).write(*inputs[i], buffers);
    return buffers;
  }

  void record(const Measurement& measurement, Profile& profile) const {
    profile.threads = measurement.threads;
    if (measurement.packets) profile.packets = profile.packets.value_or(0) + *measurement.packets;
    uint32_t command = 0;
    for (const auto& node : partition_.nodes) {
      Profile::Entry& entry = profile.nodes.emplace_back(Profile::Entry{node.get()});
      if (measurement.counts.empty()) continue;
      uint64_t& total = (measurement.packets ? entry.packets : entry.cycles).emplace(0);
      for (; command < node->commands_end; ++command) {
        const std::span shares(&measurement.counts[command * wire::kMaxThreads], measurement.threads);
        total +=
            measurement.packets ? std::accumulate(shares.begin(), shares.end(), uint64_t{0}) : std::ranges::max(shares);
      }
    }
  }

  const index::PartitionT& partition_;
  const Program program_;
  Processor& processor_;
};

class HvxEngine : public Engine {
 public:
  HvxEngine(const Package& package, const Device& device)
      : package_(package),
        processor_(device.kind == Device::Kind::kHost ? make_host_processor(device.threads)
                                                      : make_dsp_processor(device)) {}

  std::unique_ptr<Executable> load(const index::PartitionT& partition) override {
    return std::make_unique<HvxExecutable>(package_, partition, *processor_);
  }

 private:
  const Package& package_;
  std::unique_ptr<Processor> processor_;
};

}  // namespace

std::unique_ptr<Engine> make_engine(const Package& package, const Device& device) {
  return std::make_unique<HvxEngine>(package, device);
}

}  // namespace hexane::hvx
