#pragma once

#include "runtime/ort/session.h"

namespace hexane {

// Runs a model in ONNX Runtime, whose time to load and plan a graph grows faster than its nodes. So a long model is cut
// into chunks, with a session for each. Its nodes must be in an order that they can run in.
class ChunkedSession {
 public:
  ChunkedSession(Bytes model, const ort::Options& options);

  // As ort::Session::run and ort::outputs_of.
  void run(std::span<const TensorView> inputs, const std::function<void(std::span<const TensorView>)>& read) const;
  std::vector<Tensor> run(std::span<const Tensor* const> inputs) const;

 private:
  class Cutter;

  struct Chunk {
    std::unique_ptr<ort::Session> session;
    std::vector<std::string> inputs = {};
    std::vector<std::string> outputs = {};
    std::vector<std::string> finished = {};  // the inputs that no later chunk needs
  };

  std::optional<ort::Session> whole_;  // for a short model, which has no chunks
  std::vector<Chunk> chunks_;
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
};

}  // namespace hexane
