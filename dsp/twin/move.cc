#include <algorithm>
#include <cstring>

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

}  // namespace hexane::kernels
