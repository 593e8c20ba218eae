#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::Resample;

struct SourceRows {
  uintptr_t first;
  uint32_t pitch;
  uint32_t last;  // the number of the last
  uint32_t bytes;

  uintptr_t operator[](Resample::Tap tap) const { return first + min(tap.row, last) * pitch; }
};

// So many vectors of one line, from `offset` bytes into it. A row that is not aligned runs into one more vector, except
// perhaps at its end, after which nothing may be mapped.
template <uint32_t kVectors>
[[gnu::always_inline]] inline void blend(const SourceRows& rows, const Resample::Tap* taps, uint32_t count,
                                         Vector start, uint32_t offset, Vector* __restrict output) {
  HVX_VectorPair sums[kVectors];
#pragma unroll
  for (HVX_VectorPair& sum : sums) sum = Q6_W_vcombine_VV(start, start);
  const uint32_t last_byte = min(offset + kVectors * kVectorBytes, rows.bytes) - 1;
  for (uint32_t t = 0; t < count; ++t) {
    const uintptr_t row = rows[taps[t]];
    const uint32_t weight = Q6_R_vsplatb_R(taps[t].weight);
    const Vector* const from = vector_at(row + offset);
    Vector current = from[0];
#pragma unroll
    for (uint32_t v = 0; v < kVectors; ++v) {
      const Vector next = v + 1 < kVectors ? from[v + 1] : *vector_at(row + last_byte);
      sums[v] = Q6_Wuh_vmpyacc_WuhVubRub(sums[v], Q6_V_valign_VVR(next, current, row), weight);
      current = next;
    }
  }
#pragma unroll
  for (uint32_t v = 0; v < kVectors; ++v) output[v] = Q6_Vub_vround_VuhVuh_sat(Q6_V_hi_W(sums[v]), Q6_V_lo_W(sums[v]));
  if (const uint32_t left = rows.bytes - offset; left < kVectors * kVectorBytes) {
    const Vector last = Q6_Vub_vround_VuhVuh_sat(Q6_V_hi_W(sums[kVectors - 1]), Q6_V_lo_W(sums[kVectors - 1]));
    output[kVectors - 1] = Q6_V_vand_QV(Q6_Q_vsetq_R(left), last);
  }
}

// The rows of a line's taps, from `first` on. Returns the row after them.
uint32_t prefetch_rows(const SourceRows& rows, const Resample::Tap* taps, uint32_t count, uint32_t first) {
  if (count == 0 || rows.pitch > UINT16_MAX || rows.bytes > UINT16_MAX) return first;
  if (taps[0].row > first) first = taps[0].row;
  const uint32_t end = min(taps[count - 1].row, rows.last) + 1;
  if (end <= first) return first;
  fetch(reinterpret_cast<const void*>(rows.first + first * rows.pitch),
        uint64_t{rows.pitch} << 32 | rows.bytes << 16 | (end - first));
  return end;
}

}  // namespace

void run(const Resample& given, const Memory& memory, Share share) {
  const Resample command = given;  // or every store would have it read again
  const SourceRows rows{reinterpret_cast<uintptr_t>(command.first_row(memory)), command.pitch(memory), command.rows - 1,
                        command.bytes};
  const bool is_in_ddr = command.source != Resample::kLines || command.input.start.buffer != wire::kVtcm;
  const uint32_t vectors = command.vectors();
  const auto [begin, end] = share.of(command.lines);
  uint32_t fetched = 0;
  for (uint32_t index = begin; index < end; ++index) {
    if (is_in_ddr && index + 1 < end) {
      const Resample::Line& next = command.line(memory, index + 1);
      fetched = prefetch_rows(rows, command.taps_of(next), command.tap_count(next), fetched);
    }
    const Resample::Line& line = command.line(memory, index);
    const Resample::Tap* const taps = command.taps_of(line);
    const uint32_t count = command.tap_count(line);
    const Vector start = Q6_Vh_vsplat_R(line.start);
    Vector* const output = memory.at<Vector>(command.output.start) + index * command.output.pitch;
    constexpr uint32_t kWide = 5;
    uint32_t v = 0;
    for (; v + kWide <= vectors; v += kWide) blend<kWide>(rows, taps, count, start, v * kVectorBytes, output + v);
    for (; v < vectors; ++v) blend<1>(rows, taps, count, start, v * kVectorBytes, output + v);
  }
}

}  // namespace hexane::kernels
