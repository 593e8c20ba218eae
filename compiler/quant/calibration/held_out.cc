#include "compiler/quant/calibration/held_out.h"

#include <ranges>
#include <set>

#include "compiler/quant/calibration/ranges.h"
#include "runtime/base/element_types.h"

namespace hexane {
namespace {

// With fewer samples, none can be spared.
constexpr size_t kFewestToHoldOut = 8;

bool has_float_weights(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes, [&](const Node& node) { return channels_of(graph, node) && !graph.values[node.inputs[1]].qdq; });
}

// Whether activations' ranges must come from the samples. Fails if there are too few for that.
bool check_samples(std::span<const Graph> methods, const Samples& samples, const Recipe& recipe) {
  for (const Graph& graph : methods) {
    const std::optional<ValueId> id = first_to_calibrate(graph);
    if (!id) continue;
    const std::string cause = has_qdq_encodings(graph) ? formatted("the model has no encoding of its own for '{}', so ",
                                                                   graph.values[*id].name)
                                                       : "";
    if (samples.size() == 0)
      fail(Code::kUsage,
           "{}quantising needs sample inputs; give --calib a folder of typical images, .npy or .npz files", cause);
    if (recipe.is_auto() && samples.size() < kFewestToHoldOut) {
      fail(Code::kUsage,
           "{}auto needs at least {} calibration samples, to check its choices on some that it has not seen, but has "
           "{}; give more (100 is a good number), or name a recipe such as --quant 16a8w",
           cause, kFewestToHoldOut, samples.size());
    }
    return true;
  }
  return false;
}

size_t most_to_measure(std::span<const Graph> methods) { return affordable(4e11, work_of(methods), 6, 32); }

// By method and input.
using SeenRanges = std::map<std::pair<size_t, size_t>, Interval>;

// Widens the ranges to hold a sample. Returns whether it was like those before it.
bool add_sample(const Samples& samples, size_t sample, size_t methods, SeenRanges& ranges) {
  constexpr float kLeeway = 1.5F;
  bool is_alike = true;
  for (size_t method = 0; method < methods; ++method) {
    if (!samples.fits(sample, method)) continue;
    for (size_t input = 0; const Tensor& tensor : samples.inputs(sample, method)) {
      const auto [known, is_new] = ranges.try_emplace({method, input++}, Interval{0, 0});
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

// Samples that fit the same methods go together.
std::vector<std::vector<size_t>> by_methods(const Samples& samples, size_t methods) {
  std::map<std::vector<bool>, std::vector<size_t>> groups;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    std::vector<bool> fits(methods);
    for (size_t method = 0; method < methods; ++method) fits[method] = samples.fits(sample, method);
    groups[fits].push_back(sample);
  }
  const auto lists = groups | std::views::values;
  return {lists.begin(), lists.end()};
}

using Steps = std::vector<size_t>;

// Errors in a state build up, so a stream is measured from its start, and for far more steps than other models.
size_t most_steps_to_measure(std::span<const Graph> methods) { return affordable(4e11, work_of(methods), 32, 4096); }

// Holds out whole sequences. If they are few, it holds out the last quarter of each, to which the rest leads in.
SampleSplit split_sequences(const Samples& samples, std::span<const Graph> methods) {
  constexpr size_t kShare = 4;
  std::vector<Steps> sequences = samples.sequences();
  const bool are_few = sequences.size() < kShare;
  std::vector<size_t> picked = spread(are_few ? sequences.size() : sequences.size() / kShare, sequences.size());
  if (!are_few) {
    // As with single samples, one that goes far beyond the others was given for its range.
    SeenRanges ranges;
    const auto add = [&](size_t sequence) {
      const auto is_unlike = [&](size_t step) { return !add_sample(samples, step, methods.size(), ranges); };
      return std::ranges::count_if(sequences[sequence], is_unlike) == 0;
    };
    for (size_t sequence = 0; sequence < sequences.size(); ++sequence) {
      if (!std::ranges::binary_search(picked, sequence)) add(sequence);
    }
    for (size_t& sequence : picked) sequence -= add(sequence) ? 0 : 1;
  }

  Steps run;
  std::set<size_t> lead_ins;
  for (size_t left = most_steps_to_measure(methods); const size_t sequence : picked) {
    const Steps& steps = sequences[sequence];
    const size_t count = std::min(steps.size(), left);
    left -= count;
    run.insert(run.end(), steps.begin(), steps.begin() + static_cast<ptrdiff_t>(count));
    if (are_few)
      lead_ins.insert(run.end() - static_cast<ptrdiff_t>(count), run.end() - static_cast<ptrdiff_t>(count / kShare));
  }
  Steps fitted = spread(samples.size(), samples.size());
  std::erase_if(fitted, [&](size_t step) { return std::ranges::binary_search(run, step) && !lead_ins.contains(step); });
  return {{samples, fitted}, {samples, lead_ins.size() < run.size() ? run : Steps(), lead_ins}, {samples, run}};
}

}  // namespace

SampleSplit split_samples(const Samples& samples, std::span<const Graph> methods, const Recipe& recipe) {
  if (!check_samples(methods, samples, recipe) && std::ranges::none_of(methods, has_float_weights))
    return hold_all_out(samples, methods);
  if (samples.size() < kFewestToHoldOut) return {{samples, samples.size()}, {samples, 0}, {samples, samples.size()}};
  if (!methods.front().ties.empty()) return split_sequences(samples, methods);

  const size_t total = std::min(samples.size() / 4, most_to_measure(methods));
  std::map<size_t, size_t> neighbours;  // for each sample that is picked
  std::set<size_t> evaluated;
  for (const std::vector<size_t>& group : by_methods(samples, methods.size())) {
    if (group.size() == 1) evaluated.insert(group.front());
    for (const size_t i :
         spread(group.size() > 1 ? std::max<size_t>(total * group.size() / samples.size(), 1) : 0, group.size()))
      neighbours[group[i]] = group[i - 1];
  }
  SeenRanges ranges;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    if (!neighbours.contains(sample)) add_sample(samples, sample, methods.size(), ranges);
  }
  // A sample that goes far beyond all the others was given for its range, so its neighbour is held out instead.
  std::set<size_t> held_out;
  for (const auto [sample, neighbour] : neighbours)
    held_out.insert(add_sample(samples, sample, methods.size(), ranges) ? sample : neighbour);

  std::vector<size_t> fitted = spread(samples.size(), samples.size());
  std::erase_if(fitted, [&](size_t sample) { return held_out.contains(sample); });
  constexpr size_t kFewestToEvaluate = 6;
  for (const size_t i : spread(kFewestToEvaluate - std::min(held_out.size(), kFewestToEvaluate), fitted.size()))
    evaluated.insert(fitted[i]);
  evaluated.insert(held_out.begin(), held_out.end());
  return {{samples, fitted},
          {samples, std::vector(held_out.begin(), held_out.end())},
          {samples, std::vector(evaluated.begin(), evaluated.end())}};
}

SampleSplit hold_all_out(const Samples& samples, std::span<const Graph> methods) {
  if (!methods.front().ties.empty()) {
    const size_t count = std::min(samples.size(), most_steps_to_measure(methods));
    return {{samples, 0}, {samples, spread(count, count)}, {samples, spread(count, count)}};
  }
  std::vector<size_t> held_out;
  for (const std::vector<size_t>& group : by_methods(samples, methods.size())) {
    for (const size_t i :
         spread(std::max<size_t>(most_to_measure(methods) * group.size() / samples.size(), 1), group.size()))
      held_out.push_back(group[i]);
  }
  return {{samples, 0}, {samples, held_out}, {samples, held_out}};
}

}  // namespace hexane
