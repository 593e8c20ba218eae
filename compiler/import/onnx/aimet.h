// Gives a float model the encodings of the AIMET file beside it.
#pragma once

#include <set>

#include "compiler/import/onnx/source.h"

namespace hexane {

// Those that name one of the graph's values, which `names` has. Fails if none does.
aimet::Entries read_encodings(const Path& path, const onnx::GraphProto& graph, const Names& names);

// Makes it the value's QDQ encoding. A constant is rounded to it.
void apply_encoding(const aimet::Entry& entry, Value& value);

// Of these nodes, which are in order, those that read or write a tensor which the encodings keep in float.
std::set<const onnx::NodeProto*> nodes_in_float(const Source& source, std::span<const onnx::NodeProto* const> nodes);

}  // namespace hexane
