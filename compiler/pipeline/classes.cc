#include "compiler/pipeline/classes.h"

#include <ranges>
#include <set>

#include "compiler/import/text_file.h"
#include "compiler/quant/analysis/flow.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

// If this value holds the indices of an ArgMax or its like: how many elements that chose among.
std::optional<int64_t> choices_behind(const Graph& graph, ValueId value) {
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (node.inputs.empty() || std::ranges::count(node.outputs, value) == 0) continue;
    if (const std::optional<int64_t> count = choice_count(graph, node, value)) return count;
    if (!node.is_any({Op::kCast, Op::kExpand, Op::kGather, Op::kReshape, Op::kResize, Op::kSlice, Op::kTranspose}))
      break;
    value = node.inputs[0];
  }
  return std::nullopt;
}

// The classes of scores may lie along any axis, and a map's one channel may tell two apart.
std::set<int64_t> class_counts(const TensorSpec& scores) {
  if (scores.type == DataType::kInt64) return {};  // indices, not scores
  std::set<int64_t> counts(scores.shape.begin(), scores.shape.end());
  if (is_class_vector(scores)) counts.erase(1);
  if (scores.shape.size() == 4 && (scores.shape[1] == 1 || scores.shape[3] == 1) && !is_class_vector(scores))
    counts.insert(2);
  return counts;
}

std::string summary_of(const std::vector<std::string>& names) {
  const size_t named = names.size() - std::ranges::count(names, "");
  if (named < names.size()) return formatted("{}, for classes up to {}", plural(named, "label"), names.size() - 1);
  return formatted("{}, from '{}' to '{}'", plural(named, "label"), printable(names.front()), printable(names.back()));
}

}  // namespace

bool is_class_vector(const TensorSpec& output) {
  return output.type == DataType::kFloat32 && element_count(output.shape) > 1 && class_count(output.shape) > 1 &&
         (output.shape.size() == 2 || class_count(output.shape) == element_count(output.shape));
}

std::optional<YoloLayout> yolo_layout(const Shape& output, const ImageLayout& image) {
  if (output.size() != 3 || output[0] == 0) return std::nullopt;
  // Most have three scales. Some add a finer or a coarser one.
  for (const auto& [finest, coarsest] : {std::pair(8U, 32U), std::pair(8U, 64U), std::pair(4U, 32U)}) {
    int64_t cells = 0;
    for (uint32_t stride = finest; stride <= coarsest; stride *= 2)
      cells += int64_t{wire::ceil_div(image.width, stride)} * wire::ceil_div(image.height, stride);
    if (output[2] == cells && output[1] > 4) return {{true, output[1], output[1] - 4}};
    if (output[1] == cells && output[2] > 4) return {{false, output[2], output[2] - 4}};
    if (output[1] == 3 * cells && output[2] > 5) return {{false, output[2], output[2] - 5}};
  }
  return std::nullopt;
}

bool holds_picked_boxes(const Shape& output, bool is_bounded) {
  // A matrix of a fixed size is more likely a batch of a classifier's six scores.
  return ((output.size() == 3 && output[0] > 0) || (output.size() == 2 && is_bounded)) && output.back() == 6;
}

bool holds_queries(const Shape& logits, const Shape& boxes) {
  return logits.size() == 3 && element_count(logits) > 0 && boxes == Shape{logits[0], logits[1], 4};
}

std::vector<std::string> labels_for_outputs(const Labels& labels, std::span<const TensorSpec> outputs,
                                            const Graph* graph) {
  std::set<int64_t> counts;
  std::vector<std::string> described;
  const TensorSpec* opaque = nullptr;  // it may hold the indices of any number of classes
  const std::optional<ImageLayout> image =
      graph != nullptr && !graph->inputs.empty() ? image_layout(graph->values[graph->inputs[0]].shape) : std::nullopt;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<int64_t> choices = graph != nullptr ? choices_behind(*graph, graph->outputs[i]) : std::nullopt;
    counts.merge(choices ? std::set{*choices} : class_counts(outputs[i]));
    described.push_back(to_string(outputs[i]) + (choices ? formatted(", which chooses among {}", *choices) : ""));
    if (!choices && info(outputs[i].type).kind != 'f' && !outputs[i].shape.empty()) opaque = &outputs[i];
    if (!image) continue;
    constexpr int64_t kMaskCoefficients = 32;  // of a YOLO that segments too
    if (const std::optional<YoloLayout> yolo = yolo_layout(outputs[i].shape, *image))
      counts.insert({yolo->classes, yolo->classes - kMaskCoefficients});
    const bool is_bounded = std::ranges::count(graph->bounded_outputs, i, &BoundedOutput::output) > 0;
    if (holds_picked_boxes(outputs[i].shape, is_bounded)) opaque = &outputs[i];
    for (const TensorSpec& boxes : outputs) {
      if (holds_queries(outputs[i].shape, boxes.shape))
        counts.insert(outputs[i].shape[2] - 1);  // "no object" needs none
    }
  }

  if (counts.contains(std::ssize(labels.names))) {
    if (labels.names.front().empty())
      log::note("{} has no name for class 0, as if that were a background", labels.origin);
    return labels.names;
  }
  if (!labels.alternative.empty() && counts.contains(std::ssize(labels.alternative))) {
    log::note("{} fits the model if {}, so it is read so", labels.origin, labels.supposition);
    return labels.alternative;
  }
  if (opaque == nullptr) {
    fail(
        "{} has {}, but no output has that many classes ({}); it needs one name for each. Lines that start with '# ' "
        "are comments if the first does, and any other header counts as a label",
        labels.origin, summary_of(labels.names), join(described, "; "));
  }
  if (!labels.alternative.empty()) {
    fail(
        "the output '{}' does not show how many classes there are, and so whether, in {}, {}; give a JSON list with a "
        "name for each class from 0",
        opaque->name, labels.origin, labels.supposition);
  }
  log::note("{} has {}; the output '{}' does not show how many classes there are, so that is not checked",
            labels.origin, summary_of(labels.names), opaque->name);
  return labels.names;
}

}  // namespace hexane
