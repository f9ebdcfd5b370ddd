#pragma once

#include "math/gated_unit.h"
#include "math/row_formula.h"

// Gated units whose gate is in the even elements of a row, and whose other factor is in the odd.
namespace pullback::math {

template <class W>
struct InterleavedAttributes : GatedAttributes<W> {
  W coarse;  ///< 1 or 0.

  PULLBACK_MATH Precision precision() const {
    return coarse != 0 ? Precision::Coarse : Precision::Full;
  }
};

template <class U>
struct InterleavedGated {
  static constexpr bool kIsMap = true;
  using Operands = Roles<RowRole::InputPairs, RowRole::Output>;
  template <class W>
  using Attributes = InterleavedAttributes<W>;

  static PULLBACK_ROW void run(auto& row, const auto& c, auto x, auto out) {
    row.each([&](auto at) PULLBACK_PASS {
      auto pair = at(x);
      auto started = GatedUnit<U>::start(c, pair.at[0], c.precision());
      at.store(out, GatedUnit<U>::value(c, pair.at[1], started));
    });
  }
};

template <class U>
struct InterleavedGatedGrad {
  static constexpr bool kIsMap = true;
  using Operands = Roles<RowRole::InputPairs, RowRole::Input, RowRole::OutputPairs>;
  template <class W>
  using Attributes = InterleavedAttributes<W>;

  static PULLBACK_ROW void run(auto& row, const auto& c, auto x, auto g, auto dx) {
    row.each([&](auto at) PULLBACK_PASS {
      auto pair = at(x);
      auto started = GatedUnit<U>::start(c, pair.at[0], c.precision());
      at.store(dx, GatedUnit<U>::grad(c, pair.at[0], pair.at[1], at(g), started));
    });
  }
};

namespace row_families {
using interleaved =
    decltype(Nonlinearities::Map<InterleavedGated>() + Nonlinearities::Map<InterleavedGatedGrad>());
}

}  // namespace pullback::math
