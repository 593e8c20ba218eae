#include "compiler/import/onnx/node_session.h"

#include <random>
#include <set>

#include "compiler/import/onnx/census.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/import/onnx/tensors.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

constexpr unsigned kTrials = 5;

// Zeros, ones, and then noise of three sizes. Integers stay 0 or 1, since they may be indices.
Tensor made_up(const TensorSpec& spec, unsigned trial) {
  constexpr float kSizes[kTrials] = {0, 1, 1, 2, 1000};
  std::minstd_rand random(trial);
  Tensor tensor(DataType::kFloat32, spec.shape);
  for (float& value : tensor.values<float>()) {
    const float noise = info(spec.type).kind == 'f' ? kSizes[trial] * (static_cast<float>(random() % 4096) / 2048 - 1)
                                                    : static_cast<float>(random() % 2);
    value = trial < 2 ? kSizes[trial] : noise;
  }
  return converted(tensor, spec.type);
}

}  // namespace

NodeSession::NodeSession(Graph& graph, Node node, Strings outputs, Scope scope) : outputs_(std::move(outputs)) {
  const size_t known = graph.values.size();
  for (const std::string& name : outputs_) {
    node.outputs.push_back(graph.values.size());
    graph.values.push_back({{name, DataType::kFloat32, {}}});
  }
  std::set<ValueId> distinct(node.inputs.begin(), node.inputs.end());
  std::erase_if(distinct, [&](ValueId id) { return graph.values[id].constant != nullptr; });
  const std::vector variables = scope == Scope::kGraph ? graph.inputs : std::vector(distinct.begin(), distinct.end());
  std::vector<Node> nodes = scope == Scope::kGraph ? graph.nodes : std::vector<Node>();
  nodes.push_back(node);
  variables_ = graph.specs(variables);
  const std::vector model = export_onnx(graph, nodes, variables, node.outputs);
  graph.values.resize(known);
  within("ONNX Runtime refuses it", [&] { session_.emplace(model, ort::Options{.threads = 1, .optimise = false}); });
}

bool NodeSession::gives_tensors() const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!is_known_type(session_->output_type(i))) return false;
  }
  return true;
}

NodeSession::Specs NodeSession::inferred() const {
  std::vector<TensorSpec> specs;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const std::optional<TensorSpec> spec = session_->output_spec(i);
    if (!spec) return std::nullopt;
    spec->bytes();  // checks the limits
    specs.push_back(*spec);
  }
  return specs;
}

std::vector<Tensor> NodeSession::run(unsigned trial) const {
  return ort::outputs_of(*session_, map_to_vector(variables_, [&](const auto& spec) { return made_up(spec, trial); }));
}

NodeSession::Specs NodeSession::try_inputs(unsigned trial) const {
  try {
    std::vector<TensorSpec> specs;
    for (const Tensor& result : run(trial)) specs.push_back({outputs_[specs.size()], result.type(), result.shape()});
    return specs;
  } catch (const std::exception&) {
    return std::nullopt;  // Made-up inputs need not be valid ones.
  }
}

NodeSession::Specs NodeSession::observed() const {
  // Ones come first, since a mask of them selects the most.
  for (const unsigned trial : {1, 2, 0}) {
    if (Specs specs = try_inputs(trial)) return specs;
  }
  return std::nullopt;
}

std::vector<std::vector<TensorSpec>> NodeSession::all_observed() const {
  std::vector<std::vector<TensorSpec>> all;
  for (unsigned trial = 0; trial < kTrials; ++trial) {
    if (Specs seen = try_inputs(trial)) all.push_back(std::move(*seen));
  }
  return all;
}

bool NodeSession::always_gives(const std::vector<TensorSpec>& specs) const {
  return std::ranges::all_of(all_observed(), [&](const std::vector<TensorSpec>& seen) {
    return std::ranges::equal(seen, specs, {}, &TensorSpec::shape, &TensorSpec::shape);
  });
}

std::vector<Tensor> NodeSession::evaluate() const {
  // An outsize constant is refused before it is made.
  for (const TensorSpec& spec : inferred().value_or(std::vector<TensorSpec>()))
    check_model_bytes("its constant result takes", spec.bytes());
  return run(0);
}

}  // namespace hexane
