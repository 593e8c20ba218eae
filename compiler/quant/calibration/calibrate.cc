#include "compiler/quant/calibration/calibrate.h"

#include <set>

#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/flow.h"
#include "compiler/quant/weights/im2col.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// The size of one Hessian, which serves the layers of all methods that see the same patches.
struct HessianPlan {
  size_t groups = 0;
  size_t row = 0;
  size_t taps = 0;
  size_t pixels = 0;  // in all samples
  size_t block = 0;
  size_t observations = 0;

  // A block needs several observations for each of its inputs, and holds whole channels where it can.
  void choose_block(size_t largest_block) {
    constexpr size_t kCheapElements = 1 << 22;
    const size_t most = std::max<size_t>(std::min(largest_block, pixels / 4), 1);
    const size_t unit = taps <= most ? taps : 1;
    const size_t blocks = (row / unit + most / unit - 1) / (most / unit);
    block = (row / unit + blocks - 1) / blocks * unit;
    observations = std::min(pixels, std::max({8 * block, kCheapElements / (groups * row), size_t{1024}}));
  }

  double elements() const { return static_cast<double>(groups * row * block); }
};

// One for each kind of patches. Weights with a QDQ encoding need no Hessian.
std::vector<Im2col> distinct_im2cols(const Graph& graph) {
  std::vector<Im2col> all;
  std::set<std::string> keys;
  for (const Node& node : graph.nodes) {
    if (!channels_of(graph, node) || graph.values[node.inputs[1]].qdq) continue;
    const Im2col im2col(graph, node);
    if (im2col.pixels() > 0 && im2col.channels().row > 0 && keys.insert(im2col.key()).second) all.push_back(im2col);
  }
  return all;
}

// Blocks are as large as the budgets allow. Small layers, which are often the most sensitive, keep their whole Hessian.
void plan_blocks(std::map<std::string, HessianPlan>& plans) {
  constexpr double kMostWork = 6e11;
  constexpr double kMostElements = 2e8;
  for (size_t largest = 2304; largest > 0; largest /= 2) {
    double work = 0;
    double elements = 0;
    for (auto& [key, plan] : plans) {
      plan.choose_block(largest);
      elements += plan.elements();
      work += plan.elements() * static_cast<double>(plan.observations);
    }
    if (work <= kMostWork && elements <= kMostElements) return;
  }
}

void add_rows(const wire::Layout& layout, std::span<const float> scores, RowPeaks& peaks) {
  for (size_t row = 0; row < layout.pixels() && layout.channels > 0; ++row) {
    const float* first = &scores[pixel_offset(layout, row)];
    float peak = -INFINITY;
    for (size_t i = 0; i < layout.channels && peak < peaks.of_unmasked; ++i)
      peak = std::max(peak, first[i * layout.inner]);
    peaks.of_all = std::min(peaks.of_all, peak);
    if (peak > -kMaskSize) peaks.of_unmasked = std::min(peaks.of_unmasked, peak);
  }
}

bool is_softmax(const Graph& graph, const Node& node) {
  return node.op == Op::kSoftmax && is_activation(graph.values[node.inputs[0]]);
}

// The values that `record_values` and the Hessians need.
std::vector<ValueId> values_to_observe(const Graph& graph, const Flow& flow, std::span<const Im2col> im2cols) {
  std::vector<ValueId> ids = computed_values(graph);
  std::erase_if(ids, [&](ValueId id) {
    const bool is_input = flow.producer(id) == nullptr;
    return !is_activation(graph.values[id]) || (!is_input && flow.group[id] != id);
  });
  for (const Node& node : graph.nodes) {
    if (is_softmax(graph, node)) ids.push_back(node.inputs[0]);
  }
  for (const Im2col& im2col : im2cols) ids.push_back(im2col.input());
  return ids;
}

// Adds one run to the histograms and row peaks.
void record_values(const Graph& graph, const Flow& flow, const Seen& seen, Statistics& statistics) {
  for (const auto& [id, values] : seen) {
    if (flow.group[id] == id) statistics.histograms[graph.values[id].name].add(values);
  }
  // The model may make NaNs on purpose, but in a sample they are a mistake.
  for (const ValueId id : graph.inputs) {
    if (seen.contains(id) && std::ranges::any_of(seen.at(id), [](float x) { return std::isnan(x); }))
      fail("value '{}': it has infinities or NaNs, which cannot be quantised; leave this sample out",
           graph.values[id].name);
  }
  for (const Node& node : graph.nodes) {
    if (is_softmax(graph, node))
      add_rows(softmax_rows(graph, node), seen.at(node.inputs[0]),
               statistics.row_peaks[graph.values[node.outputs[0]].name]);
  }
}

}  // namespace

wire::Layout softmax_rows(const Graph& graph, const Node& node) {
  return split_at(graph.values[node.inputs[0]].shape, softmax_axis(graph, node));
}

Statistics calibrate(std::span<const Graph> methods, const Samples& samples) {
  const std::vector<Flow> flows(methods.begin(), methods.end());
  std::vector<std::vector<Im2col>> im2cols;
  std::map<std::string, HessianPlan> plans;
  for (size_t method = 0; method < methods.size(); ++method) {
    const size_t visits = samples.fitting(method).size();
    for (const Im2col& im2col : im2cols.emplace_back(distinct_im2cols(methods[method]))) {
      const HessianPlan shape{im2col.channels().groups, im2col.channels().row, im2col.taps()};
      if (visits > 0) plans.emplace(im2col.key(), shape).first->second.pixels += visits * im2col.pixels();
    }
  }
  plan_blocks(plans);

  Statistics statistics;
  for (const auto& [key, plan] : plans) statistics.hessians.try_emplace(key, plan.groups, plan.row, plan.block);
  std::vector<float> patches;
  const auto wanted = [&](size_t method) { return values_to_observe(methods[method], flows[method], im2cols[method]); };
  const auto visit = [&](size_t sample, size_t method, const Seen& seen) {
    record_values(methods[method], flows[method], seen, statistics);
    for (const Im2col& im2col : im2cols[method]) {
      const HessianPlan& plan = plans.at(im2col.key());
      const size_t count = (plan.observations * im2col.pixels() + plan.pixels - 1) / plan.pixels;
      im2col.gather(seen.at(im2col.input()), count, sample, patches);
      statistics.hessians.at(im2col.key()).add(patches, count);
    }
  };
  observe(methods, samples, {"calibrating", wanted, visit});
  for (auto& [key, hessian] : statistics.hessians) hessian.factorise();
  return statistics;
}

void complete_histograms(std::span<const Graph> methods, const Samples& samples, Statistics& statistics) {
  std::vector<std::vector<ValueId>> missing;
  for (const Graph& graph : methods) {
    std::vector<ValueId>& ids = missing.emplace_back();
    for (const Node& node : graph.nodes) std::ranges::copy(activations_of(graph, node), std::back_inserter(ids));
    std::erase_if(ids, [&](ValueId id) { return statistics.histograms.contains(graph.values[id].name); });
  }
  if (std::ranges::all_of(missing, &std::vector<ValueId>::empty)) return;
  observe(methods, samples,
          {"calibrating", [&](size_t method) { return missing[method]; },
           [&](size_t, size_t method, const Seen& seen) {
             for (const auto& [id, values] : seen) statistics.histograms[methods[method].values[id].name].add(values);
           }});
}

}  // namespace hexane
