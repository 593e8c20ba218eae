#pragma once

#include <onnx-ml.pb.h>

#include "compiler/ir/graph.h"

namespace hexane {

// ONNX Runtime refuses an IR version newer than itself, and nothing that we write needs more than this.
constexpr int kExportedIrVersion = 10;

constexpr const char* kMicrosoftDomain = "com.microsoft";

// Appends nodes and tensors to an ONNX graph, under names that `graph` does not use.
class OnnxWriter {
 public:
  using Strings = std::vector<std::string>;

  OnnxWriter(const Graph& graph, onnx::GraphProto& proto) : graph_(graph), proto_(proto) {}

  // Nodes from here on have names that start with this.
  void name_nodes_after(const std::string& name) { prefix_ = name; }

  std::string fresh_name(const std::string& near);

  onnx::NodeProto& node(const std::string& type, const Strings& inputs, const std::string& output,
                        const Attributes& attributes = {});
  std::string constant(const std::string& near, const Tensor& tensor);

  // These write `output` as what `input` stands for in the encoding: rounded to it, stored in it, or decoded from it.
  void round_trip(const std::string& input, const Encoding& encoding, const std::string& output);
  void quantise(const std::string& input, const Encoding& encoding, const std::string& output);
  void dequantise(const std::string& input, const Encoding& encoding, const std::string& output);
  // Several scales go along `axis`.
  void dequantise(const Tensor& input, const Encoding& encoding, const std::string& output, int64_t axis = 0);

 private:
  std::string stored_constant(const std::string& near, const Tensor& tensor, const Encoding& encoding);
  void convert(const char* type, const std::string& input, const Encoding& encoding, const std::string& output,
               const Shape& blocks = {}, int64_t axis = 0);

  const Graph& graph_;
  onnx::GraphProto& proto_;
  std::string prefix_;
  size_t count_ = 0;
};

// For a model with EPContext nodes. ONNX Runtime spells out the ops that it has no kernel for, and then offers their
// parts to QNN, which would prepare them at every load. It spells them out before asking if the model has a function.
void keep_other_nodes_from_qnn(onnx::ModelProto& model);

void declare(const TensorSpec& spec, onnx::ValueInfoProto& proto);

// Fails beyond ONNX's limit of 2 GB.
std::vector<uint8_t> serialised(const onnx::ModelProto& model);

}  // namespace hexane
