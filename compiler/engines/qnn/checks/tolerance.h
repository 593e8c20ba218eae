// How far QNN's results may be from ONNX Runtime's.
//
// The two round differently, and some nodes magnify that. So ONNX Runtime also runs with dither, of about the size of
// such differences, and QNN may stray as far as that run does, and a few steps more.
#pragma once

#include <optional>
#include <random>
#include <string>

#include "compiler/ir/graph.h"

namespace hexane::qnn {

// The coarsest encoding in which the nodes write or read the value.
std::optional<Encoding> coarsest_encoding(const Graph& graph, std::span<const Node> nodes, ValueId id);

// Moves each element by up to a step. Here and below, a float with no encoding is held in FP16.
Tensor dithered(const Tensor& tensor, const std::optional<Encoding>& encoding, std::mt19937& random);

// The nodes, with noise added to what each one writes.
std::vector<Node> with_dither(Graph& graph, std::span<const Node> nodes, std::mt19937& random);

// The error, as "37 steps out", if it is more than the dither explains.
std::optional<std::string> disagreement(std::string_view subject, const Tensor& actual, const Tensor& expected,
                                        const Tensor& with_dither, const std::optional<Encoding>& encoding);

// The same for nodes that are meant to be float, which get no dither. `step` is that of the result's encoding, or 0.
std::optional<std::string> departure_from_float(const Tensor& actual, const Tensor& expected, float step);

}  // namespace hexane::qnn
