// Finds the shapes that depend on a model's input data, and so can never be taken from a trial run.
#include <set>
#include <utility>

#include "compiler/import/onnx/node_session.h"

namespace hexane {
namespace {

// The inputs whose elements, and not just whose shapes, decide the shape of an output.
std::vector<int> shaping_inputs(const onnx::NodeProto& node) {
  static const std::pair<std::vector<int>, std::set<std::string>> table[] = {
      {{0},
       {"BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "If", "ImageDecoder", "NonZero",
        "StringNormalizer", "StringSplit", "Tokenizer", "Unique"}},
      {{1},
       {"AffineGrid", "CenterCropPad", "Compress", "Expand", "ExpandDims", "OneHot", "Reshape", "SequenceAt",
        "SequenceErase", "Split", "SplitToSequence", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"}},
      {{2}, {"ConvTransposeWithDynamicPads", "MaxUnpool", "SequenceInsert"}},
      {{3}, {"CropAndResize"}},
      {{0, 1}, {"Loop", "MelWeightMatrix"}},
      {{1, 2}, {"Col2Im", "DFT"}},
      {{1, 3}, {"Pad", "STFT"}},
      {{0, 1, 2}, {"GreedySearch", "Range", "Sampling"}},
      {{1, 2, 3}, {"Resize"}},
      {{0, 1, 2, 3}, {"BifurcationDetector"}},
      {{1, 2, 3, 4}, {"Slice"}},
      {{0, 1, 2, 3, 4}, {"BeamSearch", "NonMaxSuppression", "WhisperBeamSearch"}}};
  for (const auto& [inputs, types] : table) {
    if (types.contains(node.op_type())) return inputs;
  }
  return node.op_type().starts_with("Reduce") ? std::vector{1} : std::vector<int>();
}

// Taint analysis: follows input data through nodes. Until a shape depends on data, every Shape's output is a constant.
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
  // A body's outputs come back as its inputs, so this iterates to a fixed point.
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

const onnx::NodeProto* first_shaped_by_data(const NodeProtos& nodes,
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
