// A decoder in ONNX Runtime, a node at a time, so that only that node's weights need be in memory.
#pragma once

#include <functional>

#include "compiler/models/transformer.h"
#include "compiler/quant/weights/hessian.h"

namespace hexane {

// Texts of equal length, as token ids.
using Passages = std::vector<std::vector<int32_t>>;

// The values of one text that are still to be read.
using LiveValues = std::map<ValueId, Tensor>;

// Some values of one text, by name, with a row for each token.
using TextTrace = std::map<std::string, std::vector<float>>;

std::vector<LiveValues> start_texts(const Decoder& decoder, const Passages& passages);

// Runs the node at this position for each text, and drops what no later node reads. A product or lookup uses `matrix`,
// if that is given, in place of the checkpoint's.
void run_in_float(const Decoder& decoder, size_t position, std::span<LiveValues> texts,
                  std::optional<Tensor> matrix = {});

// Of the value's rows, the median.
float usual_length(ValueId id, std::span<const LiveValues> texts);

// What rounds the matrices that multiply this value.
Covariance products_of(ValueId input, std::span<const LiveValues> texts);

// Shows each pair that RoPE turns, in order: its first channel, and its length, which is the same at any position.
void for_each_pair(ValueId heads, std::span<const LiveValues> texts, size_t head_size, auto visit) {
  for (const LiveValues& live : texts) {
    const std::span values = live.at(heads).values<float>();
    const size_t width = live.at(heads).shape().back();
    for (size_t head = 0; head < values.size(); head += head_size) {
      for (size_t i = 0, first = head % width; i < head_size / 2; ++i) {
        const float low = values[head + i];
        const float high = values[head + i + head_size / 2];
        visit(first + i, std::sqrt(low * low + high * high));
      }
    }
  }
}

}  // namespace hexane
