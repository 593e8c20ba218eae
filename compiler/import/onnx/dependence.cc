#include "compiler/import/onnx/dependence.h"

#include <map>
#include <set>
#include <utility>

#include "compiler/import/onnx/attributes.h"
#include "compiler/import/onnx/order.h"

namespace hexane {
namespace {

// The inputs whose elements, and not just whose shapes, decide the shape of an output.
std::vector<int> shaping_inputs(const onnx::NodeProto& node) {
  static const std::map<std::string, std::vector<int>> inputs = {{"AffineGrid", {1}},
                                                                 {"BeamSearch", {0, 1, 2, 3, 4}},
                                                                 {"BifurcationDetector", {0, 1, 2, 3}},
                                                                 {"BlackmanWindow", {0}},
                                                                 {"CenterCropPad", {1}},
                                                                 {"Col2Im", {1, 2}},
                                                                 {"Compress", {1}},
                                                                 {"ConstantOfShape", {0}},
                                                                 {"ConvTransposeWithDynamicPads", {2}},
                                                                 {"CropAndResize", {3}},
                                                                 {"DFT", {1, 2}},
                                                                 {"Expand", {1}},
                                                                 {"ExpandDims", {1}},
                                                                 {"GreedySearch", {0, 1, 2}},
                                                                 {"HammingWindow", {0}},
                                                                 {"HannWindow", {0}},
                                                                 {"If", {0}},
                                                                 {"ImageDecoder", {0}},
                                                                 {"Loop", {0, 1}},
                                                                 {"MaxUnpool", {2}},
                                                                 {"MelWeightMatrix", {0, 1}},
                                                                 {"NonMaxSuppression", {0, 1, 2, 3, 4}},
                                                                 {"NonZero", {0}},
                                                                 {"OneHot", {1}},
                                                                 {"Pad", {1, 3}},
                                                                 {"Range", {0, 1, 2}},
                                                                 {"Reshape", {1}},
                                                                 {"Resize", {1, 2, 3}},
                                                                 {"STFT", {1, 3}},
                                                                 {"Sampling", {0, 1, 2}},
                                                                 {"SequenceAt", {1}},
                                                                 {"SequenceErase", {1}},
                                                                 {"SequenceInsert", {2}},
                                                                 {"Slice", {1, 2, 3, 4}},
                                                                 {"Split", {1}},
                                                                 {"SplitToSequence", {1}},
                                                                 {"Squeeze", {1}},
                                                                 {"StringNormalizer", {0}},
                                                                 {"StringSplit", {0}},
                                                                 {"Tile", {1}},
                                                                 {"Tokenizer", {0}},
                                                                 {"TopK", {1}},
                                                                 {"Unique", {0}},
                                                                 {"Unsqueeze", {1}},
                                                                 {"Upsample", {1}},
                                                                 {"WhisperBeamSearch", {0, 1, 2, 3, 4}}};
  if (node.op_type().starts_with("Reduce")) return {1};
  const auto found = inputs.find(node.op_type());
  return found != inputs.end() ? found->second : std::vector<int>();
}

// Follows data through nodes. Until it finds a shape that depends on data, every Shape is a constant.
class Taint {
 public:
  void add(const std::string& name) { data_.insert(name); }

  const onnx::NodeProto* follow(const onnx::NodeProto& node) {
    if (std::ranges::any_of(shaping_inputs(node), [&](int i) { return data_.contains(input_at(node, i)); }))
      return &node;
    bool gives_data = is_random(&node) || std::ranges::any_of(names_read_by(node), [&](const std::string& name) {
                        return data_.contains(name);
                      });
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (!attribute.has_g()) continue;
      if (const onnx::NodeProto* found = follow_body(node, attribute.g())) return found;
      for (const auto& output : attribute.g().output()) gives_data |= data_.contains(output.name());
    }
    if (gives_data && node.op_type() != "Shape" && node.op_type() != "Size" && node.op_type() != "SequenceLength") {
      for (const std::string& name : node.output()) {
        if (!name.empty()) add(name);
      }
    }
    return nullptr;
  }

 private:
  // A body's outputs come back as its inputs, so it is followed until nothing more is reached.
  const onnx::NodeProto* follow_body(const onnx::NodeProto& node, const onnx::GraphProto& body) {
    const int counters = node.op_type() == "Loop" ? 1 : 0;
    const int skipped = std::max(node.input_size() - body.input_size(), 0);  // an old Scan's lengths
    for (size_t known = SIZE_MAX; std::exchange(known, data_.size()) != data_.size();) {
      for (int i = counters; i < body.input_size(); ++i) {
        const bool comes_back = i - counters < body.output_size() && data_.contains(body.output(i - counters).name());
        if (comes_back || data_.contains(input_at(node, i + skipped))) add(body.input(i).name());
      }
      for (const onnx::NodeProto& inner : body.node()) {
        if (const onnx::NodeProto* found = follow(inner)) return found;
      }
    }
    const bool may_stop = counters > 0 && body.output_size() > 0 && data_.contains(body.output(0).name());
    return may_stop ? &node : nullptr;
  }

  std::set<std::string> data_;
};

}  // namespace

bool is_random(const onnx::NodeProto* node) {
  return node->op_type().starts_with("Random") || node->op_type() == "Multinomial" || node->op_type() == "Bernoulli";
}

const onnx::NodeProto* first_shaped_by_data(std::span<const onnx::NodeProto* const> nodes,
                                            const std::function<bool(const std::string&)>& is_data) {
  Taint taint;
  std::set<std::string> inner;
  for (const onnx::NodeProto* node : nodes) {
    for (const std::string& name : names_read_by(*node)) {
      if (!inner.contains(name) && is_data(name)) taint.add(name);
    }
    if (const onnx::NodeProto* found = taint.follow(*node)) return found;
    inner.insert(node->output().begin(), node->output().end());
  }
  return nullptr;
}

}  // namespace hexane
