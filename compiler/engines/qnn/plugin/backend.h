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

using Model = std::vector<uint8_t>;

// Changes whenever a library that could affect a context binary does.
std::string toolchain_identity();

// The plugin crashed or failed on a model, although it works on others.
class ModelError : public Error {
 public:
  explicit ModelError(const std::string& message) : Error(Code::kFailed, message) {}
};

class Backend {
 public:
  // `blocks` has it keep blockwise weights as integers, by making their scales whole multiples.
  Backend(const Soc& soc, bool fp16, const Cache* cache, bool blocks = false);

  // By the position in each node's tag.
  struct Verdict {
    std::optional<std::string> otherwise;  // why the model is refused, in case no one node is to blame
    std::map<size_t, std::string> refused;
    std::set<std::string> spelt_out;    // types that ONNX Runtime replaced by their definitions, as QNN lacks them
    std::set<size_t> unquantised;       // taken, but without their encodings
    std::optional<ContextGraph> graph;  // as `compile` would give it for this model alone
  };
  // Examining costs most of a compile. With `keep` it is one, and a model that is taken whole needs no other.
  Verdict examine(const Model& model, bool keep) const;

  // The graphs of one context binary, in which they share their weights. QNN must have no objection to any of the
  // models: the plugin crashes when it is asked to store one that it takes only in part.
  std::vector<ContextGraph> compile(std::span<const Model> models) const;

  // On the emulator. Nodes that QNN refuses run on the CPU.
  std::vector<Tensor> emulate(const Model& model, const std::vector<Tensor>& inputs,
                              const std::vector<TensorSpec>& outputs) const;
  // The same for a context binary. Inputs and outputs are in its order.
  std::vector<Tensor> emulate(const ContextGraph& graph, const std::vector<Tensor>& inputs,
                              const std::vector<TensorSpec>& outputs) const;

 private:
  // Fails unless the backend works at all.
  Worker::Outcome attempt(std::span<const Worker::Session> sessions, const std::vector<Tensor>* inputs = nullptr) const;
  bool takes_all(const Model& model) const;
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
