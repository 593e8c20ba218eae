// Runs a language model: the embedding on the CPU, then its shards and its head on QNN.
#include <cmath>

#include "runtime/base/quantisation.h"
#include "runtime/engines/qnn/loader.h"
#include "runtime/package/plans.h"

namespace hexane::qnn {
namespace {

constexpr int kZeroPoint = 32768;

void expect(bool condition) {
  if (!condition) fail("the package's graphs are not those of a language model; compile it again");
}

bool is_cache(std::string_view name) { return name.starts_with("keys.") || name.starts_with("values."); }

// A buffer seen as [rows, columns] of 16 bits.
struct Matrix {
  explicit Matrix(ort::Buffer& buffer) : columns(buffer.spec.shape.empty() ? 0 : buffer.spec.shape.back()) {
    expect(buffer.spec.type == DataType::kUint16 && !buffer.bytes.empty() && columns > 0);
    values = values_in<uint16_t>(buffer.bytes);
  }

  size_t rows() const { return values.size() / columns; }
  std::span<uint16_t> row(size_t number) const { return values.subspan(number * columns, columns); }

  size_t columns;
  std::span<uint16_t> values;
};

// The columns of one kind of layer, if the model has it, for the token at `position + index` in a step of `rows`.
void write_mask(std::span<uint16_t> mask, size_t rows, size_t position, size_t index, size_t window) {
  if (mask.empty()) return;
  expect(mask.size() > rows);
  std::ranges::fill(mask, 0);
  const size_t own = std::min(index + 1, window), slots = mask.size() - rows;
  std::ranges::fill(mask.subspan(slots + index + 1 - own, own), kZeroPoint);
  const size_t past = std::min({window - own, position, slots});
  const size_t first = (position - past) % slots, wrapped = first + past - std::min(first + past, slots);
  std::ranges::fill(mask.subspan(first, past - wrapped), kZeroPoint);
  std::ranges::fill(mask.first(wrapped), kZeroPoint);
}

const index::QnnProgramT& program_of(const index::PartitionT& partition) {
  const index::QnnProgramT* program = partition.program.AsQnnProgram();
  expect(program != nullptr && program->step && !partition.values[partition.outputs[0]]->shape.empty());
  return *program;
}

struct Stage {
  std::shared_ptr<const ort::Session> session;
  std::vector<ort::Buffer*> inputs = {};
  std::vector<ort::Buffer*> outputs = {};

  void run() const { session->run(inputs, outputs); }
};
// On the NPU, the layers are one stage. On the host, each shard is.
using Stages = std::vector<Stage>;

// A language model's graphs, and the KV cache that its methods share. Tensors stay where QNN reads and writes them, so
// a run copies only its own keys and values.
class ShardedDecoder : public EngineInstance {
 public:
  ShardedDecoder(const Package& package, const index::TargetT& target, const Device& device)
      : package_(package),
        device_(device),
        window_slots_(target.window_slots),
        loader_(package, target, device, [this](bool will_reload) { release(will_reload); }) {
    // The host holds each method's weights in float, so it loads only those that are used.
    if (device.kind == Device::Kind::kHost) return;
    loader_.run([&] {
      for (const auto& plan : target.plans) {
        stages_of(program_of(*plan->partitions[0]));
        stages_of(*program_of(*plan->partitions[0]).step->head);
      }
    });
  }

  std::unique_ptr<Executable> load(const index::PartitionT& partition) override {
    return std::make_unique<Method>(*this, partition);
  }

 private:
  class Method : public Executable {
   public:
    Method(ShardedDecoder& model, const index::PartitionT& partition) : model_(model), partition_(partition) {}

    void run(const Bindings& bindings, const RunOptions& options) override {
      model_.run(partition_, bindings, options);
    }

   private:
    ShardedDecoder& model_;
    const index::PartitionT& partition_;
  };

  void run(const index::PartitionT& partition, const Bindings& bindings, const RunOptions& options) {
    const index::QnnProgramT& program = program_of(partition);
    const auto step = [&] {
      const Stages& stages = stages_of(program);
      write_inputs(*program.step, stages.front(), values_in<const int32_t>(bindings.inputs[0]), options);
      for (const Stage& stage : stages) stage.run();
      for (const Stage& stage : stages) append_to_cache(stage, options);
      if (options.logit_rows > 0)
        write_logits(partition, stages.back(), options, values_in<float>(bindings.outputs[0]));
    };
    device_.kind == Device::Kind::kHost ? step() : loader_.run_with_vote(step, options.urgency);

    if (const uint32_t id = partition.outputs[0];
        options.observer != nullptr && options.observer->wants(partition, id)) {
      const Shape shape{options.logit_rows, partition.values[id]->shape.back()};
      options.observer->visit(partition, id, {DataType::kFloat32, shape, bindings.outputs[0]});
    }
    if (options.profile != nullptr) {
      for (const auto& node : partition.nodes) {
        const size_t rows = node == partition.nodes.back() ? options.logit_rows : options.tokens;
        options.profile->nodes.push_back({node.get(), step_macs(partition, *node, options.position, rows)});
      }
      loader_.add_cycles(*options.profile, partition.nodes.size());
    }
  }

  // The KV cache is in the application's memory, so it outlives the DSP's process.
  void release(bool will_reload) {
    for (auto& [name, buffer] : buffers_) {
      if (will_reload && is_cache(name))
        saved_.insert_or_assign(name, Tensor(buffer.spec.type, buffer.spec.shape, buffer.bytes));
    }
    buffers_.clear();
    stages_.clear();
  }

  Stages& load_stages(const index::QnnProgramT& program) {
    if (stages_.contains(program.wrapper)) return stages_.at(program.wrapper);
    Stages stages;
    if (device_.kind != Device::Kind::kHost) {
      stages.push_back({loader_.session_of(program)});
    } else {
      // Reordering the weights into blocks doubles the peak memory, and makes 1x1 convolutions no faster.
      const ort::Options options{.threads = device_.threads,
                                 .settings = {{"optimization.disable_specified_optimizers", "NchwcTransformer"}}};
      for (const uint64_t hash : program.step ? program.step->shard_hashes : std::vector{program.qdq_hash})
        stages.push_back({std::make_unique<ort::Session>(qdq_graph(package_, hash), options)});
    }
    expect(!stages.empty());
    return stages_[program.wrapper] = std::move(stages);
  }

  // The loaded stages, with their buffers bound.
  const Stages& stages_of(const index::QnnProgramT& program) {
    Stages& stages = load_stages(program);
    for (Stage& stage : stages) {
      if (!stage.outputs.empty()) continue;
      stage.inputs = bind(stage, stage.session->input_specs());
      stage.outputs = bind(stage, stage.session->output_specs());
    }
    return stages;
  }

  std::vector<ort::Buffer*> bind(const Stage& stage, const std::vector<TensorSpec>& specs) {
    expect(!specs.empty());
    return map_to_vector(specs, [&](const TensorSpec& spec) {
      if (!buffers_.contains(spec.name)) buffers_.emplace(spec.name, stage.session->allocate(spec));
      ort::Buffer& buffer = buffers_.at(spec.name);
      if (const auto saved = saved_.extract(spec.name); saved && saved.mapped().bytes().size() == buffer.bytes.size())
        std::ranges::copy(saved.mapped().bytes(), buffer.bytes.begin());
      return &buffer;
    });
  }

  Bytes blob(uint32_t number) {
    if (!blobs_.contains(number)) blobs_[number] = package_.read_blob(number);
    return blobs_[number];
  }

  void write_inputs(const index::QnnStepT& model, const Stage& first, std::span<const int32_t> tokens,
                    const RunOptions& options) {
    const std::string& name = first.inputs[0]->spec.name;
    const Matrix stream(*first.inputs[0]);
    const size_t rows = stream.rows();
    const auto input = [&](const char* kind) {
      const auto found = buffers_.find(name.substr(0, name.find('.') + 1) + kind);
      expect(found != buffers_.end() && Matrix(found->second).rows() == rows);
      return Matrix(found->second);
    };
    expect(!tokens.empty() && tokens.size() <= rows);
    const Matrix mask = input("mask");
    const std::vector<float>& frequencies =
        options.is_long && !model.long_frequencies.empty() ? model.long_frequencies : model.frequencies;
    const Matrix cosines = frequencies.empty() ? mask : input("cosines");
    const Matrix sines = frequencies.empty() ? mask : input("sines");
    expect(frequencies.size() <= cosines.columns && sines.columns == cosines.columns);

    // Padding rows repeat the last token, and the mask hides them from the real ones.
    for (size_t row = 0; row < rows; ++row) {
      const size_t index = std::min(row, tokens.size() - 1);
      embed(model, tokens[index], stream.row(row));
      for (size_t i = 0; i < frequencies.size(); ++i) {
        const double angle = static_cast<double>(options.position + index) * frequencies[i];
        cosines.row(row)[i] = quantise_to<uint16_t>(static_cast<float>(std::cos(angle)), 1.0F / kZeroPoint, kZeroPoint);
        sines.row(row)[i] = quantise_to<uint16_t>(static_cast<float>(std::sin(angle)), 1.0F / kZeroPoint, kZeroPoint);
      }
      const size_t sliding = window_slots_ > 0 ? window_slots_ + rows : 0;
      expect(sliding <= mask.columns);
      write_mask(mask.row(row).first(mask.columns - sliding), rows, options.position, index, model_.context);
      write_mask(mask.row(row).last(sliding), rows, options.position, index, model_.window);
    }
  }

  void embed(const index::QnnStepT& model, size_t token, std::span<uint16_t> row) {
    const Bytes table = blob(model.embedding);
    const Bytes scales = blob(model.embedding_scales);
    expect(token < table.size() / row.size() && token < scales.size() / sizeof(float));
    const float scale = reinterpret_cast<const float*>(scales.data())[token];
    std::ranges::transform(table.subspan(token * row.size(), row.size()), row.begin(), [&](uint8_t steps) {
      return quantise_to<uint16_t>(static_cast<float>(static_cast<int8_t>(steps)) * scale, 1, kZeroPoint);
    });
  }

  // Positions run along the last axis of the keys, and along the last but one of the values.
  void append_to_cache(const Stage& stage, const RunOptions& options) {
    for (ort::Buffer* fresh : stage.outputs) {
      const std::string name = fresh->spec.name.substr(fresh->spec.name.find('.') + 1);
      if (!is_cache(name)) continue;
      expect(buffers_.contains(name) && fresh->spec.shape.size() == 4);
      ort::Buffer& cache = buffers_.at(name);
      const size_t axis = name.starts_with("keys") ? 3 : 2;
      Shape shape = fresh->spec.shape;
      const size_t rows = shape[axis];
      expect(cache.spec.type == fresh->spec.type && cache.spec.shape.size() == 4 && options.tokens <= rows);
      const size_t slots = shape[axis] = cache.spec.shape[axis];
      expect(shape == cache.spec.shape && slots > 0);

      // Nothing reads the last position's key after its own step, so a cache need not have room for it.
      const size_t bytes = element_count(std::span(shape).subspan(axis + 1)) * info(cache.spec.type).size;
      const size_t kept = options.tokens - (options.position + options.tokens == model_.context ? 1 : 0);
      for (size_t row = 0, count = 0; row < kept; row += count) {
        const size_t slot = (options.position + row) % slots;
        count = std::min(kept - row, slots - slot);
        for (int64_t run = element_count(std::span(shape).first(axis)); run-- > 0;) {
          std::ranges::copy(fresh->bytes.subspan((run * rows + row) * bytes, count * bytes),
                            cache.bytes.subspan((run * slots + slot) * bytes).begin());
        }
      }
    }
  }

  void write_logits(const index::PartitionT& partition, const Stage& last, const RunOptions& options,
                    std::span<float> logits) {
    const Stage& head = stages_of(*program_of(partition).step->head).front();
    const Matrix stream(*last.outputs.back());
    const Matrix input(*head.inputs[0]);
    const Matrix output(*head.outputs[0]);
    const index::ValueT& value = *partition.values[partition.outputs[0]];
    expect(stream.columns == input.columns && input.rows() == output.rows() && value.scales.size() == 1 &&
           options.logit_rows <= options.tokens && options.tokens <= stream.rows() &&
           logits.size() == options.logit_rows * output.columns);
    auto next = logits.begin();
    for (size_t row = options.tokens - options.logit_rows; row < options.tokens; row += input.rows()) {
      const size_t rows = std::min(input.rows(), options.tokens - row);
      std::ranges::copy(stream.values.subspan(row * stream.columns, rows * stream.columns), input.values.begin());
      head.run();
      for (const uint16_t stored : output.values.first(rows * output.columns))
        *next++ = static_cast<float>(stored - kZeroPoint) * value.scales[0];
    }
  }

  const Package& package_;
  const Device& device_;
  const index::LanguageModelT& model_ = *package_.index().language_model;
  const size_t window_slots_;
  std::map<uint32_t, std::vector<uint8_t>> blobs_;  // the embedding table and its scales
  std::map<uint32_t, Stages> stages_;               // by their wrappers
  std::map<std::string, ort::Buffer> buffers_;      // by name
  std::map<std::string, Tensor> saved_;             // the KV cache, while there are no buffers
  Loader loader_;                                   // last, since it releases the others
};

}  // namespace

std::unique_ptr<EngineInstance> open_decoder(const Package& package, const index::TargetT& target,
                                             const Device& device) {
  return std::make_unique<ShardedDecoder>(package, target, device);
}

}  // namespace hexane::qnn
