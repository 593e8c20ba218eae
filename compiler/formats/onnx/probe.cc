#include "compiler/formats/onnx/probe.h"

#include <random>
#include <set>

#include "compiler/formats/onnx/onnx.h"
#include "compiler/formats/onnx/tensors.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// Zeros, then ones, then noise.
Tensor made_up(const TensorSpec& spec, unsigned trial) {
  std::minstd_rand random(trial);
  Tensor tensor(DataType::kFloat32, spec.shape);
  for (float& value : tensor.values<float>()) {
    const float noise =
        info(spec.type).kind == 'f' ? static_cast<float>(random() % 4096) / 1024 - 2 : static_cast<float>(random() % 2);
    value = trial < 2 ? static_cast<float>(trial) : noise;
  }
  return converted(tensor, spec.type);
}

}  // namespace

Probe::Probe(Graph& graph, Node node, std::vector<std::string> outputs) : outputs_(std::move(outputs)) {
  const size_t known = graph.values.size();
  for (const std::string& name : outputs_) {
    node.outputs.push_back(graph.values.size());
    graph.values.push_back({{name, DataType::kFloat32, {}}});
  }
  std::set<ValueId> distinct(node.inputs.begin(), node.inputs.end());
  std::erase_if(distinct, [&](ValueId id) { return graph.values[id].constant != nullptr; });
  const std::vector variables(distinct.begin(), distinct.end());
  variables_ = graph.specs(variables);
  const std::vector model = export_onnx(graph, {&node, 1}, variables, node.outputs);
  graph.values.resize(known);
  within("ONNX Runtime refuses it", [&] { session_.emplace(model, ort::Options{.threads = 1, .optimise = false}); });
}

bool Probe::gives_tensors() const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!is_known_type(session_->output_type(i))) return false;
  }
  return true;
}

Probe::Specs Probe::inferred() const {
  std::vector<TensorSpec> specs;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const std::optional<TensorSpec> spec = session_->output_spec(i);
    if (!spec) return std::nullopt;
    spec->bytes();  // checks the limits
    specs.push_back(*spec);
  }
  return specs;
}

Probe::Specs Probe::observed() const {
  constexpr unsigned kTrials = 4;
  std::vector<std::vector<TensorSpec>> seen;
  for (unsigned trial = 0; trial < kTrials; ++trial) {
    std::vector<Tensor> inputs;
    std::vector<const Tensor*> pointers;
    inputs.reserve(variables_.size());
    pointers.reserve(variables_.size());
    for (const TensorSpec& spec : variables_) pointers.push_back(&inputs.emplace_back(made_up(spec, trial)));
    try {
      const std::vector<Tensor> results = session_->run(pointers);
      std::vector<TensorSpec>& specs = seen.emplace_back();
      for (size_t i = 0; i < results.size(); ++i) specs.push_back({outputs_[i], results[i].type(), results[i].shape()});
    } catch (const std::exception&) {
      continue;  // Made-up inputs need not be valid ones.
    }
    if (!std::ranges::equal(seen.front(), seen.back(), {}, &TensorSpec::shape, &TensorSpec::shape)) return std::nullopt;
  }
  return seen.size() > 1 ? Specs(seen.front()) : std::nullopt;
}

std::vector<Tensor> Probe::evaluate() const {
  inferred();  // refuses an outsize constant before it is made
  return session_->run({});
}

}  // namespace hexane
