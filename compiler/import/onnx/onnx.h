// Importing ONNX models as graphs, and exporting graphs as ONNX models.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "compiler/import/model_file.h"
#include "compiler/ir/graph.h"

namespace hexane {

struct OnnxSource;
using ShapesByName = std::map<std::string, Shape>;
using LengthsByName = std::map<std::string, int64_t>;

class OnnxModel {
 public:
  // How to take a model that was quantised elsewhere.
  enum class Reading {
    kAsWritten,  // as ONNX Runtime runs the file
    kEncoded,    // with the encodings of an AIMET file beside it
    kForNpu,     // and with its integer ops as float ops on encoded values
  };

  // Each of `fixed_inputs` is NAME=VALUE, and makes that input a constant.
  explicit OnnxModel(const ModelFile& file, std::span<const std::string> fixed_inputs = {});
  ~OnnxModel();

  // Covers the file, its external data and its AIMET encodings.
  uint64_t hash() const;

  // The model at these input shapes, with its constants folded. An input that is not named keeps the model's shape,
  // with a batch of 1 if that is left open. An output whose length depends on the data is padded to the most that it
  // can have, or to its entry in `max_lengths`.
  Graph import(const ShapesByName& shapes, Reading reading = Reading::kAsWritten,
               const LengthsByName& max_lengths = {}) const;

  // The model as written, at any input shapes, for ONNX Runtime to compute the reference outputs.
  std::vector<uint8_t> reference() const;

 private:
  Path path_;
  std::unique_ptr<const OnnxSource> source_;
};

// The node's type as the graph's opset has it, after its domain unless that is the standard one.
std::string onnx_type(const Graph& graph, const Node& node);

// Whether the graph's opset has a form of an op that a pass might add.
bool can_export(const Graph& graph, Op op);

// A model that runs `nodes`, with QuantizeLinear and DequantizeLinear around the quantised ones. ONNX Runtime is left
// to infer the types of all values but the inputs and the `declared`.
std::vector<uint8_t> export_onnx(const Graph& graph, std::span<const Node> nodes, const std::vector<ValueId>& inputs,
                                 const std::vector<ValueId>& outputs, const std::vector<ValueId>& declared = {});

// The same ONNX model, with these of its values as its outputs.
std::vector<uint8_t> with_outputs(Bytes model, const std::vector<std::string>& names);

}  // namespace hexane
