// Bytes at any alignment are read as the aligned vectors that hold them, and written through masks.
#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using Pointer = uintptr_t;

Pointer pointer(const void* data) { return reinterpret_cast<Pointer>(data); }

// These two functions move up to one vector's worth of bytes.
[[gnu::always_inline]] inline Vector load(Pointer from, uint32_t bytes) {
  return Q6_V_valign_VVR(*vector_at(from + bytes - 1), *vector_at(from), from);
}

[[gnu::always_inline]] inline void store(Pointer to, uint32_t bytes, Vector values) {
  const Vector rotated = Q6_V_vror_VR(values, -to);
  const Mask before_start = Q6_Q_vsetq_R(to);
  const Mask before_end = Q6_Q_vsetq2_R(to + bytes);
  if (to % kVectorBytes + bytes <= kVectorBytes)
    return Q6_vmem_QRIV(Q6_Q_and_QQn(before_end, before_start), vector_at(to), rotated);
  Q6_vmem_QnRIV(before_start, vector_at(to), rotated);
  Q6_vmem_QRIV(before_end, vector_at(to) + 1, rotated);
}

// `read` gives the bytes from an offset in the run. All but its ends are stored whole.
[[gnu::always_inline]] inline void write_run(Pointer to, uint32_t bytes, auto read) {
  uint32_t done = bytes <= kVectorBytes ? 0 : -to % kVectorBytes;
  if (done > 0) store(to, done, read(0, done));
  for (; bytes - done > kVectorBytes; done += kVectorBytes) *vector_at(to + done) = read(done, kVectorBytes);
  store(to + done, bytes - done, read(done, bytes - done));
}

[[gnu::always_inline]] inline void copy_run(Pointer from, Pointer to, uint32_t bytes) {
  write_run(to, bytes, [&](uint32_t offset, uint32_t count) { return load(from + offset, count); });
}

// Up to 128 rows by 128 columns. Rows are interleaved in pairs, then those pairs in pairs, until one run is left: the
// columns, one after another. Only vectors that hold data are touched, so a narrow tile costs less.
void transpose_tile(const wire::Transpose& command, Pointer from, Pointer to, uint32_t rows, uint32_t columns) {
  Vector buffers[2][kVectorBytes + 1];
  Vector* runs = buffers[0];
  Vector* spare = buffers[1];
  for (uint32_t row = 0; row < rows; ++row, from += command.input_pitch) runs[row] = load(from, columns);

  uint32_t size = 1;  // the bytes that a column has in a run
  for (uint32_t count = rows; count > 1; count = (count + 1) / 2, size *= 2) {
    const uint32_t length = wire::ceil_div(columns * size, kVectorBytes);
    const uint32_t new_length = wire::ceil_div(columns * size * 2, kVectorBytes);
    for (uint32_t run = 0; run < count; run += 2) {
      const Vector* first = runs + run * length;
      const Vector* second = run + 1 < count ? first + length : first;
      Vector* __restrict merged = spare + run / 2 * new_length;
      for (uint32_t i = 0; i < length; ++i) {
        const HVX_VectorPair pair = Q6_W_vshuff_VVR(second[i], first[i], -size);
        *merged++ = Q6_V_lo_W(pair);
        *merged++ = Q6_V_hi_W(pair);
      }
    }
    Vector* const merged = spare;
    spare = runs;
    runs = merged;
  }

  if (rows == size && command.output_pitch == size) return copy_run(pointer(runs), to, columns * size);
  for (uint32_t offset = 0; offset < columns * size; offset += size, to += command.output_pitch) {
    store(to, rows, Q6_V_vror_VR(runs[offset / kVectorBytes], offset));
  }
}

// Transposes blocks of kCount by kCount elements of `bytes` each, by swapping ever larger quarters.
template <uint32_t kCount>
[[gnu::always_inline]] inline void transpose_blocks(Vector (&rows)[kCount], uint32_t bytes) {
#pragma unroll
  for (uint32_t distance = 1; distance < kCount; distance *= 2) {
#pragma unroll
    for (uint32_t row = 0; row < kCount; ++row) {
      if ((row & distance) != 0) continue;
      const HVX_VectorPair pair = Q6_W_vshuff_VVR(rows[row + distance], rows[row], distance * bytes);
      rows[row] = Q6_V_lo_W(pair);
      rows[row + distance] = Q6_V_hi_W(pair);
    }
  }
}

// The same for a tile that is mostly full, in two passes through the registers. With `kIsWhole`, it is 128 aligned
// vectors on both sides.
template <bool kIsWhole>
[[gnu::noinline]] void transpose_square(const wire::Transpose& command, Pointer from, Pointer to, uint32_t rows,
                                        uint32_t columns) {
  constexpr uint32_t kFirst = 8;
  constexpr uint32_t kSecond = kVectorBytes / kFirst;
  const uint32_t input_pitch = command.input_pitch;
  const uint32_t output_pitch = command.output_pitch;
  const Pointer last = from + (rows - 1) * input_pitch;
  Vector halfway[kVectorBytes];
#pragma nounroll
  for (uint32_t row = 0; row < kVectorBytes; row += kFirst) {
    Vector some[kFirst];
#pragma unroll
    for (Vector& one : some) {
      one = kIsWhole ? *reinterpret_cast<const Vector*>(from) : load(from, columns);
      from = kIsWhole ? from + input_pitch : min(from + input_pitch, last);
    }
    transpose_blocks(some, 1);
#pragma unroll
    for (uint32_t i = 0; i < kFirst; ++i) halfway[row + i] = some[i];
  }
#pragma nounroll
  for (uint32_t column = 0; column < kFirst; ++column) {
    Vector some[kSecond];
#pragma unroll
    for (uint32_t i = 0; i < kSecond; ++i) some[i] = halfway[column + i * kFirst];
    transpose_blocks(some, kFirst);
#pragma unroll
    for (uint32_t i = 0; i < kSecond; ++i) {
      const uint32_t number = column + i * kFirst;
      (kIsWhole ? *reinterpret_cast<Vector*>(to + number * output_pitch) : halfway[number]) = some[i];
    }
  }
  for (uint32_t column = 0; !kIsWhole && column < columns; ++column, to += output_pitch)
    store(to, rows, halfway[column]);
}

// Undoes interleave(runs, 1).
[[gnu::always_inline]] inline void separate(Vector (&runs)[kPlaneChannels]) {
  const HVX_VectorPair low = Q6_W_vdeal_VVR(runs[1], runs[0], -2);
  const HVX_VectorPair high = Q6_W_vdeal_VVR(runs[3], runs[2], -2);
  const HVX_VectorPair first = Q6_W_vdeal_VVR(Q6_V_lo_W(high), Q6_V_lo_W(low), -1);
  const HVX_VectorPair second = Q6_W_vdeal_VVR(Q6_V_hi_W(high), Q6_V_hi_W(low), -1);
  runs[0] = Q6_V_lo_W(first);
  runs[1] = Q6_V_hi_W(first);
  runs[2] = Q6_V_lo_W(second);
  runs[3] = Q6_V_hi_W(second);
}

constexpr uint32_t kWrittenBits = wire::Permute::kWritten * 0x01010101U;

// In a packet for each of at least two steps, where clang would take three.
template <bool kReverses>
[[gnu::always_inline]] inline void move_piece(Vector control, const Vector* from, uint32_t input_step, Vector* to,
                                              uint32_t output_step, uint32_t steps) {
  asm volatile(R"(
    .macro route
      v0.tmp = vmem(%[from]++m0)
      .if %[reverses]
        v1 = vrdelta(v0, %[control])
      .else
        v1 = vdelta(v0, %[control])
      .endif
    .endm
    { m0 = %[input_step]; q0 = vand(%[control], %[bits]) }
    { m1 = %[output_step] }
    { loop0(1f, %[repeats])
      route
    }
  1:
    { if (q0) vmem(%[to]++m1) = v1
      route
    }:endloop0
    { if (q0) vmem(%[to]+#0) = v1 }
    .purgem route
  )"
               : [from] "+&r"(from), [to] "+&r"(to)
               : [control] "v"(control), [bits] "r"(kWrittenBits), [input_step] "r"(input_step),
                 [output_step] "r"(output_step), [repeats] "r"(steps - 1), [reverses] "n"(kReverses ? 1 : 0)
               : "v0", "v1", "q0", "m0", "m1", "lc0", "sa0", "memory");
}

// Moves some of a command's pieces, each for `count` steps of its innermost loop.
template <bool kReverses, bool kOnce>
void move_pieces(const wire::Permute& command, const Vector* __restrict controls, wire::Range pieces,
                 const Vector* __restrict input, Vector* __restrict output, uint32_t count) {
  const auto* piece = reinterpret_cast<const wire::Permute::Piece*>(controls + command.controls) + pieces.begin;
  const uint32_t last_control = command.controls - 1;
  const uint32_t last_input = command.input_vectors - 1;
  const uint32_t last_output = command.output_vectors - 1;
  const uint32_t input_step = command.loops.levels[0].from;
  const uint32_t output_step = command.loops.levels[0].to;
  for (uint32_t left = pieces.end - pieces.begin; left > 0; --left, ++piece) {
    const Vector control = controls[min(piece->control, last_control)];
    const Vector* from = input + min(piece->from, last_input);
    Vector* to = output + min(piece->to, last_output);
    if constexpr (kOnce) {
      Q6_vmem_QRIV(Q6_Q_vand_VR(control, kWrittenBits), to,
                   kReverses ? Q6_V_vrdelta_VV(*from, control) : Q6_V_vdelta_VV(*from, control));
    } else {
      move_piece<kReverses>(control, from, input_step, to, output_step, count);
    }
  }
}

}  // namespace

void run(const wire::Copy& command, const Memory& memory, Share share) {
  const Pointer input = pointer(memory.at(command.input));
  const Pointer output = pointer(memory.at(command.output));
  const auto [begin, end] = share.of(command.loops.steps());
  wire::Walk walk(command.loops, begin);
  for (uint32_t step = begin; step < end; ++step, walk.next()) {
    if (command.fills == 0) {
      copy_run(input + walk.from, output + walk.to, command.bytes);
    } else {
      const Vector fill = Q6_Vb_vsplat_R(*reinterpret_cast<const uint8_t*>(input + walk.from));
      write_run(output + walk.to, command.bytes, [&](uint32_t, uint32_t) { return fill; });
    }
  }
}

void run(const wire::Transpose& command, const Memory& memory, Share share) {
  // A tile with no more than either costs less than a full one.
  constexpr uint32_t kFewRows = 32;
  constexpr uint32_t kFewColumns = 16;
  const uint32_t across = wire::ceil_div(command.columns, kVectorBytes);
  const uint32_t tiles = wire::ceil_div(command.rows, kVectorBytes) * across;
  const auto [begin, end] = share.of(command.loops.steps() * tiles);
  wire::Walk walk(command.loops, begin / tiles);
  uint32_t row = begin % tiles / across * kVectorBytes;
  uint32_t column = begin % across * kVectorBytes;
  for (uint32_t tile = begin; tile < end; ++tile) {
    const Pointer from = pointer(memory.at(command.input)) + walk.from + row * command.input_pitch + column;
    const Pointer to = pointer(memory.at(command.output)) + walk.to + column * command.output_pitch + row;
    const uint32_t rows = min(command.rows - row, kVectorBytes);
    const uint32_t columns = min(command.columns - column, kVectorBytes);
    const bool is_whole = (from | to | command.input_pitch | command.output_pitch | rows | columns) % kVectorBytes == 0;
    const auto transpose = is_whole                                   ? transpose_square<true>
                           : rows > kFewRows && columns > kFewColumns ? transpose_square<false>
                                                                      : transpose_tile;
    transpose(command, from, to, rows, columns);
    column += kVectorBytes;
    if (column < command.columns) continue;
    column = 0;
    row += kVectorBytes;
    if (row < command.rows) continue;
    row = 0;
    walk.next();
  }
}

void run(const wire::Permute& command, const Memory& memory, Share share) {
  prefetch(memory.at(command.table), command.controls * kVectorBytes + command.pieces * sizeof(wire::Permute::Piece));
  for_each_part(share, command, [&](uint32_t from, uint32_t to, wire::Range pieces, uint32_t steps) {
    const auto move = command.reverses != 0 ? steps == 1 ? move_pieces<true, true> : move_pieces<true, false>
                      : steps == 1          ? move_pieces<false, true>
                                            : move_pieces<false, false>;
    move(command, memory.at<Vector>(command.table), pieces, vector_at(pointer(memory.at(command.input)) + from),
         vector_at(pointer(memory.at(command.output)) + to), steps);
  });
}

// Indices past the end are clamped. A write there repeats the last real one, or is overwritten by it.
void run(const wire::Zip& command, const Memory& memory, Share share) {
  const wire::Planes& zipped = command.unzips != 0 ? command.input : command.output;
  const wire::Planes& plain = command.unzips != 0 ? command.output : command.input;
  const uint32_t last = command.vectors - 1;
  for_each_part(share, command.planes(), command.row_vectors(),
                [&, unzips = command.unzips](uint32_t index, uint32_t begin, uint32_t end) {
                  Vector* const plane = memory.at<Vector>(zipped.start) + index * zipped.pitch;
                  Vector* rows[kPlaneChannels];
#pragma unroll
                  for (uint32_t c = 0; c < kPlaneChannels; ++c) {
                    rows[c] = memory.at<Vector>(plain.start) +
                              min(index * kPlaneChannels + c, command.rows - 1) * plain.pitch;
                  }
                  for (uint32_t i = begin / kVectorBytes; i < end / kVectorBytes; ++i) {
                    Vector runs[kPlaneChannels];
                    if (unzips != 0) {
#pragma unroll
                      for (uint32_t c = 0; c < kPlaneChannels; ++c) runs[c] = plane[min(i * kPlaneChannels + c, last)];
                      separate(runs);
#pragma unroll
                      for (uint32_t c = kPlaneChannels; c-- > 0;) rows[c][i] = runs[c];
                    } else {
#pragma unroll
                      for (uint32_t c = 0; c < kPlaneChannels; ++c) runs[c] = rows[c][i];
                      interleave(runs, 1);
#pragma unroll
                      for (uint32_t c = kPlaneChannels; c-- > 0;) plane[min(i * kPlaneChannels + c, last)] = runs[c];
                    }
                  }
                });
}

void run(const wire::Lookup& command, const Memory& memory, Share share) {
  for_each_part(share, command.lines, command.vectors, [&](uint32_t line, uint32_t begin, uint32_t end) {
    const uint8_t* input = command.input.line(memory, command.source(memory, line));
    uint8_t* output = command.output.line(memory, line);
    for (uint32_t byte_plane = 0; byte_plane < command.output.byte_planes(); ++byte_plane) {
      const auto* from = reinterpret_cast<const Vector*>(input + byte_plane * command.input.high);
      auto* __restrict to = reinterpret_cast<Vector*>(output + byte_plane * command.output.high);
      for (uint32_t i = begin / kVectorBytes; i < end / kVectorBytes; ++i) to[i] = from[i];
    }
  });
}

}  // namespace hexane::kernels
