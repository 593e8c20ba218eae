#include <cstring>

#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"
#include "dsp/twin/accumulate.h"

namespace hexane::kernels {
namespace {

using wire::WideGemm;

void multiply(const WideGemm& command, const uint8_t* bytes, const uint8_t* input, uint8_t* output, bool is_last) {
  const Accumulate accumulate = accumulators().back();
  const auto& filter = *reinterpret_cast<const WideGemm::Filter*>(bytes);
  Sums totals;
  for (uint32_t c = 0; c < kPlaneChannels; ++c) totals[c].fill(filter.bias[c]);
  for (uint32_t i = 0; i < command.input.byte_planes(); ++i) {
    for (uint32_t j = i == 0 ? command.first_product : 0; j < command.weight_byte_planes; ++j) {
      const auto* weights = reinterpret_cast<const int8_t*>(bytes + WideGemm::filter_bytes(command.depth, j));
      Sums sums = accumulate(input + i * command.input.high, command.input.pitch, weights, command.depth);
      if (is_last) sums = with_tail(sums, command.tail);
      for (uint32_t c = 0; c < kPlaneChannels; ++c) {
        for (uint32_t pixel = 0; pixel < kLanes; ++pixel)
          totals[c][pixel] += shifted(sums[c][pixel], filter.shift(c, i + j));
      }
    }
  }

  for (uint32_t c = 0; c < kPlaneChannels; ++c)
    std::ranges::transform(totals[c], totals[c].begin(), Scaler(filter.factor[c]));
  const Writer write(command.output, command.floor);
  for (uint32_t pixel = 0; pixel < kLanes; ++pixel) {
    write(output + pixel * kPlaneChannels, {{totals[0][pixel], totals[1][pixel], totals[2][pixel], totals[3][pixel]}});
  }
}

}  // namespace

void run(const WideGemm& command, const Memory& memory, Share share) {
  const auto [begin, end] = share.of(command.groups * command.group_planes);
  for (uint32_t offset = 0; offset < command.vectors * kVectorBytes; offset += kVectorBytes) {
    for (uint32_t plane = begin; plane < end; ++plane) {
      multiply(command, memory.at(command.filters) + plane * command.filter_bytes(),
               command.input.line(memory, plane / command.group_planes * command.depth) + offset,
               command.output.line(memory, plane) + offset, offset + kVectorBytes == command.vectors * kVectorBytes);
    }
  }
}

void run(const wire::Pack& command, const Memory& memory, Share share) {
  const auto [begin, end] = share.of(command.groups * command.group_planes());
  for (uint32_t plane = begin; plane < end; ++plane) {
    uint8_t* filter = memory.at(command.output) + plane * command.filter_bytes();
    std::memset(filter + kVectorBytes, 0, command.filter_bytes() - kVectorBytes);
    for (uint32_t c = 0; c < kPlaneChannels; ++c) {
      const uint8_t* row = command.input.line(
          memory, command.row(plane / command.group_planes(), plane % command.group_planes() * kPlaneChannels + c));
      int32_t sum = 0;
      for (uint32_t byte = 0; byte < command.input.byte_planes(); ++byte) {
        uint8_t* weights = filter + WideGemm::filter_bytes(command.depth(), byte) + c * kPlaneChannels;
        for (uint32_t k = 0; k < command.length; ++k) {
          const int32_t weight = row[byte * command.input.high + k] - 0x80;
          weights[k / kPlaneChannels * wire::Gemm::kStepBytes + k % kPlaneChannels] = weight;
          sum += weight << 8 * byte;
        }
      }
      command.describe(*reinterpret_cast<WideGemm::Filter*>(filter), c, sum);
    }
  }
}

}  // namespace hexane::kernels
