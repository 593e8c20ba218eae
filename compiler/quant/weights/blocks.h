// Rounding a matrix to blocks of 4 or 8 bits.
#pragma once

#include "compiler/models/checkpoint.h"
#include "compiler/quant/weights/hessian.h"

namespace hexane {

// Rows are filled up to whole blocks with zeros. Given the products of the matrix's inputs, the scales favour the
// inputs that are large, and each weight is rounded so as to cancel the errors of others.
BlockMatrix to_blocks(std::span<const float> weights, int64_t columns, int bits, const Covariance* inputs = nullptr);

// The first `columns` of each row.
std::vector<float> to_floats(const BlockMatrix& matrix, int64_t columns);

// Adds rows. If either has 8 bits, so has the result.
void append_rows(BlockMatrix& matrix, BlockMatrix rows);

}  // namespace hexane
