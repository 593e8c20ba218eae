#include <algorithm>
#include <cstring>
#include <span>

#include "dsp/kernels.h"
#include "dsp/twin/view.h"

namespace hexane::kernels {
namespace {

// Calls `visit` with where each step of a share reads and writes.
void for_each_step(const auto& command, const Memory& memory, Share share, auto visit) {
  const auto [begin, end] = share.of(command.loops.steps());
  wire::Walk walk(command.loops, begin);
  for (uint32_t step = begin; step < end; ++step, walk.next()) {
    visit(memory.at(command.input) + walk.from, memory.at(command.output) + walk.to);
  }
}

}  // namespace

void run(const wire::Copy& command, const Memory& memory, Share share) {
  for_each_step(command, memory, share, [&](const uint8_t* from, uint8_t* to) {
    command.fills != 0 ? std::memset(to, *from, command.bytes) : std::memmove(to, from, command.bytes);
  });
}

void run(const wire::Transpose& command, const Memory& memory, Share share) {
  for_each_step(command, memory, share, [command](const uint8_t* from, uint8_t* to) {
    for (size_t column = 0; column < command.columns; ++column) {
      for (size_t row = 0; row < command.rows; ++row) {
        to[column * command.output_pitch + row] = from[row * command.input_pitch + column];
      }
    }
  });
}

void run(const wire::Zip& command, const Memory& memory, Share share) {
  const View input(memory, command.input);
  const View output(memory, command.output);
  const uint32_t pixels = command.vectors * kLanes;
  const auto [begin, end] = share.of(command.planes());
  for (uint32_t row = begin * kPlaneChannels; row < end * kPlaneChannels; ++row) {
    if (command.unzips == 0) {
      const uint8_t* from = input(std::min(row, command.rows - 1), 0);
      for (uint32_t pixel = 0; pixel < pixels; ++pixel)
        output(row / kPlaneChannels, pixel)[row % kPlaneChannels] = from[pixel];
    } else if (row < command.rows) {
      uint8_t* to = output(row, 0);
      for (uint32_t pixel = 0, size = command.row_vectors() * kVectorBytes; pixel < size; ++pixel) {
        to[pixel] = input(row / kPlaneChannels,
                          pixel < pixels ? pixel : pixels - kLanes + pixel % kLanes)[row % kPlaneChannels];
      }
    }
  }
}

void run(const wire::Lookup& command, const Memory& memory, Share share) {
  for_each_part(share, command.lines, command.vectors, [&](uint32_t line, uint32_t begin, uint32_t end) {
    for (uint32_t byte_plane = 0; byte_plane < command.output.byte_planes(); ++byte_plane) {
      std::memmove(command.output.line(memory, line) + byte_plane * command.output.high + begin,
                   command.input.line(memory, command.source(memory, line)) + byte_plane * command.input.high + begin,
                   end - begin);
    }
  });
}

void run(const wire::Permute& command, const Memory& memory, Share share) {
  using wire::kVectorBytes;
  const uint8_t* controls = memory.at(command.table);
  const auto* all = reinterpret_cast<const wire::Permute::Piece*>(controls + command.controls * kVectorBytes);
  const wire::Loop inner = command.loops.levels[0];
  for_each_part(share, command, [&](uint32_t from, uint32_t to, wire::Range pieces, uint32_t steps) {
    for (const wire::Permute::Piece& piece : std::span(all + pieces.begin, all + pieces.end)) {
      const uint8_t* control = controls + std::min(piece.control, command.controls - 1U) * kVectorBytes;
      const uint8_t* input =
          memory.at(command.input) + from + std::min(piece.from, command.input_vectors - 1) * kVectorBytes;
      uint8_t* output = memory.at(command.output) + to + std::min(piece.to, command.output_vectors - 1) * kVectorBytes;
      for (uint32_t place = 0; place < kVectorBytes; ++place) {
        if ((control[place] & command.kWritten) == 0) continue;
        uint32_t source = place;  // traced back through the stages
        for (uint32_t stage = 0; stage < command.kStages; ++stage)
          source ^= control[source] & command.distance(command.kStages - 1 - stage);
        for (uint32_t step = 0; step < steps; ++step)
          output[step * inner.to + place] = input[step * inner.from + source];
      }
    }
  });
}

}  // namespace hexane::kernels
