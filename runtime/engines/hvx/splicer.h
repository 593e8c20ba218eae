#pragma once

#include <span>
#include <utility>
#include <vector>

#include "dsp/wire/program.h"

namespace hexane::hvx {

// A program's commands, with copies between them that save values before their memory is used again.
struct Splicer {
  std::span<const wire::Command> source;
  std::vector<wire::Command> commands = {};
  uint32_t done = 0;

  void run_to(uint32_t end) {
    const std::span next = source.first(end).subspan(std::exchange(done, end));
    commands.insert(commands.end(), next.begin(), next.end());
  }
  void copy(wire::Address from, wire::Address to, uint32_t bytes) {
    commands.push_back(wire::Command::from(wire::Copy{from, to, bytes, 0, {}}));
  }
};

}  // namespace hexane::hvx
