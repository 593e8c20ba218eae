#include "compiler/quant/calibration/calibrate.h"

#include <set>

#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/flow.h"
#include "compiler/quant/weights/im2col.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// The layers of all methods that see the same patches.
struct Layer {
  size_t groups = 0;
  size_t row = 0;
  size_t taps = 0;
  size_t pixels = 0;  // in all samples
  size_t block = 0;
  size_t observations = 0;

  // A block needs several observations for each of its inputs, and holds whole channels where it can.
  void plan(size_t largest_block) {
    constexpr size_t kCheapElements = 1 << 22;
    const size_t most = std::max<size_t>(std::min(largest_block, pixels / 4), 1);
    const size_t unit = taps <= most ? taps : 1;
    const size_t blocks = (row / unit + most / unit - 1) / (most / unit);
    block = (row / unit + blocks - 1) / blocks * unit;
    observations = std::min(pixels, std::max({8 * block, kCheapElements / (groups * row), size_t{1024}}));
  }

  double elements() const { return static_cast<double>(groups * row * block); }
};

struct Reader {
  ValueId input;
  Patches patches;
};

// One for each kind of patches. Weights that are given need none.
std::vector<Reader> find_readers(const Graph& graph) {
  std::vector<Reader> readers;
  std::set<std::string> keys;
  for (const Node& node : graph.nodes) {
    if (!channels_of(graph, node) || graph.values[node.inputs[1]].qdq) continue;
    const Patches patches(graph, node);
    if (patches.pixels() > 0 && patches.channels().row > 0 && keys.insert(patches.key()).second)
      readers.push_back({node.inputs[0], patches});
  }
  return readers;
}

// Blocks are as large as the budgets allow. Small layers keep their whole covariance, and they are often the touchiest.
void plan_blocks(std::map<std::string, Layer>& layers) {
  constexpr double kMostWork = 6e11;
  constexpr double kMostElements = 2e8;
  for (size_t largest = 2304; largest > 0; largest /= 2) {
    double work = 0;
    double elements = 0;
    for (auto& [key, layer] : layers) {
      layer.plan(largest);
      elements += layer.elements();
      work += layer.elements() * static_cast<double>(layer.observations);
    }
    if (work <= kMostWork && elements <= kMostElements) return;
  }
}

void add_rows(const wire::Layout& layout, std::span<const float> scores, RowPeaks& peaks) {
  for (size_t row = 0; row < layout.pixels() && layout.channels > 0; ++row) {
    const float* first = &scores[row / layout.inner * layout.channels * layout.inner + row % layout.inner];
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

class Calibrator {
 public:
  Calibrator(std::span<const Graph> methods, const Samples& samples) : methods_(methods) {
    for (size_t method = 0; method < methods.size(); ++method) {
      flows_.emplace_back(methods[method]);
      size_t visits = 0;
      for (size_t sample = 0; sample < samples.size(); ++sample) visits += samples.fits(sample, method);
      for (const auto& [input, patches] : readers_.emplace_back(find_readers(methods[method]))) {
        if (visits == 0) continue;
        const Layer shape{patches.channels().groups, patches.channels().row, patches.taps()};
        Layer& layer = layers_.emplace(patches.key(), shape).first->second;
        layer.pixels += visits * patches.pixels();
      }
    }
    plan_blocks(layers_);
    for (const auto& [key, layer] : layers_)
      statistics_.hessians.try_emplace(key, layer.groups, layer.row, layer.block);
  }

  std::vector<ValueId> wanted(size_t method) const {
    const Graph& graph = methods_[method];
    std::vector<ValueId> ids;
    const auto add_leader = [&](ValueId id) {
      if (is_activation(graph.values[id]) && flows_[method].leader[id] == id) ids.push_back(id);
    };
    std::ranges::copy_if(graph.inputs, std::back_inserter(ids),
                         [&](ValueId id) { return is_activation(graph.values[id]); });
    for (const Node& node : graph.nodes) {
      std::ranges::for_each(node.outputs, add_leader);
      if (is_softmax(graph, node)) ids.push_back(node.inputs[0]);
    }
    for (const Reader& reader : readers_[method]) ids.push_back(reader.input);
    return ids;
  }

  void visit(size_t sample, size_t method, const Seen& seen) {
    const Graph& graph = methods_[method];
    for (const auto& [id, values] : seen) {
      if (flows_[method].leader[id] == id) statistics_.histograms[graph.values[id].name].add(values);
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
                 statistics_.row_peaks[graph.values[node.outputs[0]].name]);
    }
    for (const auto& [input, patches] : readers_[method]) {
      const Layer& layer = layers_.at(patches.key());
      const size_t count = (layer.observations * patches.pixels() + layer.pixels - 1) / layer.pixels;
      patches.gather(seen.at(input), count, sample, buffer_);
      statistics_.hessians.at(patches.key()).add(buffer_, count);
    }
  }

  Statistics finish() && {
    for (auto& [key, covariance] : statistics_.hessians) covariance.factorise();
    return std::move(statistics_);
  }

 private:
  std::span<const Graph> methods_;
  std::vector<Flow> flows_;
  std::vector<std::vector<Reader>> readers_;
  std::map<std::string, Layer> layers_;
  std::vector<float> buffer_;
  Statistics statistics_;
};

}  // namespace

wire::Layout softmax_rows(const Graph& graph, const Node& node) {
  return split_at(graph.values[node.inputs[0]].shape, softmax_axis(graph, node));
}

Statistics calibrate(std::span<const Graph> methods, const Samples& samples) {
  Calibrator calibrator(methods, samples);
  observe(methods, samples,
          {"calibrating", std::bind_front(&Calibrator::wanted, &calibrator),
           std::bind_front(&Calibrator::visit, &calibrator)});
  return std::move(calibrator).finish();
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
