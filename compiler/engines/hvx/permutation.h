// Plans a move as Permute commands, which serve where runs are short.
#pragma once

#include <optional>
#include <vector>

#include "compiler/engines/hvx/program.h"

namespace hexane::hvx {

// One end of a move: a matrix, and the row and column of the first element.
struct Side {
  Storage matrix;
  int64_t row;
  int64_t column;
};

struct Permutation {
  wire::Permute command;  // its addresses are offsets in the two matrices, and it has no table or loops yet
  std::vector<uint8_t> table;
  std::vector<wire::Loop> loops;  // innermost first
};

// Commands that make the move between them. None if they would take more than `most_packets`.
std::optional<std::vector<Permutation>> plan_permutations(const Side& from, const Side& to, const Pairs& strides,
                                                          double most_packets);

}  // namespace hexane::hvx
