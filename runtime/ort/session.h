// ONNX Runtime, loaded when it is first needed, so that a package that does not use it runs without it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/base/tensor.h"

namespace hexane::ort {

struct Options {
  int threads = 0;  // 0 leaves it to ONNX Runtime
  bool optimise = true;
};

class Session {
 public:
  explicit Session(Bytes model, const Options& options = {});
  ~Session();

  const std::string& output_name(size_t output) const;

  // None if the output's shape is not known before running.
  std::optional<TensorSpec> output_spec(size_t output) const;

  // Inputs and outputs are in the model's order.
  std::vector<Tensor> run(std::span<const Tensor* const> inputs) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hexane::ort
