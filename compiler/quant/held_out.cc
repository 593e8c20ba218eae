#include "compiler/quant/held_out.h"

#include "compiler/quant/ranges.h"
#include "runtime/base/element_types.h"

namespace hexane {
namespace {

// With fewer, none can be spared.
constexpr size_t kFewestToHoldOut = 8;

bool has_float_weights(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes, [&](const Node& node) { return channels_of(graph, node) && !graph.values[node.inputs[1]].given; });
}

// Whether activations' ranges must come from the samples. Fails if there are too few for that.
bool check_samples(std::span<const Graph> methods, const Samples& samples, const Recipe& recipe) {
  for (const Graph& graph : methods) {
    const std::optional<ValueId> id = first_to_calibrate(graph);
    if (!id) continue;
    const std::string cause =
        std::ranges::any_of(graph.values, [](const Value& value) { return value.given.has_value(); })
            ? formatted("the model has no encoding of its own for '{}', so ", graph.values[*id].name)
            : "";
    if (samples.size() == 0)
      fail(Code::kUsage,
           "{}quantising needs sample inputs; give --calib a folder of typical images, .npy or .npz files", cause);
    if (recipe.is_auto() && samples.size() < kFewestToHoldOut) {
      fail(Code::kUsage,
           "{}auto needs at least {} calibration samples, to check its choices on some that it has not seen, but has "
           "{}; "
           "give more (100 is a good number), or name a recipe such as --quant 16a8w",
           cause, kFewestToHoldOut, samples.size());
    }
    return true;
  }
  return false;
}

size_t most_to_measure(std::span<const Graph> methods) { return affordable(4e11, work_of(methods), 6, 32); }

// The range of each input of each method, over some of the samples.
class InputRanges {
 public:
  InputRanges(const Samples& samples, size_t methods) : samples_(samples), methods_(methods) {}

  // Returns whether the sample was like those before it.
  bool add(size_t sample) {
    constexpr float kLeeway = 1.5F;
    bool is_alike = true;
    for (size_t method = 0; method < methods_; ++method) {
      if (!samples_.fits(sample, method)) continue;
      for (size_t input = 0; const Tensor& tensor : samples_.inputs(sample, method)) {
        const auto [known, is_new] = ranges_.try_emplace({method, input++}, Interval{0, 0});
        Interval& range = known->second;
        const Interval usual = range.scaled(kLeeway);
        is_alike &= !is_new;
        with_type(tensor.type(), [&]<typename T>(T) {
          for (const T element : tensor.values<T>()) {
            const auto x = static_cast<float>(element);
            is_alike &= x >= usual.low && x <= usual.high;
            range = range.hull({x, x});
          }
        });
      }
    }
    return is_alike;
  }

 private:
  const Samples& samples_;
  size_t methods_;
  std::map<std::pair<size_t, size_t>, Interval> ranges_;
};

std::vector<size_t> all_but(std::span<const size_t> excluded, size_t total) {
  std::vector<size_t> numbers = spread(total, total);
  std::erase_if(numbers, [&](size_t number) { return std::ranges::binary_search(excluded, number); });
  return numbers;
}

}  // namespace

Division divide(const Samples& samples, std::span<const Graph> methods, const Recipe& recipe) {
  if (!check_samples(methods, samples, recipe) && std::ranges::none_of(methods, has_float_weights))
    return hold_all_out(samples, methods);
  if (samples.size() < kFewestToHoldOut) return {{samples, samples.size()}, {samples, 0}};
  std::vector<size_t> held_out = spread(std::min(samples.size() / 4, most_to_measure(methods)), samples.size());
  InputRanges ranges(samples, methods.size());
  for (const size_t sample : all_but(held_out, samples.size())) ranges.add(sample);
  for (size_t& sample : held_out) {
    // One that goes far beyond all the others was given for its range, so its neighbour stands in.
    if (!ranges.add(sample)) --sample;
  }
  return {{samples, all_but(held_out, samples.size())}, {samples, held_out}};
}

Division hold_all_out(const Samples& samples, std::span<const Graph> methods) {
  return {{samples, 0}, {samples, most_to_measure(methods)}};
}

}  // namespace hexane
