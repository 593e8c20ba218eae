// QNN context binaries that have already been made: by the plugin a moment ago, or elsewhere.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/import/model_file.h"
#include "runtime/base/tensor.h"

namespace hexane {

// One graph of a context binary.
struct ContextGraph {
  std::string name;
  std::shared_ptr<const std::vector<uint8_t>> binary;
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  int64_t spill_fill_bytes = 0;  // 0 also if the binary does not say
  std::string sdk_version = {};
};

struct Precompiled {
  struct OtherNode {
    std::string name;
    std::string type;
  };
  struct Method {
    std::string name;
    std::vector<TensorSpec> inputs;
    std::vector<TensorSpec> outputs;
    std::vector<ContextGraph> graphs;
    std::vector<OtherNode> cpu_nodes = {};
    std::vector<uint8_t> wrapper = {};  // an ONNX model with an EPContext node for each graph
  };
  std::vector<Method> methods;
  std::optional<int> soc_model = {};
  std::optional<int> vtcm_mb = {};
};

// An ONNX model with EPContext nodes; none if the file is anything else.
std::optional<Precompiled> read_context_model(const ModelFile& file);

// An ExecuTorch program's methods that are one call to QNN, with their inputs and outputs in ExecuTorch's order;
// none if the file is anything else.
std::optional<Precompiled> read_pte(const ModelFile& file);

// A method that is one graph. The plugin matches inputs and outputs to the binary's by position alone.
Precompiled::Method wrap_graph(ContextGraph graph, std::vector<TensorSpec> inputs, std::vector<TensorSpec> outputs);

// A serialised EPContext node. Of the graphs that share a binary in one model, only the first is `main`.
std::string context_node(const ContextGraph& graph, bool main);

}  // namespace hexane
