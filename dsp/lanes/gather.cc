// Gathers and scatters single elements. This is scalar code, since HVX's own gather and scatter work only in VTCM.
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

// Calls `visit` with each run of a share: where it starts in the list, its length, and a function that gives an
// element's offset in the table. Threads divide the longest
// axis. With `in_order`, that is never the indexed one.
[[gnu::always_inline]] inline void for_each_pair(const wire::Indexing& given, const int32_t* indices,
                                                 const Memory& memory, Share share, bool in_order, auto visit) {
  const wire::Indexing at = given;  // or each store of a byte would have it read again
  wire::Range outers{0, at.outer};
  wire::Range counts{0, at.count};
  wire::Range inners{0, at.inner};
  wire::Range* divided = at.outer >= at.inner ? &outers : &inners;
  if (!in_order && at.count > divided->end) divided = &counts;
  *divided = share.of(divided->end);

  // Runs go along the inner axis, if there is one.
  const bool has_inner = at.inner > 1;
  const uint32_t run =
      has_inner ? inners.end - inners.begin : (counts.end - counts.begin) * (inners.end - inners.begin);
  const uint32_t runs = has_inner ? counts.end - counts.begin : 1;
  const uint32_t index_step = !has_inner || at.by_inner != 0 ? 1 : 0;
  const uint32_t base_step = has_inner ? 1 : 0;
  for (uint32_t outer = outers.begin; outer < outers.end && run > 0; ++outer) {
    for (uint32_t count = counts.begin; count < counts.begin + runs; ++count) {
      const uint32_t row = (at.by_outer != 0 ? outer * at.count : 0) + count;
      const int32_t* index = indices + (at.by_inner != 0 ? row * at.inner + inners.begin : row);
      const uint32_t* base = memory.at<uint32_t>(at.bases) + outer * at.inner + inners.begin;
      visit((outer * at.count + count) * at.inner + inners.begin, run,
            [=](uint32_t i) { return at.offset(base[i * base_step], index[i * index_step]); });
    }
  }
}

template <uint32_t kPlanes>
[[gnu::noinline]] void gather_run(const uint8_t* __restrict table, uint32_t table_pitch, uint8_t* __restrict list,
                                  uint32_t list_pitch, uint32_t count, auto offset_of) {
  for (uint32_t i = 0; i < count; ++i) {
    const uint8_t* const element = table + offset_of(i);
    for (uint32_t byte = 0; byte < kPlanes; ++byte) list[i + byte * list_pitch] = element[byte * table_pitch];
  }
}

template <uint32_t kPlanes>
[[gnu::noinline]] void scatter_run(uint8_t* __restrict table, uint32_t table_pitch, const uint8_t* __restrict list,
                                   uint32_t list_pitch, uint32_t count, uint32_t reduction, auto offset_of) {
  using wire::Scatter;
  if (reduction == Scatter::kReplace) {
    for (uint32_t i = 0; i < count; ++i) {
      uint8_t* const element = table + offset_of(i);
      for (uint32_t byte = 0; byte < kPlanes; ++byte) element[byte * table_pitch] = list[i + byte * list_pitch];
    }
    return;
  }
  const auto held = [](const uint8_t* low, uint32_t pitch) {
    uint32_t bits = 0;
    for (uint32_t byte = 0; byte < kPlanes; ++byte) bits |= uint32_t{low[byte * pitch]} << 8 * byte;
    return static_cast<int32_t>(bits);
  };
  for (uint32_t i = 0; i < count; ++i) {
    uint8_t* const element = table + offset_of(i);
    const int32_t old = held(element, table_pitch);
    const int32_t update = held(list + i, list_pitch);
    const bool keeps = (old > update) == (reduction == Scatter::kLarger);
    const int32_t result = reduction == Scatter::kAdd ? old + update : keeps ? old : update;
    for (uint32_t byte = 0; byte < kPlanes; ++byte) element[byte * table_pitch] = result >> 8 * byte;
  }
}

[[gnu::always_inline]] inline void with_byte_planes(uint32_t planes, auto visit) {
  if (planes == 1) return visit.template operator()<1>();
  planes == 2 ? visit.template operator()<2>() : visit.template operator()<wire::Integers::kMaxBytePlanes>();
}

}  // namespace

void run(const wire::Gather& command, const Memory& memory, Share share) {
  const auto visit = [&](uint32_t first, uint32_t count, auto offset_of) {
    with_byte_planes(command.input.byte_planes, [&]<uint32_t kPlanes> {
      gather_run<kPlanes>(command.input.line(memory, 0), command.input.plane_pitch,
                          command.output.line(memory, 0) + first, command.output.plane_pitch, count, offset_of);
    });
  };
  for_each_pair(command.indexing, memory.at<int32_t>(command.indices), memory, share, false, visit);
}

void run(const wire::Scatter& command, const Memory& memory, Share share) {
  const auto visit = [&](uint32_t first, uint32_t count, auto offset_of) {
    with_byte_planes(command.input.byte_planes, [&]<uint32_t kPlanes> {
      scatter_run<kPlanes>(command.output.line(memory, 0), command.output.plane_pitch,
                           command.input.line(memory, 0) + first, command.input.plane_pitch, count, command.reduction,
                           offset_of);
    });
  };
  for_each_pair(command.indexing, memory.at<int32_t>(command.indices), memory, share, true, visit);
}

}  // namespace hexane::kernels
