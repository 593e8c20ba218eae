// How commands name memory. Packages store these structs, so their layouts and numbers never change.
#pragma once

#include <stdint.h>

namespace hexane::wire {

constexpr uint32_t kVectorBytes = 128;
constexpr uint32_t kPlaneChannels = 4;
constexpr uint32_t kLanes = kVectorBytes / kPlaneChannels;
constexpr uint32_t kMaxBufferBytes = 1U << 30;
constexpr uint32_t kMaxThreads = 8;

template <typename T>
constexpr T ceil_div(T value, uint32_t divisor) {
  return (value + divisor - 1) / divisor;
}

enum Buffer : uint32_t {
  kVtcm = 0,
  kInput = 1,
  kOutput = 2,
  kSpill = 3,
  kFirstState = 4,  // a language model's caches and recurrent state, which outlive a call
  kFirstConstants = 8,
  kEndOfConstants = 16,
  // A stream's state. The two buffers change places after each run that succeeds, so one that fails loses nothing.
  kOldState = 16,
  kNewState = 17,
  kBufferCount = 18,
};

struct Address {
  uint32_t buffer;
  uint32_t offset;
};

constexpr bool is_writable(Address address) {
  return (address.buffer != kInput && address.buffer < kFirstConstants) || address.buffer == kNewState;
}

// Most activations are stored as planes. A plane holds four channels of all pixels, a pixel to a 32-bit lane, which is
// the operand that vrmpy takes. Channels and pixels past the tensor's own hold arbitrary bytes.
struct Planes {
  Address start;
  uint32_t pitch;  // vectors from one plane to the next
};

// Which elements of a row-major tensor are channels: it is read as [outer][channels][inner], and a pixel is a pair
// of outer and inner indices. NCHW is {N, C, H * W}; a matrix is {rows, columns, 1}.
struct Layout {
  uint32_t outer;
  uint32_t channels;
  uint32_t inner;

  constexpr uint32_t pixels() const { return outer * inner; }
  constexpr uint32_t planes() const { return ceil_div(channels, kPlaneChannels); }
  constexpr uint32_t vectors() const { return ceil_div(pixels(), kLanes); }
  constexpr uint64_t bytes() const { return uint64_t{planes()} * vectors() * kVectorBytes; }
  bool operator==(const Layout&) const = default;
};

// Multiplies untrusted sizes. A result too large for any buffer stays too large instead of wrapping.
constexpr uint64_t product(auto... factors) {
  const auto capped = [](uint64_t value) { return value <= kMaxBufferBytes ? value : kMaxBufferBytes + 1; };
  uint64_t result = 1;
  ((result = capped(result * capped(factors))), ...);
  return result;
}

// Recurrent state cannot be rewound, so a model has several slots for it. A step reads one and writes others, and the
// caller keeps those that it may want to go back to as snapshots.
struct Slots {
  static constexpr uint32_t kCount = 5;

  uint32_t from = 0;  // unused at position 0, where the state is zeros
  uint32_t to = 0;
  uint32_t snapshot = 0;  // gets the state after the first `snapshot_tokens`, unless that is 0
  uint32_t snapshot_tokens = 0;

  constexpr bool valid() const { return from < kCount && to < kCount && snapshot < kCount; }
};

// What a call tells a language model's commands.
struct Step {
  static constexpr uint32_t kMaxTokens = 4096;

  uint32_t position;  // of the first token
  uint32_t tokens;
  uint32_t logits;       // for how many of the last tokens
  uint32_t coarse = 0;   // if not 0, a program that has a coarse head scores only the tokens that it picks
  uint32_t is_long = 0;  // if not 0, layers that have LongRoPE use its second table
  Slots slots = {};

  constexpr bool valid() const { return tokens > 0 && tokens <= kMaxTokens && logits <= tokens && slots.valid(); }
  constexpr uint32_t rows(uint32_t for_logits) const { return for_logits != 0 ? logits : tokens; }
};

// How a command's work in a step goes to the threads.
enum class Sharing : uint32_t {
  kIdle,      // there is none
  kSerial,    // one thread does it all
  kShared,    // each thread takes a share
  kStreamed,  // the same, and a share starts to copy its operand before the commands ahead of it have finished
};

// Of a command that cannot split a row.
constexpr Sharing by_rows(uint32_t rows) {
  return rows == 0 ? Sharing::kIdle : rows == 1 ? Sharing::kSerial : Sharing::kShared;
}

constexpr uint32_t kMaxFrames = 8;

// A camera's picture, as rows of bytes. That of NV12 has a second plane, whose rows are as long and as far apart.
struct FrameShape {
  uint32_t row_bytes = 0;
  uint32_t rows = 0;
  uint32_t chroma_rows = 0;

  bool operator==(const FrameShape&) const = default;
};

// Where a frame's rows are in the app's memory, which only a call knows. In bytes.
struct FrameLayout {
  uint32_t pitch = 0;
  uint32_t chroma_offset = 0;

  // From the frame's first byte to the end of its last.
  constexpr uint64_t extent(FrameShape shape) const {
    const auto end_of = [&](uint32_t rows) { return product(rows - 1, pitch) + shape.row_bytes; };
    const uint64_t first = shape.rows > 0 ? end_of(shape.rows) : 0;
    const uint64_t second = shape.chroma_rows > 0 ? chroma_offset + end_of(shape.chroma_rows) : 0;
    return first > second ? first : second;
  }
};

// The buffers of one call. Each starts on a vector boundary.
struct Memory {
  struct Region {
    uint8_t* data;
    uint32_t size;
  };
  Region regions[kBufferCount] = {};
  Step step = {};
  // These have any alignment. Kernels touch the whole vectors that their rows lie in.
  struct Frame {
    const uint8_t* data = nullptr;
    uint32_t size = 0;
    FrameLayout layout = {};
    FrameShape shape = {};
  };
  Frame frames[kMaxFrames] = {};

  template <typename T = uint8_t>
  T* at(Address address) const {
    return reinterpret_cast<T*>(regions[address.buffer].data + address.offset);
  }

  // Empty ranges are refused too, so a kernel may assume that every count behind a checked size is at least one.
  bool can_read(Address address, uint64_t bytes) const {
    return address.buffer < kBufferCount && address.offset % kVectorBytes == 0 && bytes > 0 &&
           bytes <= kMaxBufferBytes && address.offset + bytes <= regions[address.buffer].size;
  }

  // For bytes at any alignment. Kernels touch the whole vectors that they lie in.
  bool holds(Address address, uint64_t bytes) const {
    return bytes > 0 && can_read({address.buffer, 0}, ceil_div(address.offset + bytes, kVectorBytes) * kVectorBytes);
  }

  bool can_read(Planes planes, uint64_t count, uint64_t vectors) const {
    return count > 0 && vectors > 0 && vectors <= planes.pitch &&
           can_read(planes.start, (product(count - 1, planes.pitch) + product(vectors)) * kVectorBytes);
  }

  bool can_write(Planes planes, uint64_t count, uint64_t vectors) const {
    return is_writable(planes.start) && can_read(planes, count, vectors);
  }
};

}  // namespace hexane::wire
