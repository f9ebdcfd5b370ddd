#pragma once

#include "math/row_formula.h"

// Rotary embedding (Su et al., 2021). A launch's width is the number of pairs.
namespace pullback::math {

struct Rotation {
  static constexpr bool kIsMap = true;

  template <class W>
  struct Attributes {
    W direction;  ///< 1, or -1 for the backward.
  };

  template <class V>
  static PULLBACK_MATH Values<V, 2> turn(V a, V b, V cos, V sin) {
    return {fma(a, cos, -(b * sin)), fma(b, cos, a * sin)};
  }
};

struct Rope : Rotation {
  using Operands = Roles<RowRole::Input, RowRole::Input, RowRole::Weight, RowRole::Weight,
                         RowRole::Output, RowRole::Output>;

  static PULLBACK_ROW void run(auto& row, const auto& c, auto a, auto b, auto cos, auto sin,
                               auto a_out, auto b_out) {
    row.each([&](auto at) PULLBACK_PASS {
      auto turned = turn(at(a), at(b), at(cos), at(sin) * c.direction);
      at.store(a_out, turned.at[0]);
      at.store(b_out, turned.at[1]);
    });
  }
};

struct InterleavedRope : Rotation {
  using Operands =
      Roles<RowRole::InputPairs, RowRole::Weight, RowRole::Weight, RowRole::OutputPairs>;

  static PULLBACK_ROW void run(auto& row, const auto& c, auto x, auto cos, auto sin, auto out) {
    row.each([&](auto at) PULLBACK_PASS {
      auto pair = at(x);
      at.store(out, turn(pair.at[0], pair.at[1], at(cos), at(sin) * c.direction));
    });
  }
};

namespace row_families {
using rope = List<Rope, InterleavedRope>;
}

}  // namespace pullback::math
