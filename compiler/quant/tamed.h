// A language model with the same logits, but inner values that one scale for each tensor suits:
//
// - The residual stream is rotated, which spreads its few huge channels over all. The norms' gains move into the
//   matrices that follow them, since only a plain norm commutes with that.
// - Keys, and values after a rotation of each head, are scaled to just fill -1..1. Queries take the inverse, and the
//   scores' own factor.
// - Units of the feed-forward network that burst on some tokens are scaled down, and their weights up.
#pragma once

#include <map>

#include "compiler/quant/float_decoder.h"
#include "compiler/quant/memo.h"
#include "compiler/quant/rotation.h"

namespace hexane {

class TamedCheckpoint : public Checkpoint {
 public:
  // Finds the scales on the passages. The source must outlive this.
  TamedCheckpoint(const Checkpoint& source, const Passages& passages, const Memo& memo, const Progress& progress);

  const DecoderConfig& config() const override { return config_; }
  uint64_t hash() const override { return source_.hash(); }
  std::vector<uint8_t> vocabulary() const override { return source_.vocabulary(); }
  bool has(const std::string& name) const override { return name == "lm_head.weight" || source_.has(name); }
  std::string type_of(const std::string& /*name*/) const override { return "F32"; }
  std::vector<float> floats(const std::string& name, int64_t first_row, int64_t rows) const override;
  std::optional<BlockMatrix> blocks(const std::string& /*name*/) const override { return std::nullopt; }

  // Whether some of a matrix's columns have been scaled far above the others.
  bool is_uneven(const std::string& name) const;

 private:
  // What is done to the inputs, or the outputs, of a projection or norm.
  struct Side {
    std::vector<float> scales = {};
    const Rotation* rotation = nullptr;  // after them

    void apply(std::span<float> values) const;
  };
  struct Change {
    Side inputs;
    Side outputs;
    int64_t rows = 0;  // of a matrix whose outputs change
  };

  void rotate();
  void scale_attention(const std::string& prefix, std::vector<float> keys, const std::vector<float>& values);
  void scale_units(const std::string& prefix, const std::vector<float>& units);

  const Checkpoint& source_;
  DecoderConfig config_;
  Rotation stream_;
  Rotation head_;
  std::map<std::string, Change> changes_;  // by name, without ".weight" or ".bias"
};

}  // namespace hexane
