#include "compiler/quant/static_decoder.h"

#include <future>
#include <numeric>
#include <thread>
#include <utility>

#include "compiler/quant/calibration/histogram.h"
#include "compiler/quant/weights/weights.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

constexpr float kMostFactor = 16;  // of a block's scale
constexpr int kScaleBits = 10;

float power_of_two_above(float value) { return std::exp2(std::ceil(std::log2(std::max(value, 0x1p-20F)))); }

void add_row_scales(std::span<const float> row, WeightFormat format, std::vector<float>& scales) {
  const auto largest = static_cast<float>((1 << (format.bits - 1)) - 1);
  const size_t run = format.blockwise ? BlockMatrix::kBlock : row.size();
  std::vector<double> best;
  for (size_t start = 0; start < row.size(); start += run) {
    const std::span weights = row.subspan(start, run);
    const auto [low, high] = std::ranges::minmax(weights);
    const double full = std::max({high / largest, -low / (largest + 1), 1e-15F});
    best.push_back(format.bits < 8 ? least_error_scale(weights, full, -largest - 1, largest) : full);
  }
  const float most = format.blockwise ? kMostFactor : 1;
  const auto unit = static_cast<float>(with_exact_multiplier(std::ranges::max(best) / most, 1, kScaleBits));
  for (const double scale : best) scales.push_back(unit * std::clamp<float>(std::rint(scale / unit), 1, most));
}

// Leaves the steps in place of the weights, and returns the scales.
std::vector<float> round_rows(std::span<float> weights, size_t columns, WeightFormat format,
                              const std::optional<Covariance>& products) {
  std::vector<float> scales;
  for (size_t start = 0; start < weights.size(); start += columns)
    add_row_scales(weights.subspan(start, columns), format, scales);
  const size_t run = weights.size() / scales.size();
  const auto least = static_cast<float>(-(1 << (format.bits - 1)));
  if (products) products->round(weights, {least, -least - 1, scales, run});
  for (size_t i = 0; i < scales.size(); ++i) {
    for (float& weight : weights.subspan(i * run, run))
      weight = std::clamp(std::rint(weight / scales[i]), least, -least - 1);
  }
  return scales;
}

// The steps and the scales, as bytes.
Memo::Arrays<uint8_t> round_matrix(Tensor matrix, WeightFormat format, const std::optional<Covariance>& products) {
  const std::span weights = matrix.values<float>();
  const size_t columns = matrix.shape()[1];
  const size_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  constexpr size_t kRows = 96;  // whole panels of Covariance::round, so that no sum depends on the number of cores
  const size_t share = (matrix.shape()[0] / cores / kRows + 1) * kRows * columns;
  std::vector<std::future<std::vector<float>>> parts;
  for (size_t start = 0; start < weights.size(); start += share) {
    parts.push_back(std::async(std::launch::async, round_rows,
                               weights.subspan(start, std::min(share, weights.size() - start)), columns, format,
                               std::cref(products)));
  }
  Memo::Arrays<uint8_t> result(2);
  for (auto& part : parts) {
    const std::vector<float> scales = part.get();
    std::ranges::copy(bytes_of(scales), std::back_inserter(result[1]));
  }
  result[0].resize(weights.size());
  std::ranges::transform(weights, result[0].begin(), [](float step) { return static_cast<int8_t>(step); });
  return result;
}

Tensor decoded(const Value& matrix) {
  Tensor result(DataType::kFloat32, matrix.shape);
  const std::span steps = matrix.constant->values<int8_t>();
  const size_t run = steps.size() / matrix.encoding->scales.size();
  for (size_t start = 0; const float scale : matrix.encoding->scales) {
    std::ranges::transform(steps.subspan(start, run), &result.values<float>()[start],
                           [&](int8_t step) { return static_cast<float>(step) * scale; });
    start += run;
  }
  return result;
}

// The rows, and then what rounding left of each.
Memo::Arrays<uint8_t> round_twice(Tensor matrix) {
  Memo::Arrays<uint8_t> result = round_matrix(matrix, {}, std::nullopt);
  const auto* scales = reinterpret_cast<const float*>(result[1].data());
  for (size_t i = 0; float& weight : matrix.values<float>()) {
    weight -= static_cast<float>(static_cast<int8_t>(result[0][i])) * scales[i / matrix.shape()[1]];
    ++i;
  }
  const Memo::Arrays<uint8_t> rest = round_matrix(std::move(matrix), {}, std::nullopt);
  for (size_t i = 0; i < rest.size(); ++i) std::ranges::copy(rest[i], std::back_inserter(result[i]));
  return result;
}

float largest_magnitude(ValueId id, std::span<const LiveValues> texts) {
  int32_t largest = 0;
  for (const LiveValues& live : texts) {
    for (const float value : live.at(id).values<float>()) largest = std::max(largest, magnitude_bits(value));
  }
  return std::bit_cast<float>(largest);
}

// No pair of a key is longer than 1, so this bounds a score at any distance, however long the context.
float score_bound(ValueId queries, std::span<const LiveValues> texts, size_t head_size) {
  float sum = 0;
  float largest = 0;
  for_each_pair(queries, texts, head_size, [&](size_t channel, float length) {
    sum = (channel % head_size == 0 ? 0 : sum) + length;
    largest = std::max(largest, sum);
  });
  return largest;
}

float longest_head(ValueId queries, std::span<const LiveValues> texts, size_t head_size) {
  const Shape& shape = texts.front().at(queries).shape();
  std::vector<double> energies(shape[2] / head_size);
  for_each_pair(queries, texts, head_size,
                [&](size_t channel, float length) { energies[channel / head_size] += length * length; });
  return static_cast<float>(std::sqrt(std::ranges::max(energies) / static_cast<double>(shape[1] * texts.size())));
}

// The head's input is normalised, so the length of a row bounds its logit.
float logit_bound(const Value& head) {
  const std::span steps = head.constant->values<int8_t>();
  const size_t columns = head.shape[1];
  float largest = 0;
  for (size_t start = 0; const float scale : head.encoding->scales) {
    const std::span row = steps.subspan(std::exchange(start, start + columns), columns);
    const auto energy = static_cast<float>(std::inner_product(row.begin(), row.end(), row.begin(), int64_t{0}));
    largest = std::max(largest, scale * std::sqrt(energy * static_cast<float>(columns)));
  }
  return largest;
}

}  // namespace

StaticDecoder::StaticDecoder(const TamedCheckpoint& checkpoint, WeightFormat format, const Passages& passages,
                             const Memo& memo, const Progress& progress)
    : checkpoint_(checkpoint),
      decoder_(checkpoint, std::ssize(passages.front())),
      format_(format),
      memo_(memo.under(formatted("{} {}", format.bits, format.blockwise))) {
  if (!restore()) calibrate(passages, progress);
}

// The cache may have dropped any one result.
bool StaticDecoder::restore() {
  const auto ranges = memo_.find<float>("ranges");
  if (!ranges) return false;
  for (const auto& [id, parts] : decoder_.weights()) {
    const Value& weights = decoder_.graph().values[id];
    if (weights.shape.size() != 2) continue;
    const auto stored = memo_.find<uint8_t>(weights.name);
    if (!stored) return false;
    adopt(id, *stored);
  }
  ranges_ = ranges->at(0);
  score_ranges_ = ranges->at(1);
  query_lengths_ = ranges->at(2);
  return true;
}

// Each matrix is rounded on what the rounded ones before it pass on.
void StaticDecoder::calibrate(const Passages& passages, const Progress& progress) {
  constexpr float kHeadroom = 1.5F;  // for other texts, and for RoPE at other positions
  const Graph& graph = decoder_.graph();
  ranges_ = score_ranges_ = query_lengths_ = std::vector<float>(graph.values.size());
  std::vector<LiveValues> live = start_texts(decoder_, passages);
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    progress("quantising", position + 1, graph.nodes.size());
    const Node& node = graph.nodes[position];
    const ValueId output = node.outputs[0];
    const Value* matrix = nullptr;
    if (node.op == Op::kGather) matrix = &round(node.inputs[0], [] { return std::nullopt; });
    if (node.op == Op::kLinear) matrix = &round(node.inputs[1], [&] { return products_of(node.inputs[0], live); });
    if (node.op == Op::kAttention) {
      const size_t head_size = checkpoint_.config().head_size;
      score_ranges_[output] = power_of_two_above(score_bound(node.inputs[0], live, head_size));
      query_lengths_[output] = longest_head(node.inputs[0], live, head_size);
    }
    if (output == graph.outputs[0]) {
      ranges_[output] = power_of_two_above(logit_bound(*matrix));
      break;
    }

    const bool is_coarse = matrix != nullptr && (node.op == Op::kGather || !has_two_terms(node.inputs[1]));
    run_in_float(decoder_, position, live, is_coarse ? std::optional(decoded(*matrix)) : std::nullopt);
    for (const ValueId id : node.outputs) {
      const float largest = largest_magnitude(id, live);
      if (!std::isfinite(largest)) fail("{} overflows on the calibration text", node.description());
      ranges_[id] = power_of_two_above(kHeadroom * largest);
    }
    if (node.op == Op::kGather) ranges_[output] = power_of_two_above(128 * std::ranges::max(matrix->encoding->scales));
  }
  memo_.keep<float>("ranges", {ranges_, score_ranges_, query_lengths_});
}

bool StaticDecoder::has_two_terms(ValueId id) const {
  const std::string& name = decoder_.graph().values[id].name;
  return checkpoint_.is_uneven(name.substr(0, name.rfind('.')));
}

// The embedding and the head are the matrices that 4 bits hurt most.
WeightFormat StaticDecoder::format_of(ValueId id) const {
  const Value& matrix = decoder_.graph().values[id];
  const bool keeps_eight = id == decoder_.embedding() || id == decoder_.head() || has_two_terms(id) ||
                           (format_.blockwise && matrix.shape[1] % BlockMatrix::kBlock != 0);
  return keeps_eight ? WeightFormat() : format_;
}

const Value& StaticDecoder::round(ValueId id, const std::function<std::optional<Covariance>()>& products) {
  return adopt(id, memo_.recall<uint8_t>(decoder_.graph().values[id].name, [&] {
    return has_two_terms(id) ? round_twice(decoder_.load(id))
                             : round_matrix(decoder_.load(id), format_of(id), products());
  }));
}

const Value& StaticDecoder::adopt(ValueId id, const Memo::Arrays<uint8_t>& stored) {
  const WeightFormat format = format_of(id);
  Value matrix = decoder_.graph().values[id];
  matrix.type = DataType::kInt8;
  if (has_two_terms(id)) matrix.shape[0] *= 2;
  matrix.constant = std::make_shared<Tensor>(matrix.type, matrix.shape, stored.at(0));
  const auto* scales = reinterpret_cast<const float*>(stored.at(1).data());
  const size_t count = stored[1].size() / sizeof(float);
  matrix.encoding = {.scales = {scales, scales + count},
                     .bits = format.bits,
                     .is_signed = true,
                     .block = format.blockwise ? BlockMatrix::kBlock : 0};
  return matrices_[id] = std::move(matrix);
}

}  // namespace hexane
