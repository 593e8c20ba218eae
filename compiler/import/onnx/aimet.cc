// Gives a float model the encodings of the AIMET file beside it.
#include "compiler/import/onnx/forms.h"
#include "compiler/import/onnx/source.h"
#include "compiler/import/text_file.h"
#include "compiler/ir/builder.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"
#include "runtime/base/log.h"

namespace hexane {
namespace {

using aimet::Entry;

constexpr int kWidestEncoding = 16;

// Finds each weight's input and output axes from the op that reads it, perhaps through a Transpose.
void find_axes(const onnx::GraphProto& graph, aimet::Entries& entries) {
  std::map<std::string, std::string> transposes;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() == "Transpose" && node.output_size() == 1) transposes[node.output(0)] = input_at(node, 0);
  }
  for (const onnx::NodeProto& node : graph.node()) {
    const std::string& type = node.op_type();
    if (type != "ConvTranspose" && type != "Gemm" && type != "MatMul") continue;
    std::pair<int64_t, int64_t> axes{1, 0};
    if (type == "MatMul") axes = {-1, -2};
    if (integer_attribute(node, "transB", 0) != 0) axes = {0, 1};
    const std::string weights = input_at(node, 1);
    if (const auto entry = entries.find(weights); entry != entries.end())
      std::tie(entry->second.output_axis, entry->second.input_axis) = axes;
    if (const auto entry = entries.find(transposes[weights]); entry != entries.end())
      std::tie(entry->second.input_axis, entry->second.output_axis) = axes;
  }
}

[[noreturn]] void misfit(int64_t count, const Shape& shape) {
  fail("its {} numbers do not suit a tensor of {}", count, to_string(shape));
}

size_t channel_axis(const Entry& entry, int64_t count, const Shape& shape) {
  const bool is_stated = entry.axis && entry.block == 0;
  const std::optional<size_t> axis = index_within(is_stated ? *entry.axis : entry.output_axis, shape.size());
  if (axis && shape[*axis] == count) return *axis;
  if (is_stated || std::ranges::count(shape, count) != 1) misfit(count, shape);
  return std::ranges::find(shape, count) - shape.begin();
}

Tensor over_blocks(const Entry& entry, const Tensor& flat, Shape counts, const Shape& shape) {
  const int64_t count = flat.shape()[0];
  const std::optional<size_t> axis = index_within(entry.axis.value_or(entry.input_axis), shape.size());
  if (!axis || shape.size() < 2 || counts.size() > shape.size()) misfit(count, shape);
  Shape blocks = shape;
  blocks[*axis] = (shape[*axis] + entry.block - 1) / entry.block;

  // Version 1.0.0 has a flat list, in which a matrix's outputs come first, even if it is transposed.
  const bool is_transposed = counts.empty() && shape.size() == 2 && *axis == 0;
  if (counts.empty()) counts = {blocks[0], blocks[1]};
  counts.resize(shape.size(), 1);
  if (element_count(counts) != count ||
      !std::ranges::equal(counts, blocks, [](int64_t a, int64_t b) { return a == 1 || a == b; }))
    misfit(count, shape);
  const Tensor coarse =
      broadcast(is_transposed ? transposed(flat.reshaped({counts[1], counts[0]})) : flat.reshaped(counts), blocks);

  Tensor result(DataType::kFloat32, shape);
  const wire::Layout parts = split_at(shape, *axis);
  for (int64_t i = 0; float& value : result.values<float>()) {
    const int64_t row = i / parts.inner;
    const int64_t block = row / parts.channels * blocks[*axis] + row % parts.channels / entry.block;
    value = coarse.values<float>()[block * parts.inner + i++ % parts.inner];
  }
  return result;
}

// Broadcasts an entry's per-channel or per-block numbers over its tensor, to give one for each element.
Tensor per_element(const Entry& entry, const Entry::Numbers& numbers, bool by_block, const Shape& shape) {
  const int64_t count = std::ssize(numbers.values);
  const Tensor flat = make_tensor(DataType::kFloat32, {count}, numbers.values);
  if (count == 1) return broadcast(flat.reshaped({}), shape);
  if (by_block) return over_blocks(entry, flat, numbers.shape, shape);
  Shape counts(shape.size(), 1);
  counts[channel_axis(entry, count, shape)] = count;
  return broadcast(flat.reshaped(counts), shape);
}

Tensor rounded(const Entry& entry, Tensor tensor) {
  const bool is_lpbq = entry.multiples.values.size() > 1;
  const Tensor scales = per_element(entry, entry.scales, entry.block > 0 && !is_lpbq, tensor.shape());
  const Tensor multiples = per_element(entry, entry.multiples, entry.block > 0, tensor.shape());
  const Tensor offsets = per_element(entry, entry.offsets, entry.block > 0, tensor.shape());
  const float largest = std::ldexp(1.0F, entry.bits) - 1;
  const std::span values = tensor.values<float>();
  for (size_t i = 0; i < values.size(); ++i) {
    const float scale = scales.values<float>()[i];
    const float multiple = multiples.values<float>()[i];
    const float least = std::floor(offsets.values<float>()[i]);
    const float shift = offsets.values<float>()[i] - least;
    const float steps = std::clamp(std::rint(values[i] / (scale * multiple) - shift), least, least + largest) + shift;
    values[i] = steps * multiple * scale;
  }
  return tensor;
}

// The entry as an unsigned encoding of 8 or 16 bits. None unless it has one scale, and zero is one of its steps.
std::optional<Encoding> per_tensor(const Entry& entry) {
  const float zero_point = -entry.offsets.values.front();
  const bool is_single = entry.scales.values.size() == 1 && entry.offsets.values.size() == 1 &&
                         entry.multiples.values == std::vector{1.0F};
  if (!is_single || zero_point != std::floor(zero_point) || zero_point < 0 ||
      zero_point >= std::ldexp(1.0F, entry.bits))
    return std::nullopt;
  return Encoding{entry.scales.values, static_cast<int>(zero_point), entry.bits > 8 ? 16 : 8};
}

// Of several scales, only those for channels can be kept, which is all that `qdq_for_weights` needs.
std::optional<Encoding> of_constant(const Entry& entry) {
  if (std::optional<Encoding> encoding = per_tensor(entry)) return encoding;
  if (entry.block > 0 && entry.multiples.values.size() == 1) return std::nullopt;
  Encoding encoding{.scales = entry.scales.values, .bits = entry.bits > 8 ? 16 : 8, .is_signed = true};
  if (std::ranges::any_of(entry.offsets.values, [](float offset) { return offset != std::floor(offset); })) {
    for (float& scale : encoding.scales) scale /= 2;  // its levels lie half a step from zero
  }
  return encoding.scales.size() > 1 ? std::optional(encoding) : std::nullopt;
}

}  // namespace

aimet::Entries read_encodings(const Path& path, const onnx::GraphProto& graph, const Names& names) {
  const std::string text = read_text(path);
  aimet::Entries entries = within(path.string(), [&] { return aimet::parse(text); });
  Strings unknown;
  for (const auto& [name, entry] : entries) {
    if (!names.contains(name)) unknown.push_back(name);
  }
  for (const std::string& name : unknown) entries.erase(name);
  if (entries.empty()) {
    fail("{} names none of this model's tensors, but others such as '{}'; export the two together, or move it away",
         path.string(), printable(unknown.front()));
  }
  log::note("using {} from {}", plural(entries.size(), "encoding"), path.string());
  if (!unknown.empty()) {
    log::note("{} also names {} that the model does not have, such as '{}'", path.filename().string(),
              plural(unknown.size(), "tensor"), printable(unknown.front()));
  }
  find_axes(graph, entries);
  return entries;
}

void apply_encoding(const Entry& entry, Value& value) {
  // Wider encodings are for biases, which get the same 32 bits from the engines.
  if (value.type != DataType::kFloat32 || value.bytes() == 0 || entry.bits == 0 || entry.bits > kWidestEncoding) return;
  if (value.constant) {
    value.constant = std::make_shared<Tensor>(rounded(entry, *value.constant));
    value.qdq = of_constant(entry);
    return;
  }
  value.qdq = per_tensor(entry);
  if (!value.qdq || value.qdq->bits != entry.bits) {
    fail(
        "it has {} bits, {} and an offset of {}; the NPU's activations have 8 or 16 bits, one scale, and a step at "
        "zero",
        entry.bits, plural(entry.scales.values.size(), "scale"), entry.offsets.values.front());
  }
}

std::set<const onnx::NodeProto*> nodes_in_float(const OnnxSource& source, const NodeProtos& nodes) {
  std::set<std::string> floats;
  for (const auto& [name, entry] : source.encodings) {
    const bool is_bias = source.constant(name) != nullptr && source.constant(name)->shape().size() < 2;
    if (!is_bias && (entry.bits == 0 || entry.bits > kWidestEncoding)) floats.insert(name);
  }
  const auto is_float = [&](const std::string& name) { return floats.contains(name); };
  std::set<const onnx::NodeProto*> result;
  for (const onnx::NodeProto* node : nodes) {
    if (std::ranges::none_of(node->input(), is_float) && std::ranges::none_of(node->output(), is_float)) continue;
    result.insert(node);
    // AIMET lists no encoding for what is only rearranged.
    if (!selects_elements(type_of(*node)) || node->op_type() == "GlobalMaxPool") continue;
    for (const std::string& output : node->output()) {
      if (!output.empty() && !source.encodings.contains(output)) floats.insert(output);
    }
  }
  return result;
}

}  // namespace hexane
