// Weights that are read only when they are wanted, since in float all of a language model's may not fit in memory.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/base/tensor.h"

namespace hexane {

// Signed integers, with a scale for each group of them along a row: a weight is its integer times its group's scale.
struct QuantisedMatrix {
  static constexpr int64_t kBlock = 32;  // the usual group, where a row has several

  int64_t rows = 0;
  int64_t columns = 0;  // a multiple of the group; a row is filled up with zeros
  int bits = 8;         // 4 or 8
  int64_t group = kBlock;
  std::vector<int8_t> integers = {};
  std::vector<float> scales = {};  // of either sign

  // The result has 8 bits if either matrix has.
  void append_rows(QuantisedMatrix more);
  // The first `width` weights of each of these rows.
  std::vector<float> dequantised(int64_t first_row, int64_t count, int64_t width) const;
};

// A matrix or a vector. The projections of one input are one matrix, which stacks several of a checkpoint's tensors.
struct LazyWeights {
  struct Part {
    std::string name;
    int64_t rows;  // for a vector, its elements
    // Gives some rows. Threads may call it at once.
    std::function<std::vector<float>(int64_t first, int64_t count)> read;
    std::string quantised_as = {};  // the file's type, such as "Q6_K", unless that is a float
    // The file's own integers, if they are in blocks with just a scale each, as those of Q4_0 and Q8_0 are.
    int block_bits = 0;
    std::function<QuantisedMatrix()> blocks = {};
  };

  std::vector<Part> parts;
  // The quantised weights. The quantiser may put off rounding them until this is called.
  std::function<std::shared_ptr<const QuantisedMatrix>()> quantised = {};

  // Some rows of the whole stack.
  std::vector<float> read(int64_t first, int64_t count) const;
  Tensor load(const Shape& shape) const;
  // The rows of a matrix that the indices name, as [1, indices, columns].
  Tensor take(std::span<const int32_t> indices) const;
};

// A part whose every element is `value`.
LazyWeights::Part filled_vector(std::string name, int64_t size, float value);

}  // namespace hexane
