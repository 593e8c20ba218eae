#include "compiler/engines/qnn/checks/examples.h"

#include <set>

#include "compiler/engines/qnn/values.h"
#include "runtime/base/element_types.h"
#include "runtime/base/error.h"
#include "runtime/package/ranges.h"

namespace hexane::qnn {
namespace {

// The ranges to draw from. Integers are rounded down.
struct InputRanges {
  Interval floats;
  Interval integers;
};

// Tried in turn: the first shows most faults, and the last is the safest for a logarithm, a divisor or an index.
constexpr std::array<InputRanges, 3> kInputRanges{{{{-0.5F, 1.5F}, {0, 2}}, {{0.1F, 1}, {1, 2}}, {{0.1F, 1}, {0, 1}}}};

Tensor made_up(const Value& value, const InputRanges& ranges, std::mt19937& random) {
  Interval range = info(value.type).kind == 'f' ? ranges.floats : ranges.integers;
  if (value.encoding) range = interval_of(*value.encoding);
  Tensor tensor(value.type, value.shape);
  with_type(value.type, [&]<typename T>(T) {
    for (T& x : tensor.values<T>()) x = static_cast<T>(uniform(random, range.low, range.high));
  });
  return tensor;
}

}  // namespace

Examples::Examples(const Graph& graph, const Graph& encoded, const Samples* samples, size_t method)
    : graph_(graph), samples_(samples), method_(method) {
  constexpr double kWork = 6e10;
  constexpr size_t kMost = 64;
  const std::vector<size_t> fitting = samples != nullptr ? samples->fitting(method) : std::vector<size_t>();
  const size_t count = affordable(kWork, work_of({&graph, 1}), 4, kMost);
  for (const size_t index : spread(count, fitting.size())) numbers_.push_back(fitting[index]);
  if (!numbers_.empty()) return;

  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): a package must not depend on chance
  std::vector<Tensor> runnable;
  std::optional<std::string> failure;
  for (bool suits = false; const InputRanges& ranges : kInputRanges) {
    made_up_.clear();
    for (const ValueId id : graph.inputs) made_up_.push_back(made_up(encoded.values[id], ranges, random));
    try {
      observe(graph.outputs, [&](std::span<const TensorView> outputs) {
        suits = std::ranges::all_of(outputs, [](const TensorView& output) { return extent_of(output).nans == 0; });
        return false;
      });
      if (suits) return;
      runnable = made_up_;
    } catch (const std::exception& error) {
      failure = error.what();
    }
  }
  if (runnable.empty() && failure)
    fail("QNN's results cannot be checked, since the model does not run on made-up inputs; give --calib a real one: {}",
         *failure);
  made_up_ = std::move(runnable);
}

std::vector<Tensor> Examples::inputs(size_t example) const {
  return numbers_.empty() ? made_up_ : samples_->inputs(numbers_[example], method_);
}

Examples Examples::first_scaled(float factor) const {
  Examples result = *this;
  result.numbers_.clear();
  result.made_up_ = inputs(0);
  for (Tensor& input : result.made_up_) {
    if (input.type() != DataType::kFloat32) continue;
    for (float& x : input.values<float>()) x *= factor;
  }
  return result;
}

void Examples::observe(const std::vector<ValueId>& wanted, const Visitor& visit) const {
  std::set<ValueId> computed(wanted.begin(), wanted.end());
  for (const ValueId id : graph_.inputs) computed.erase(id);
  const Interpreter interpreter(graph_, graph_.nodes, graph_.inputs, {computed.begin(), computed.end()});
  bool goes_on = true;
  for (size_t example = 0; example < size() && goes_on; ++example) {
    const std::vector<Tensor> tensors = inputs(example);
    const std::vector<TensorView> given(tensors.begin(), tensors.end());
    interpreter.run(given, [&](std::span<const TensorView> results) {
      std::map<ValueId, const TensorView*> seen;
      for (size_t i = 0; i < given.size(); ++i) seen[graph_.inputs[i]] = &given[i];
      for (size_t i = 0; i < results.size(); ++i) seen[interpreter.outputs()[i]] = &results[i];
      goes_on = visit(map_to_vector(wanted, [&](ValueId id) { return *seen.at(id); }));
    });
  }
}

}  // namespace hexane::qnn
