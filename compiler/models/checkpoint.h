// A language model as its files give it, whatever their format. Weights are read as they are wanted, since in float all
// of them together may not fit in memory.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/tensor.h"
#include "runtime/package/index_generated.h"

namespace hexane {

using Progress = std::function<void(std::string_view activity, size_t done, size_t total)>;

// The families differ only in this, and in which tensors they have.
struct DecoderConfig {
  std::string family;  // llama, qwen2 or qwen3
  int64_t layers = 0;
  int64_t width = 0;   // of the residual stream
  int64_t hidden = 0;  // of the feed-forward network
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t vocabulary = 0;  // rows of the embedding
  int64_t context = 0;     // the most tokens that it was trained for
  float epsilon = 0;
  // Radians for each position, after any RoPE scaling. The i-th turns elements i and i + head_size / 2 of a head.
  std::vector<float> frequencies = {};
  bool scales_scores = true;       // by the inverse root of the head size; if not, the queries have that factor already
  index::SamplingT sampling = {};  // that its makers ask for
};

inline std::string layer_prefix(int64_t layer) { return "model.layers." + std::to_string(layer) + "."; }

// A matrix of integers, with a scale for every 32 along a row.
struct BlockMatrix {
  static constexpr int64_t kBlock = 32;

  int64_t rows = 0;
  int64_t columns = 0;  // a multiple of kBlock
  int bits = 8;         // 4 or 8; the steps are signed
  std::vector<int8_t> steps = {};
  std::vector<float> scales = {};  // of either sign
};

// Tensors have the names and layouts that `transformers` gives them: "model.layers.0.self_attn.q_proj.weight". Each
// that the configuration calls for is there, in its shape. Optional ones are the projections' biases, "q_norm.weight"
// and "k_norm.weight", and "lm_head.weight", which is absent if the head is tied to the embedding.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual const DecoderConfig& config() const = 0;

  // Of all its files.
  virtual uint64_t hash() const = 0;

  // The tokenizer and chat format, as llm::Tokenizer reads them.
  virtual std::vector<uint8_t> vocabulary() const = 0;

  virtual bool has(const std::string& name) const = 0;

  // As the file has it: "F32", "F16", "BF16", "Q4_0", "Q6_K" and so on.
  virtual std::string type_of(const std::string& name) const = 0;

  // Some rows of a matrix; a vector is one row. Fails if any value is not finite. Threads may call it at once.
  virtual std::vector<float> floats(const std::string& name, int64_t first_row, int64_t rows) const = 0;

  // The file's own integers and scales, if it has them in this form, as Q4_0 and Q8_0 do.
  virtual std::optional<BlockMatrix> blocks(const std::string& name) const = 0;
};

}  // namespace hexane
