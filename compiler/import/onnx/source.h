// An ONNX model before any shape is known, and the rewrites that apply to it then.
#pragma once

#include <set>

#include "compiler/import/onnx/encodings.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/import/onnx/proto.h"

namespace hexane {

// A normalised model, with no functions, no initialisers in subgraphs, and 16-bit floats only as inputs and outputs.
struct OnnxSource {
  explicit OnnxSource(const ModelFile& file);

  // Null unless the file has the value as a constant.
  const Tensor* constant(const std::string& name) const;

  // These return the new value's name.
  std::string add_constant(const std::string& name_wish, Tensor tensor);
  std::string add_node(const std::string& type, const Strings& inputs, const Attributes& attributes = {});
  // Adds a DequantizeLinear. `axis` is for several scales. There may be no zero point, or one for all of them.
  std::string dequantised(const std::string& name, const Tensor& scales, const Tensor* zero_points, int64_t axis);

  // Offers each needed node, in order, to `replace`, which returns whether it has added nodes that give its outputs.
  void rewrite(const std::function<bool(const onnx::NodeProto&)>& replace);

  onnx::GraphProto graph;  // without the data of `constants`
  std::map<std::string, std::shared_ptr<const Tensor>> constants;
  aimet::Entries encodings;
  Names names;         // of values, at any depth
  std::string header;  // this and `opset` are as in OnnxHeader
  int opset = 0;
  uint64_t hash = 0;
};

// Replaces each call of one of the model's own functions with its body. `names` has those of all the model's values.
void inline_functions(onnx::ModelProto& model, Names& names);

// Drops the attributes of LSTM and GRU nodes that only state a default. Rewrites those whose batches come first, which
// ONNX Runtime cannot run, with Transposes.
void normalise_recurrent_layers(onnx::GraphProto& graph, Names& names);

// Older models list their weights as inputs too. These are the other inputs.
std::vector<const onnx::ValueInfoProto*> real_inputs(const onnx::GraphProto& graph);

// A graph's inputs, with every dimension fixed as OnnxModel::import describes.
std::vector<TensorSpec> fix_inputs(const onnx::GraphProto& graph, const ShapesByName& shapes);

// Turns an input into a constant, given NAME=VALUE. Several numbers have commas between them.
void make_constant(OnnxSource& source, const std::string& text);

// Rewrites the products whose activations have no fixed encoding as a float MatMul or Conv with the same weights:
// MatMulNBits, and what ONNX Runtime's quantize_dynamic writes. Calibration then gives their activations encodings.
void dequantise_products(OnnxSource& source);

// Stores the int8 weights of products with uint8 activations as uint8, which changes no sum. On an x86 without VNNI,
// ONNX Runtime's kernels for the mixed pair saturate at 16 bits, so their results are no reference.
void make_weights_unsigned(OnnxSource& source);

// Rewrites ONNX Runtime's QOperator format as QDQ. A QLinearConv becomes a Conv between DequantizeLinear and
// QuantizeLinear, and so does each node that only moves or selects stored integers between two such ops.
void convert_to_qdq(OnnxSource& source);

// The entries of an AIMET file that name one of the graph's values, which `names` has. Fails if none does.
aimet::Entries read_encodings(const Path& path, const onnx::GraphProto& graph, const Names& names);

// Makes the entry the value's QDQ encoding, and rounds a constant to it.
void apply_encoding(const aimet::Entry& entry, Value& value);

// The nodes that read or write a tensor which the AIMET file keeps in float. `nodes` are in order.
std::set<const onnx::NodeProto*> nodes_in_float(const OnnxSource& source, const NodeProtos& nodes);

// The source at these input shapes, as OnnxModel::import describes.
Graph import_source(const OnnxSource& source, const ShapesByName& shapes, const LengthsByName& max_lengths);

}  // namespace hexane
