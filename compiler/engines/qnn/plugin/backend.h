// Asks Qualcomm's compiler about QDQ models, for one chip. Its answers are cached.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/engines/qnn/plugin/worker.h"
#include "compiler/import/foreign/precompiled.h"
#include "runtime/base/cache.h"
#include "runtime/engines/qnn/qairt.h"
#include "runtime/soc/soc.h"

namespace hexane::qnn {

using OnnxBytes = std::vector<uint8_t>;

// Changes whenever a library that could affect a context binary does.
std::string toolchain_identity();

// The plugin crashed or failed on a model, although it works on others.
class ModelError : public Error {
 public:
  explicit ModelError(const std::string& message) : Error(Code::kFailed, message) {}
};

class Backend {
 public:
  // `blocks` keeps blockwise weights as integers (LPBQ), by making their scales whole multiples.
  Backend(const Soc& soc, bool fp16, const Cache* cache, bool blocks = false);

  // What QNN takes of a model. Nodes are known by the positions in their tags.
  struct Acceptance {
    std::optional<std::string> refusal;  // why the model is refused, even if no one node is the cause
    std::map<size_t, std::string> refused_nodes;
    std::set<std::string> inlined;      // types that ONNX Runtime replaced by their definitions, as QNN lacks them
    std::set<size_t> unquantised;       // taken, but without their encodings
    std::optional<ContextGraph> graph;  // as `compile` would give it for this model alone
  };
  // Examining costs most of a compile. With `keep`, it also compiles a model that QNN takes whole.
  Acceptance examine(const OnnxBytes& model, bool keep) const;

  // The graphs of one context binary, in which they share their weights. QNN must have no objection to any of the
  // models: the plugin crashes when it is asked to store one that it takes only in part.
  std::vector<ContextGraph> compile(std::span<const OnnxBytes> models) const;

  // Runs a model on the emulator. Nodes that QNN refuses run on the CPU.
  std::vector<Tensor> emulate(const OnnxBytes& model, const std::vector<Tensor>& inputs,
                              const std::vector<TensorSpec>& outputs) const;
  // The same for a context binary. Inputs and outputs are in its order.
  std::vector<Tensor> emulate(const ContextGraph& graph, const std::vector<Tensor>& inputs,
                              const std::vector<TensorSpec>& outputs) const;

 private:
  // Has the worker run the sessions. Fails if the backend does not work even on a minimal model.
  Worker::Outcome attempt(std::span<const Worker::Session> sessions, const std::vector<Tensor>* inputs = nullptr) const;
  std::vector<Tensor> run(const Worker::Session& session, const std::vector<Tensor>& inputs,
                          const std::vector<TensorSpec>& outputs) const;
  void through_cache(std::string_view task, std::span<const Bytes> subjects, const std::vector<Path>& results,
                     const std::function<void()>& produce) const;

  std::string soc_name_;
  ort::Settings settings_;
  const Cache* cache_;
  mutable Worker worker_;
  mutable bool has_worked_ = false;
};

}  // namespace hexane::qnn
