#pragma once

#include "cpu/rows/loops.h"
#include "pullback/dtype.h"

// The tables of one target's row loops.
namespace pullback::cpu::PULLBACK_TARGET {

const RowLoops& row_loops(int formula, DType dtype);

/// For the formula at that place in one of math::RowFamilies.
template <class Family>
const RowLoops& row_family_loops(int member, DType dtype);

}  // namespace pullback::cpu::PULLBACK_TARGET
