#pragma once

#include "support/random.h"

namespace pullback::test {

/// A call of any forward op. About one in five has had a shape or an attribute tampered with, and
/// may be one that the rules forbid.
Call any_forward(Random& random, Index max_elements);

/// With an axis added, dropped or resized.
Shape tampered(Shape shape, Random& random);

}  // namespace pullback::test
