#include "compiler/quant/held_out.h"

#include "runtime/base/element_types.h"

namespace hexane {
namespace {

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

Division divide(const Samples& samples, std::span<const Graph> methods) {
  if (samples.size() < kFewestToHoldOut) return {{samples, samples.size()}, {samples, 0}};
  std::vector<size_t> held_out = spread(std::min(samples.size() / 4, most_to_measure(methods)), samples.size());
  InputRanges ranges(samples, methods.size());
  for (const size_t sample : all_but(held_out, samples.size())) ranges.add(sample);
  for (size_t& sample : held_out) {
    if (!ranges.add(sample)) --sample;  // its neighbour stands in
  }
  return {{samples, all_but(held_out, samples.size())}, {samples, held_out}};
}

Division hold_all_out(const Samples& samples, std::span<const Graph> methods) {
  return {{samples, 0}, {samples, most_to_measure(methods)}};
}

}  // namespace hexane
