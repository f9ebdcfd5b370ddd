#pragma once

#include "math/formula.h"
#include "math/p_norms.h"

// The p-norms as sweeps over x - y. For p_norm, y is absent.
namespace pullback::math {

template <class Norm>
inline constexpr int kUsualIntegerPOf = std::is_same_v<Norm, IntegerPower> ? 3
                                        : std::is_same_v<Norm, HalfPower>  ? 1
                                                                           : 0;

/// Subtracting y is a fair share of its work.
template <class Norm>
inline constexpr bool kIsCheap =
    std::is_same_v<Norm, Euclidean> || std::is_same_v<Norm, IntegerPower>;

/// NaN where the norm has to be rescaled.
template <class Norm>
struct PlainPNorm : Reduction<2> {
  using ReduceOp = typename Norm::ReduceOp;
  static constexpr bool kLightReduction = !std::is_same_v<Norm, AnyPower>;
  static constexpr bool kOftenWithoutY = kIsCheap<Norm>;
  static constexpr bool kMarksForRescaling = Norm::kSumsPowers;
  static constexpr bool kOftenOnShortVectors = std::is_same_v<Norm, Euclidean>;
  static constexpr int kUsualIntegerP = kUsualIntegerPOf<Norm>;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& c, V x, V y) {
    const V v = x - y;
    if constexpr (Norm::kSumsPowers) {
      // A non-zero element leaves a trace even if its power underflows. So a total of 0 is a true
      // 0, and rows of padding do not cost a rescaled sweep.
      return {Norm::accumulate(c, at_most(abs(v), Format<V>::kSmallest), v)};
    } else {
      return {Norm::accumulate(c, ReduceOp::template identity<V>(), v)};
    }
  }
  template <class V>
  static PULLBACK_MATH V finish(const ConstantsOf<V>& c, V total) {
    return zero_where(total == 0, root_or_nan<Norm>(c, total));
  }
};

/// These three make good the norms that PlainPNorm gave up on, and no others.
struct RescaledUnit : Reduction<3> {
  using ReduceOp = Extreme::ReduceOp;
  static constexpr int kWideInputs = 1;
  static constexpr int kGuard = 2;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& c, V x, V y, V /*plain*/) {
    return PlainPNorm<Extreme>::apply(c, x, y);
  }
  template <class V>
  static PULLBACK_MATH V finish(const ConstantsOf<V>& c, V total) {
    return Extreme::root(c, total);
  }
};

struct RescaledTotal : Reduction<4> {
  static constexpr int kWideInputs = 2;
  static constexpr int kGuard = 3;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& c, V x, V y, V unit, V /*plain*/) {
    return {Rescaled::term(c, x - y, unit)};
  }
};

/// In place of `plain`.
struct RescaledPNorm : Formula<3, 1> {
  static constexpr Domain kDomain = Domain::WideFloats;
  static constexpr int kWideInputs = 1;
  static constexpr int kGuard = 2;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& c, V total, V unit, V plain) {
    return {select(is_nan(plain), Rescaled::norm(c, total, unit), plain)};
  }
};

struct RescaledGain : Formula<2, 1> {
  static constexpr Domain kDomain = Domain::WideFloats;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& c, V total, V g) {
    return {Rescaled::gain(c, total, g)};
  }
};

struct Ties : Reduction<3> {
  static constexpr bool kLightReduction = true;
  static constexpr int kWideInputs = 1;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& /*c*/, V x, V y, V norm) {
    return {Extreme::tie(x - y, norm)};
  }
};

struct SplitAmongTies : Formula<2, 1> {
  static constexpr Domain kDomain = Domain::WideFloats;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& /*c*/, V g, V ties) {
    return {Extreme::split(g, ties)};
  }
};

template <class V>
PULLBACK_MATH Values<V, 2> with_opposite(V dx) {
  return {dx, 0 - dx};  // Unlike -dx, it leaves a zero positive.
}

template <class Norm>
struct FoldedPNormGrad : Backward<3, 2> {
  static constexpr bool kOftenWithoutY = kIsCheap<Norm>;
  static constexpr int kWideInputs = 1;

  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& c, V x, V y, V factor) {
    return with_opposite(Norm::times_slope(c, factor, x - y) + 0);  // The sum is never -0.
  }
};

/// dx and dy.
template <class Norm>
struct PNormGrad : Backward<4, 2> {
  static constexpr bool kOftenReducesRows = false;
  static constexpr bool kOftenOnShortVectors = std::is_same_v<Norm, Euclidean>;
  static constexpr int kUsualIntegerP = kUsualIntegerPOf<Norm>;
  static constexpr int kWideInputs = 2;
  using Folded = std::conditional_t<Norm::kHasSlope, FoldedPNormGrad<Norm>, void>;

  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& c, V x, V y, V norm, V g) {
    return with_opposite(Norm::grad(c, x - y, norm, g));
  }
  template <class V>
  static PULLBACK_MATH V fold(const ConstantsOf<V>& c, V norm, V g) {
    return factor_or_nan<Norm>(c, norm, g);
  }
};

/// dx and dy as they are if no extreme is tied, and the count of ties that tells.
struct UntiedGrad : Backward<4, 3> {
  static constexpr bool kMayAccumulate = false;  // A guess may have to be overwritten.
  static constexpr bool kOftenSumsColumns = false;
  static constexpr int kWideInputs = 2;

  template <class V>
  static PULLBACK_MATH Values<V, 3> apply(const ConstantsOf<V>& c, V x, V y, V norm, V g) {
    Values<V, 2> gradients = PNormGrad<Extreme>::apply(c, x, y, norm, g);
    return {gradients.at[0], gradients.at[1], Extreme::tie(x - y, norm)};
  }
};

/// NaN if a tie matters, which at a norm of 0 it does not.
struct AnyTied : Reduction<2> {
  static constexpr Domain kDomain = Domain::WideFloats;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& /*c*/, V ties, V norm) {
    return {keep_where((1 < ties) & (0 < norm), V(Format<V>::kNan))};
  }
};

namespace families {
using p_norm = decltype(List<RescaledUnit, RescaledTotal, RescaledPNorm, RescaledGain, Ties,
                             SplitAmongTies, UntiedGrad, AnyTied>() +
                        PNorms::Map<PlainPNorm>() + PNormsWithGrad::Map<PNormGrad>());
}

}  // namespace pullback::math
