// Computing on integers. int32 and int64 values are held in kWordQuant, or else in fewer bytes with a scale of 1, as an
// ArgMax's are. What is here takes either.
#pragma once

#include <variant>

#include "compiler/engines/hvx/lowering/context.h"

namespace hexane::hvx {

// How a command names an arranged view of any width.
wire::Integers integers_in(const ProgramBuilder& builder, const View& view);

// An operand: a tensor, which is broadcast, or one number for every element.
using IntegerTerm = std::variant<View, int32_t>;

struct IntegerResult {
  Shape shape;
  QuantParams quant = kWordQuant;
  std::optional<MatrixLayout> layout = {};  // by default, that of the first term that a kernel can use as it lies
};

// Emits an IntegerArithmetic, into a storage of its own. A view counts as its stored integers less its zero point.
View compute_integers(ProgramBuilder& builder, wire::IntegerArithmetic command, const std::vector<IntegerTerm>& terms,
                      const IntegerResult& result);
inline View compute_integers(ProgramBuilder& builder, wire::IntegerArithmetic::Operation operation,
                             const std::vector<IntegerTerm>& terms, const IntegerResult& result) {
  return compute_integers(builder, {{}, {}, {}, operation, 32, 0, 0}, terms, result);
}

// The same numbers in another scale and zero point, where either side may have four bytes.
View rescaled(ProgramBuilder& builder, const View& view, QuantParams quant, std::optional<MatrixLayout> layout = {});

// The indices as a row-major int32 array in DDR. If they are the whole of an input, the host checks them against the
// limit. Others are as they were computed, and whatever follows them must clamp them.
wire::Address index_list(ProgramBuilder& builder, const View& indices, int64_t limit);

}  // namespace hexane::hvx
