// Following indices that only a run knows, and finding them. No index can take a command out of its tensor.
#pragma once

#include "compiler/engines/hvx/lowering/context.h"

namespace hexane::hvx {

// An int32 array, from `index_list`, with `count` indices into one axis of a tensor. Unless it says otherwise, they are
// the same for all places on the axes before that one, and on those after it.
struct IndexList {
  wire::Address start;
  int64_t count;
  bool by_outer = false;
  bool by_inner = false;
};

// The tensor with that axis replaced by the elements that the indices pick.
View gathered(ProgramBuilder& builder, const View& view, size_t axis, const IndexList& indices);

struct Ranking {
  View values;   // in the input's scale and zero point
  View indices;  // in kWordQuant
};

// The largest elements along an axis, or with `least` the smallest, in order. Of equal ones, the first leads.
Ranking top_k(ProgramBuilder& builder, const View& view, size_t axis, int64_t count, bool least);

}  // namespace hexane::hvx
