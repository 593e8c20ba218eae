// A decoder in ONNX Runtime, a node at a time, so that only that node's weights need be in memory.
#pragma once

#include "compiler/decoder/decoder.h"

namespace hexane {

// The values of one text that are still to be read.
using LiveValues = std::map<ValueId, Tensor>;

// Runs the node at this position for each text, and drops what no later node reads. A product or lookup uses `matrix`,
// if that is given, in place of the checkpoint's.
void run_in_float(const Decoder& decoder, size_t position, std::span<LiveValues> texts,
                  std::optional<Tensor> matrix = {});

}  // namespace hexane
