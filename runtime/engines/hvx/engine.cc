// The run half of the hvx engine: runs programs on Hexane's own kernels, quantising inputs and dequantising outputs.
#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "runtime/engines/hvx/stored.h"

namespace hexane::hvx {
namespace {

// The slot for the temporary programs of observed runs. Each partition's own program has a later slot.
constexpr uint32_t kObservedSlot = 0;

class HvxExecutable : public Executable {
 public:
  HvxExecutable(const index::PartitionT& partition, Processor& processor, uint32_t slot, std::vector<uint8_t> commands,
                Program program)
      : partition_(partition),
        processor_(processor),
        slot_(slot),
        commands_(std::move(commands)),
        program_(std::move(program)) {
    if (const uint32_t bytes = program_.bounds.bytes[wire::kOldState]; bytes > 0) {
      old_state_ = processor.allocate(bytes);
      new_state_ = processor.allocate(bytes);
    }
    program_.commands = values_in<const wire::Command>(Bytes(commands_));
    require(std::ranges::is_sorted(partition.nodes, {}, &index::NodeT::commands_end) &&
            (partition.nodes.empty() || partition.nodes.back()->commands_end == program_.commands.size()));
    processor_.load(slot_, program_);
  }

  void run(const Bindings& bindings, const RunOptions& options) override {
    const wire::Step step{options.position,   options.tokens,  options.logit_rows,
                          options.top_logits, options.is_long, options.slots};
    require_room(program_.bounds.bytes_of(wire::kOutput, step.logits));
    const Processor::Buffers buffers =
        options.observer != nullptr ? observe(bindings, step, options) : call(slot_, bindings, step, options);
    for (size_t i = 0; i < partition_.outputs.size(); ++i) {
      const uint32_t id = partition_.outputs[i];
      if (!keeps(id) || !bindings.outputs[i].empty())
        StoredValue(*partition_.values[id], step).read(buffers, bindings.outputs[i], bindings.output_layout(i));
    }
  }

  bool takes_layouts() const override { return true; }

  bool keeps(uint32_t value) const override {
    const auto& arrangement = partition_.values[value]->arrangement;
    return arrangement && (arrangement->buffer == wire::kOldState || arrangement->buffer == wire::kNewState);
  }

  void commit() override { std::swap(old_state_, new_state_); }

  void read_kept(uint32_t input, std::span<uint8_t> tensor) const override {
    StoredValue(*partition_.values[input], {}).read({{}, {}, old_state_}, tensor);
  }

 private:
  // An observed value, and how many commands run before it is read.
  struct Tap {
    uint32_t value;
    uint32_t commands_end;
  };

  static void require_room(uint64_t bytes) {
    if (bytes > wire::kMaxBufferBytes)
      fail("one run's results take {}, over the limit of 1 GB; ask for fewer", format_bytes(bytes));
  }

  std::vector<Call::Frame> frames_of(const Bindings& bindings) const {
    std::vector<Call::Frame> frames;
    for (const index::FrameInput& frame : partition_.program.AsHvxProgram()->frames) {
      const size_t i = std::ranges::find(partition_.inputs, frame.value()) - partition_.inputs.begin();
      require(i < partition_.inputs.size());
      const wire::FrameShape shape = program_.bounds.frames[frames.size()];
      const wire::FrameLayout layout = frame_layout(shape, bindings.input_layout(i));
      require(layout.extent(shape) <= bindings.inputs[i].size());
      frames.push_back({bindings.inputs[i].first(layout.extent(shape)), layout});
    }
    return frames;
  }

  Processor::Buffers call(uint32_t slot, const Bindings& bindings, wire::Step step, const RunOptions& options) {
    Processor::Buffers buffers = processor_.prepare(slot, step);
    buffers.old_state = old_state_;
    buffers.new_state = new_state_;
    for (size_t i = 0; i < partition_.inputs.size(); ++i) {
      const index::ValueT& input = *partition_.values[partition_.inputs[i]];
      if (step.tokens > 0) {
        require(bindings.inputs[i].size() <= buffers.input.size());
        std::ranges::copy(bindings.inputs[i], buffers.input.begin());
      } else if (is_stored(input) && !(keeps(partition_.inputs[i]) && bindings.inputs[i].empty())) {
        StoredValue(input, step).write(bindings.inputs[i], bindings.input_layout(i), buffers);
      }
    }
    const CallCost cost = processor_.run(
        slot, {step, options.profile != nullptr, old_state_, new_state_, frames_of(bindings), options.urgency});
    if (options.profile != nullptr) record(partition_, program_, step, cost, *options.profile);
    return buffers;
  }

  // Shows the observer its values, in as few calls as the output buffer allows. The last call runs the whole program.
  Processor::Buffers observe(const Bindings& bindings, wire::Step step, const RunOptions& options) {
    constexpr uint64_t kBytesInOneCall = 256 << 20;
    std::vector<Tap> taps;
    uint64_t bytes = 0;
    const auto add = [&](uint32_t id, uint32_t commands_end) {
      if (!is_stored(*partition_.values[id]) || !options.observer->wants(partition_, id)) return;
      const uint32_t more = StoredValue(*partition_.values[id], step).bytes();
      if (bytes + more > kBytesInOneCall && !taps.empty()) {
        call_tapped(taps, taps.back().commands_end, bindings, step, options);
        taps.clear();
        bytes = 0;
      }
      taps.push_back({id, commands_end});
      bytes += more;
    };
    for (const uint32_t id : partition_.inputs) add(id, 0);
    for (const auto& node : partition_.nodes) {
      for (const uint32_t id : node->outputs) add(id, node->commands_end);
    }
    return call_tapped(taps, program_.commands.size(), bindings, step, options);
  }

  // Runs the commands up to `end`, with others between them that copy each value to the end of the output buffer
  // before its memory is used again.
  Processor::Buffers call_tapped(std::span<const Tap> taps, uint32_t end, const Bindings& bindings, wire::Step step,
                                 const RunOptions& options) {
    std::vector<wire::Command> commands;
    uint32_t done = 0;
    const auto run_to = [&](uint32_t next) {
      std::ranges::copy(program_.commands.first(next).subspan(std::exchange(done, next)), std::back_inserter(commands));
    };
    wire::Bounds bounds = program_.bounds;
    uint32_t& output_bytes = bounds.bytes[wire::kOutput] = bounds.bytes_of(wire::kOutput, step.logits);
    bounds.logit_row_bytes = 0;
    bounds.largest = step;

    std::vector<StoredValue> places;
    for (const Tap& tap : taps) {
      run_to(tap.commands_end);
      StoredValue& value = places.emplace_back(*partition_.values[tap.value], step);
      if (value.address().buffer == wire::kOutput && std::ranges::count(partition_.outputs, tap.value) > 0) continue;
      const wire::Address copy{wire::kOutput, output_bytes};
      if (value.bytes() > 0)
        commands.push_back(wire::Command::from(wire::Copy{value.address(), copy, value.bytes(), 0, {}}));
      value.move_to(copy);
      require_room(output_bytes += wire::ceil_div(value.bytes(), wire::kVectorBytes) * wire::kVectorBytes);
    }
    run_to(end);

    processor_.load(kObservedSlot, {commands, bounds, program_.constants});
    const Processor::Buffers buffers = call(kObservedSlot, bindings, step, options);
    for (size_t i = 0; i < taps.size(); ++i)
      options.observer->visit(partition_, taps[i].value, places[i].read(buffers));
    return buffers;
  }

  const index::PartitionT& partition_;
  Processor& processor_;
  const uint32_t slot_;
  const std::vector<uint8_t> commands_;
  Program program_;
  std::span<uint8_t> old_state_;
  std::span<uint8_t> new_state_;
};

// Widens a language model's bounds to steps of as many tokens as its input has, anywhere in the context.
void allow_steps(const index::PartitionT& partition, uint32_t context, wire::Bounds& bounds) {
  require(partition.values[partition.outputs[0]]->rows != nullptr);
  const auto tokens = static_cast<uint32_t>(std::min<int64_t>(
      {element_count(partition.values[partition.inputs[0]]->shape), context, wire::Step::kMaxTokens}));
  bounds.bytes[wire::kOutput] = 0;
  bounds.logit_row_bytes = StoredValue(*partition.values[partition.outputs[0]], {0, 1, 1}).bytes();
  bounds.largest = {context - tokens, tokens, std::min(tokens, wire::kMaxBufferBytes / bounds.logit_row_bytes)};
}

class Instance : public EngineInstance {
 public:
  Instance(const Package& package, const index::TargetT&, const Device& device)
      : package_(package),
        processor_(device.kind == Device::Kind::kHost ? make_host_processor(device.threads)
                                                      : make_dsp_processor(device)) {}

  std::unique_ptr<Executable> load(const index::PartitionT& partition) override {
    const index::HvxProgramT& stored = *partition.program.AsHvxProgram();
    require(stored.state_bytes.size() <= wire::kFirstConstants - wire::kFirstState &&
            stored.constants.size() <= wire::kEndOfConstants - wire::kFirstConstants &&
            stored.frames.size() <= wire::kMaxFrames);
    Program program{{}, {.bytes = {stored.vtcm_bytes, stored.input_bytes, stored.output_bytes, stored.spill_bytes}}};
    std::ranges::copy(stored.state_bytes, &program.bounds.bytes[wire::kFirstState]);
    program.bounds.bytes[wire::kOldState] = program.bounds.bytes[wire::kNewState] = stored.stream_state_bytes;
    std::ranges::transform(stored.frames, program.bounds.frames, [](const index::FrameInput& frame) {
      return wire::FrameShape{frame.row_bytes(), frame.rows(), frame.chroma_rows()};
    });
    require(std::ranges::max(program.bounds.bytes) <= wire::kMaxBufferBytes);
    for (uint32_t buffer = wire::kFirstConstants; const uint32_t blob : stored.constants)
      program.bounds.bytes[buffer++] = program.constants.emplace_back(constants(blob)).size();
    if (const auto& model = package_.index().language_model) allow_steps(partition, model->context, program.bounds);
    return std::make_unique<HvxExecutable>(partition, *processor_, ++last_slot_, package_.read_blob(stored.commands),
                                           std::move(program));
  }

 private:
  // A blob is read once, however many programs use it, and straight into the processor's memory.
  Bytes constants(uint32_t blob) {
    if (constants_.contains(blob)) return constants_[blob];
    require(package_.blob_size(blob) <= wire::kMaxBufferBytes);
    const std::span<uint8_t> memory = processor_->allocate(package_.blob_size(blob));
    package_.read_blob(blob, memory);
    return constants_[blob] = memory;
  }

  const Package& package_;
  std::unique_ptr<Processor> processor_;
  std::map<uint32_t, Bytes> constants_;
  uint32_t last_slot_ = kObservedSlot;
};

Footprint footprint(const index::TargetT&, const index::PartitionT& partition) {
  const index::HvxProgramT& program = *partition.program.AsHvxProgram();
  return {.blobs = program.constants,
          .state_bytes = std::accumulate(program.state_bytes.begin(), program.state_bytes.end(), uint64_t{0}),
          .own_work_bytes = 2 * uint64_t{program.stream_state_bytes},
          .shared_work_bytes = uint64_t{program.input_bytes} + program.output_bytes + program.spill_bytes};
}

const char* kernel_name(uint32_t opcode) {
  const char* name = "unknown";
  wire::Command{opcode, {}}.visit([&](const auto& kind) { name = kind.kName; });
  return name;
}

}  // namespace

extern constexpr Engine kEngine{
    .name = "hvx",
    .program = index::Program::HvxProgram,
    .reads_shared_buffers = true,
    .why_hidden = "is fused with its neighbours, so its output is never stored",
    .open = open_instance<Instance>,
    .footprint = footprint,
    .can_show = is_stored,
    .kernel_name = kernel_name,
};

}  // namespace hexane::hvx
