#pragma once

#include "math/gated_unit.h"
#include "math/row_formula.h"

// Gated units whose gate is in the even elements of a row, and whose other factor is in the odd.
namespace pullback::math {

template <class U>
struct InterleavedGated {
  static constexpr bool kIsMap = true;
  using Operands = Roles<RowRole::InputPairs, RowRole::Output>;
  template <class W>
  using Attributes = GatedAttributes<W>;

  static PULLBACK_ROW void run(auto& row, const auto& c, auto x, auto out) {
    row.each([&](auto at) PULLBACK_PASS {
      auto pair = at(x);
      at.store(out, GatedUnit<U>::value(c, pair.at[0], pair.at[1]));
    });
  }
};

template <class U>
struct InterleavedGatedGrad {
  static constexpr bool kIsMap = true;
  using Operands = Roles<RowRole::InputPairs, RowRole::Input, RowRole::OutputPairs>;
  template <class W>
  using Attributes = GatedAttributes<W>;

  static PULLBACK_ROW void run(auto& row, const auto& c, auto x, auto g, auto dx) {
    row.each([&](auto at) PULLBACK_PASS {
      auto pair = at(x);
      at.store(dx, GatedUnit<U>::grad(c, pair.at[0], pair.at[1], at(g)));
    });
  }
};

namespace row_families {
using interleaved =
    decltype(Nonlinearities::Map<InterleavedGated>() + Nonlinearities::Map<InterleavedGatedGrad>());
}

}  // namespace pullback::math
