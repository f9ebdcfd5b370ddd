#pragma once

#include <optional>
#include <vector>

#include "support/call.h"

namespace pullback::test {

/// The shape that a forward call's operands broadcast to, if its inputs had these shapes, or
/// nothing if the rules forbid them or its attributes. It shares no code with the library's checks.
std::optional<Shape> shape_walked(const Call& call, const std::vector<Shape>& inputs);

/// The product of the extents that are not 0, which cannot overflow.
Real elements_but_for_zeros(const Shape& shape);

}  // namespace pullback::test
