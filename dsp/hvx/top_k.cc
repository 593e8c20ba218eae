// TopK by radix selection. Counting passes find the least key that wins, a bit at a time; one more pass collects the
// winners; and a radix sort orders them. So the order of the data hardly changes the cost. A key is a stored integer,
// with its bits flipped if the smallest are wanted.
#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::TopK;

// With 8 bits, the two planes are the same.
struct Keys {
  const Vector* low;
  const Vector* high;
  uint32_t length;
  uint32_t flip;  // 0 or 255
  bool in_ddr;
};

// Counts the keys whose high byte is over `bound`; or with kLow, whose low byte is, and whose high byte is `prefix`.
template <bool kLow>
[[gnu::noinline]] uint32_t count_over(const Keys& keys, uint32_t bound, uint32_t prefix) {
  constexpr uint32_t kRun = 254;  // what a byte can count, with the last vector
  const Vector flip = Q6_Vb_vsplat_R(keys.flip);
  const Vector bounds = Q6_Vb_vsplat_R(bound);
  const Vector prefixes = Q6_Vb_vsplat_R(prefix ^ keys.flip);
  const Vector one = Q6_Vb_vsplat_R(1);
  const Vector* const __restrict tested = kLow ? keys.low : keys.high;
  const Vector* const __restrict high = keys.high;
  const auto is_over = [&](uint32_t i) {
    const Mask over = Q6_Q_vcmp_gt_VubVub(tested[i] ^ flip, bounds);
    return kLow ? Q6_Q_vcmp_eqand_QVbVb(over, high[i], prefixes) : over;
  };
  const uint32_t last = (keys.length - 1) / kVectorBytes;
  Vector counts = Q6_V_vand_QV(Q6_Q_and_QQ(is_over(last), Q6_Q_vsetq2_R(keys.length)), one);
  Vector total = Q6_Vuw_vrmpy_VubRub(counts, 0x01010101);
  for (uint32_t first = 0; first < last; first += kRun) {
    const uint32_t end = min(first + kRun, last);
    if (keys.in_ddr) fetch(tested + first, fetch_box(end - first));
    counts = Q6_V_vzero();
    for (uint32_t i = first; i < end; ++i) counts = Q6_Vb_condacc_QVbVb(is_over(i), counts, one);
    total = Q6_Vuw_vrmpyacc_VuwVubRub(total, counts, 0x01010101);
  }
  return Q6_R_vextract_VR(across_lanes(total, [](Vector a, Vector b) { return a + b; }), 0);
}

// The largest byte that `wanted` keys reach. Takes those that exceed it off `wanted`.
template <bool kLow>
uint32_t byte_reached(const Keys& keys, uint32_t prefix, uint32_t& wanted) {
  uint32_t byte = 0;
  uint32_t over = 0;
  for (uint32_t bit = 0x80; bit > 0; bit >>= 1) {
    const uint32_t count = count_over<kLow>(keys, (byte | bit) - 1, prefix);
    if (count >= wanted) {
      byte |= bit;
    } else {
      over = count;
    }
  }
  wanted -= over;
  return byte;
}

// In the order of the row. An entry has a key in its upper half, and a position in `places` in its lower.
struct Winners {
  uint32_t count;
  uint32_t places[TopK::kMaxCount];
  uint32_t entries[2][TopK::kMaxCount];  // the second is for sorting
};

// Collects the keys over `least`, and the first `ties` that equal it. Bit i of a flag stands for a block's vector i, so
// scalar code passes over a block that has no winner in a few loads.
[[gnu::noinline]] void collect(const Keys& keys, uint32_t least, uint32_t ties, uint32_t wanted, Winners& winners) {
  constexpr uint32_t kBlock = 8;
  constexpr uint32_t kPairs = kVectorBytes / sizeof(uint64_t);
  constexpr uint64_t kEachByte = 0x0101010101010101;
  union {
    Vector vector;
    uint8_t bytes[kVectorBytes];
    uint64_t pairs[kPairs];
  } lows[kBlock], highs[kBlock], flags;

  const Vector flip = Q6_Vb_vsplat_R(keys.flip);
  const uint32_t vectors = wire::ceil_div(keys.length, kVectorBytes);
  uint32_t found = 0;
  for (uint32_t first = 0; first < vectors && found < wanted; first += kBlock) {
    const uint32_t bound = ties > 0 ? least : least + 1;
    const Vector low_bound = Q6_Vb_vsplat_R(bound);
    const Vector high_bound = Q6_Vb_vsplat_R(bound >> 8);
    const uint32_t count = min(kBlock, vectors - first);
    Vector bits = Q6_V_vzero();
    Vector bit = Q6_Vb_vsplat_R(1);
    for (uint32_t i = 0; i < count; ++i, bit = Q6_Vb_vadd_VbVb(bit, bit)) {
      const Vector low = lows[i].vector = keys.low[first + i] ^ flip;
      const Vector high = highs[i].vector = keys.high[first + i] ^ flip;
      const Mask by_low = Q6_Q_vcmp_gtand_QVubVub(Q6_Q_vcmp_eq_VbVb(high, high_bound), low_bound, low);
      bits = Q6_Vb_condacc_QnVbVb(Q6_Q_vcmp_gtor_QVubVub(by_low, high_bound, high), bits, bit);
    }
    flags.vector = bits;
    asm volatile("" : : "r"(&flags), "r"(lows), "r"(highs) : "memory");  // or each number would be extracted

    uint64_t any = 0;
#pragma unroll
    for (const uint64_t pair : flags.pairs) any |= pair;
    for (uint32_t i = 0; i < count && any != 0; ++i) {
      if ((any & kEachByte << i) == 0) continue;
      for (uint32_t pair = 0; pair < kPairs; ++pair) {
        for (uint64_t left = flags.pairs[pair] & kEachByte << i; left != 0; left &= left - 1) {
          const uint32_t lane = pair * sizeof(uint64_t) + __builtin_ctzll(left) / 8;
          const uint32_t key = highs[i].bytes[lane] << 8 | lows[i].bytes[lane];
          const uint32_t place = (first + i) * kVectorBytes + lane;
          if (place >= keys.length || found == wanted) {
            winners.count = found;
            return;
          }
          if (key == least && ties == 0) continue;
          ties -= key == least ? 1 : 0;
          winners.places[found] = place;
          winners.entries[0][found] = key << 16 | found;
          ++found;
        }
      }
    }
  }
  winners.count = found;
}

// Largest first by one byte, keeping the order of equal ones.
[[gnu::noinline]] void sort_by_byte(const uint32_t* __restrict from, uint32_t* __restrict to, uint32_t count,
                                    uint32_t shift) {
  constexpr uint32_t kBuckets = 256;
  alignas(kVectorBytes) uint16_t starts[kBuckets] = {};
  for (uint32_t i = 0; i < count; ++i) ++starts[from[i] >> shift & 0xff];
  for (uint32_t bucket = kBuckets, next = 0; bucket-- > 0;) {
    const uint32_t size = starts[bucket];
    starts[bucket] = next;
    next += size;
  }
  for (uint32_t i = 0; i < count; ++i) to[starts[from[i] >> shift & 0xff]++] = from[i];
}

const uint32_t* sorted(Winners& winners, bool is_wide) {
  constexpr uint32_t kFew = 24;  // for which insertion is quicker
  auto& [entries, spare] = winners.entries;
  if (winners.count <= kFew) {
    for (uint32_t i = 0; i < winners.count; ++i) {
      uint32_t at = i;
      for (; at > 0 && spare[at - 1] >> 16 < entries[i] >> 16; --at) spare[at] = spare[at - 1];
      spare[at] = entries[i];
    }
    return spare;
  }
  sort_by_byte(entries, spare, winners.count, 16);
  if (!is_wide) return spare;
  sort_by_byte(spare, entries, winners.count, 24);
  return entries;
}

}  // namespace

void run(const TopK& command, const Memory& memory, Share share) {
  const bool is_wide = command.input.high != 0;
  Winners winners;
  const auto [begin, end] = share.of(command.lines * command.parts);
  for (uint32_t unit = begin; unit < end; ++unit) {
    const uint32_t line = command.parts == 1 ? unit : unit / command.parts;
    const uint32_t part = unit - line * command.parts;
    const uint32_t start = command.part_start(part);
    const uint8_t* const row = command.input.line(memory, line) + start;
    const Keys keys{reinterpret_cast<const Vector*>(row), reinterpret_cast<const Vector*>(row + command.input.high),
                    command.part_length(part), command.least != 0 ? 0xffU : 0,
                    command.input.start.buffer != wire::kVtcm};
    uint32_t ties = command.count;
    const uint32_t high = byte_reached<false>(keys, 0, ties);
    const uint32_t low = is_wide ? byte_reached<true>(keys, high, ties) : high;
    collect(keys, high << 8 | low, ties, command.count, winners);

    const uint32_t* const entries = sorted(winners, is_wide);
    uint8_t* const values = command.output.line(memory, line) + part * command.count;
    uint8_t* const indices = command.indices.line(memory, line) + part * command.count;
    const uint32_t value_pitch = command.output.high;
    const uint32_t index_pitch = command.indices.plane_pitch;
    for (uint32_t i = 0, count = winners.count; i < count; ++i) {
      const uint32_t entry = entries[i];
      const uint32_t place = start + winners.places[entry & 0xffff];
      values[i] = entry >> 16 ^ keys.flip;
      values[i + value_pitch] = entry >> 24 ^ keys.flip;
      for (uint32_t byte = 0; byte < sizeof(place); ++byte) indices[i + byte * index_pitch] = place >> 8 * byte;
    }
  }
}

}  // namespace hexane::kernels
