// Weights that are read only when they are wanted, since in float all of a language model's may not fit in memory.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/base/tensor.h"

namespace hexane {

// Which integers a block of weights may hold.
struct BlockFormat {
  enum class Kind {
    kSymmetric,  // signed ones
    kAffine,     // unsigned ones, and the block has an offset
    kNonlinear,  // the 16 of kLevels, as in GGUF's IQ4 types
  };
  static constexpr std::array<int8_t, 16> kLevels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                  1,    13,   25,  38,  53,  69,  89,  113};

  int bits = 0;
  Kind kind = Kind::kSymmetric;

  bool operator==(const BlockFormat&) const = default;
};

// Integers, with a scale for each group of them along a row: a weight is its integer times its group's scale, plus any
// offset.
struct QuantisedMatrix {
  static constexpr int64_t kBlock = 32;  // the usual group, where a row has several

  int64_t rows = 0;
  int64_t columns = 0;  // a multiple of the group; a row is filled up with zeros
  int bits = 8;
  int64_t group = kBlock;
  std::vector<int8_t> integers = {};
  std::vector<float> scales = {};   // of either sign
  std::vector<float> offsets = {};  // for each group, unless all are zero

  // The result has the bits of the wider matrix.
  void append_rows(QuantisedMatrix more);
  // The first `width` weights of each of these rows.
  std::vector<float> dequantised(int64_t first_row, int64_t count, int64_t width) const;
};

// Of each channel of what a matrix multiplies.
struct ChannelStatistics {
  std::vector<float> mean;
  std::vector<float> deviation;
};

// A matrix or a vector. The projections of one input are one matrix, which stacks several of a checkpoint's tensors.
struct LazyWeights {
  struct Part {
    std::string name;
    int64_t rows;  // for a vector, its elements
    // Gives some rows. Threads may call it at once.
    std::function<std::vector<float>(int64_t first, int64_t count)> read;
    std::string quantised_as = {};  // the file's type, such as "Q6_K", unless that is a float
    // The file's own integers. The format has no bits if there are none that blocks of 32 can hold.
    BlockFormat format = {};
    std::function<QuantisedMatrix()> blocks = {};
  };

  std::vector<Part> parts;
  // The quantised weights. The quantiser may put off rounding them until this is called.
  std::function<std::shared_ptr<const QuantisedMatrix>()> quantised = {};
  std::vector<BlockFormat> formats = {};  // of each part of those
  // Only for an output head that is to have a coarse copy, which is fitted to such inputs.
  std::shared_ptr<const ChannelStatistics> coarse_inputs = {};

  // Some rows of the whole stack.
  std::vector<float> read(int64_t first, int64_t count) const;
  Tensor load(const Shape& shape) const;
  // The rows of a matrix that the indices name, as [1, indices, columns].
  Tensor take(std::span<const int32_t> indices) const;
};

// A part whose every element is `value`.
LazyWeights::Part filled_vector(std::string name, int64_t size, float value);

// Both of these keep a file's own integers. The first has these rows of the part, and the second a factor for each row.
LazyWeights::Part take_rows(LazyWeights::Part part, std::vector<int64_t> rows);
LazyWeights::Part scale_rows(LazyWeights::Part part, std::vector<float> factors);

// A part in float, with a function of each weight.
LazyWeights::Part map_weights(const LazyWeights::Part& part, std::function<float(float)> function);

}  // namespace hexane
