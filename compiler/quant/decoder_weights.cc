#include "compiler/quant/decoder_weights.h"

#include <future>
#include <set>
#include <thread>

#include "compiler/quant/weights/blocks.h"
#include "runtime/base/arrays.h"
#include "runtime/base/text.h"

namespace hexane {
namespace {

bool is_float(const std::string& type) { return type == "F32" || type == "F16" || type == "BF16"; }

std::optional<int> own_bits(const std::string& type) {
  return type == "Q4_0" ? std::optional(4) : type == "Q8_0" ? std::optional(8) : std::nullopt;
}

// Where heads do not fill their blocks, the engine spaces these columns out, and rounds them again to 8 bits.
bool is_spaced(const Decoder& decoder, const Decoder::Part& part) {
  return part.name.ends_with("o_proj.weight") && decoder.config().head_size % BlockMatrix::kBlock != 0;
}

// A few rows on each core at a time, so that a large embedding is never all in float.
BlockMatrix rounded_to_nearest(const Checkpoint& checkpoint, const Decoder::Part& part, int64_t columns, int bits) {
  constexpr int64_t kRows = 512;
  BlockMatrix matrix;
  for (int64_t first = 0; first < part.rows;) {
    std::vector<std::future<BlockMatrix>> pieces;
    for (; first < part.rows && pieces.size() <= std::thread::hardware_concurrency(); first += kRows) {
      pieces.push_back(std::async(std::launch::async, [&, first] {
        return to_blocks(checkpoint.floats(part.name, first, std::min(kRows, part.rows - first)), columns, bits);
      }));
    }
    for (std::future<BlockMatrix>& piece : pieces) append_rows(matrix, piece.get());
  }
  return matrix;
}

}  // namespace

DecoderWeights::DecoderWeights(const Decoder& decoder, std::optional<int> bits) : decoder_(decoder), wanted_(bits) {
  for (const auto& [id, parts] : decoder.weights()) {
    if (decoder.graph().values[id].shape.size() == 2) matrices_.push_back(id);
  }
  bits_ = bits.value_or(default_bits(decoder));
}

// Small models lose most by 4 bits, and are quick enough with 8.
int DecoderWeights::default_bits(const Decoder& decoder) {
  constexpr int64_t kMostAtEightBits = 400 << 20;
  int64_t weights = 0;
  for (const auto& [id, parts] : decoder.weights()) weights += element_count(decoder.graph().values[id].shape);
  return weights * 17 / 16 > kMostAtEightBits ? 4 : 8;
}

// The head keeps 8 bits: it is the matrix that 4 hurt most. Weights that are quantised already are not made coarser
// unless the user asks.
int DecoderWeights::bits(ValueId matrix, const Decoder::Part& part) const {
  const std::string type = decoder_.checkpoint().type_of(part.name);
  if (own_bits(type) == 4) return 4;
  if (matrix == decoder_.head() || is_spaced(decoder_, part)) return 8;
  return is_float(type) ? bits_ : wanted_.value_or(8);
}

int DecoderWeights::bits(ValueId matrix) const {
  int most = 4;
  for (const Decoder::Part& part : decoder_.weights().at(matrix)) most = std::max(most, bits(matrix, part));
  return most;
}

bool DecoderWeights::is_kept(ValueId matrix, const Decoder::Part& part) const {
  return own_bits(decoder_.checkpoint().type_of(part.name)) == bits(matrix, part);
}

// The embedding is looked up, not multiplied, and the head may be the same matrix.
bool DecoderWeights::is_rounded(ValueId matrix) const {
  return matrix != decoder_.embedding() && matrix != decoder_.head() &&
         std::ranges::none_of(decoder_.weights().at(matrix), [&](const auto& part) { return is_kept(matrix, part); });
}

bool DecoderWeights::rounds_any() const {
  return std::ranges::any_of(matrices_, [&](ValueId id) { return is_rounded(id); });
}

uint64_t DecoderWeights::bytes() const {
  uint64_t total = 0;
  for (const ValueId id : matrices_)
    total += element_count(decoder_.graph().values[id].shape) * (2 * bits(id) + 1) / 16;
  return total;
}

std::vector<std::string> DecoderWeights::notes() const {
  std::map<int, std::set<std::string>> types;
  for (const ValueId id : matrices_) {
    for (const Decoder::Part& part : decoder_.weights().at(id)) {
      const std::string type = decoder_.checkpoint().type_of(part.name);
      if (is_float(type)) continue;
      if (is_spaced(decoder_, part)) {
        types[8].insert(type + " o_proj");
      } else if (!is_kept(id, part)) {
        types[bits(id, part)].insert(type);
      }
    }
  }
  std::vector<std::string> notes;
  notes.reserve(types.size() + 1);
  if (wanted_ == 8 && bits() == 4)
    notes.emplace_back("its Q4_0 weights stay as they are, since 8 bits would gain nothing");
  for (const auto& [width, names] : types) {
    notes.push_back(formatted("its {} weights are requantised to {} bits{}", join(names), width,
                              width == 4 ? ", which loses more than starting from float would" : ""));
  }
  return notes;
}

void DecoderWeights::calibrate(const Passages& passages, const Progress& progress) {
  const Decoder decoder(decoder_.checkpoint(), std::ssize(passages.front()));
  const Graph& graph = decoder.graph();
  std::vector<LiveValues> live = start_texts(decoder, passages);
  for (size_t position = 0; position + 1 < graph.nodes.size(); ++position) {
    progress("calibrating", position + 1, graph.nodes.size() - 1);
    const Node& node = graph.nodes[position];
    std::optional<Tensor> matrix;
    if (node.op == Op::kLinear && is_rounded(node.inputs[1])) {
      const ValueId id = node.inputs[1];
      const Shape& shape = graph.values[id].shape;
      const Covariance products = products_of(node.inputs[0], live);
      calibrated_[id] = to_blocks(decoder.load(id).values<float>(), shape[1], bits(id), &products);
      matrix = make_tensor(DataType::kFloat32, shape, to_floats(calibrated_[id], shape[1]));
    }
    run_in_float(decoder, position, live, std::move(matrix));
  }
}

BlockMatrix DecoderWeights::take(ValueId matrix) {
  if (auto entry = calibrated_.extract(matrix)) return std::move(entry.mapped());
  const Checkpoint& checkpoint = decoder_.checkpoint();
  BlockMatrix result;
  for (const Decoder::Part& part : decoder_.weights().at(matrix)) {
    append_rows(result, is_kept(matrix, part)
                            ? checkpoint.blocks(part.name).value()
                            : rounded_to_nearest(checkpoint, part, decoder_.graph().values[matrix].shape[1],
                                                 bits(matrix, part)));
  }
  return result;
}

}  // namespace hexane
