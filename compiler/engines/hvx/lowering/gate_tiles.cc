#include "compiler/engines/hvx/lowering/gate_tiles.h"

#include <cmath>
#include <cstring>

#include "compiler/engines/hvx/packing.h"
#include "compiler/ir/unsupported.h"

namespace hexane::hvx {
namespace {

using wire::GateTile;

// The finest in which each weight has 16 bits, and no sum passes 2^30.
double gate_weight_scale(const Gates& gates) {
  constexpr double kLargestTotal = 1 << (30 - 16 + GateTile::kDroppedBits);
  double scale = std::numeric_limits<float>::min();
  for (size_t row = 0; row < gates.biases.size(); ++row) {
    double total = 0;
    for (const double weight : gates.weights.subspan(row * gates.inputs(), gates.inputs())) {
      total += std::abs(weight);
      scale = std::max(scale, std::abs(weight) / INT16_MAX);
    }
    if (!std::isfinite(total)) refuse("its weights have infinities or NaNs");
    scale = std::max(scale, total / kLargestTotal);
  }
  return scale;
}

}  // namespace

wire::Factor GateTiles::factor(QuantParams input) const {
  return to_factor(std::ldexp(weight_scale * input.widened().scale, GateTile::kDroppedBits + GateTile::kGateBits));
}

GateTiles pack_gates(const Gates& gates, uint32_t tile_vectors) {
  using wire::kLanes;
  using wire::kPlaneChannels;
  using wire::kVectorBytes;
  constexpr float kLargestBias = 1 << (28 - GateTile::kGateBits);
  const GateTile tile{tile_vectors, static_cast<uint32_t>(wire::ceil_div(gates.inputs(), kPlaneChannels))};
  if (tile.depth > GateTile::kMaxDepth)
    refuse("it sums {} products; the limit is {}", gates.inputs(), GateTile::kMaxDepth * kPlaneChannels);
  const uint32_t count = wire::ceil_div(wire::ceil_div(gates.units, kLanes) * gates.count(), tile_vectors);
  if (wire::product(count, tile.bytes()) > wire::kMaxBufferBytes)
    refuse("its packed weights are over the limit of {}", format_bytes(wire::kMaxBufferBytes));
  GateTiles result{std::vector<uint8_t>(size_t{count} * tile.bytes()), count, tile.depth, gate_weight_scale(gates)};

  for (size_t vector = 0; vector < size_t{count} * tile_vectors; ++vector) {
    uint8_t* const start = &result.bytes[vector / tile_vectors * tile.bytes()];
    uint8_t* const steps = start + tile_vectors * sizeof(GateTile::Header) + vector % tile_vectors * 2 * kVectorBytes;
    GateTile::Header header{};
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const size_t unit = vector / gates.count() * kLanes + lane;
      const size_t row = vector % gates.count() * gates.units + unit;
      const float bias = unit < gates.units ? gates.biases[row] : 0;
      if (!(std::abs(bias) < kLargestBias)) refuse("it has a bias of {}; the limit is {}", bias, kLargestBias);
      header.biases[lane] = static_cast<int32_t>(std::lround(std::ldexp(bias, GateTile::kGateBits)));
      for (size_t input = 0; input < size_t{tile.depth} * kPlaneChannels; ++input) {
        const float real =
            unit < gates.units && input < gates.inputs() ? gates.weights[row * gates.inputs() + input] : 0;
        const auto weight = static_cast<int32_t>(std::lround(real / result.weight_scale));
        header.totals[lane] += weight;
        uint8_t* const low =
            steps + input / kPlaneChannels * tile.step_bytes() + lane * kPlaneChannels + input % kPlaneChannels;
        low[0] = weight;
        low[kVectorBytes] = (weight + GateTile::kWeightOffset) >> 8;
      }
    }
    std::memcpy(start + vector % tile_vectors * sizeof(header), &header, sizeof(header));
  }
  return result;
}

}  // namespace hexane::hvx
