#pragma once

#include "math/elementary.h"
#include "math/type_list.h"

// An activation has a name, a `start` that does what its value and its slope share, and those two.
// If its slope follows from its value, it also has a slope_from_output. Value and slope take their
// limits at the infinities, which is what the clamps are for: inf * 0 is NaN.
namespace pullback::math {

struct PiecewiseLinear {
  static constexpr bool kSlopeFromOutput = true;
  static constexpr bool kTakesExponential = false;

  template <class V>
  static PULLBACK_MATH V start(V x, Precision /*precision*/) {
    return x;
  }
};

struct Scale : PiecewiseLinear {
  static constexpr const char* kName = "scale";

  double factor;

  template <class V>
  PULLBACK_MATH V value(V x) const {
    return x * factor;
  }
  template <class V>
  PULLBACK_MATH V slope(V /*x*/) const {
    return factor;
  }
  template <class V>
  PULLBACK_MATH V slope_from_output(V /*output*/) const {
    return factor;
  }
};

/// A slope of 0 or 1. It selects, so that even a NaN gradient stops on the flat side.
template <class V>
struct Gate {
  typename V::Mask open;

  PULLBACK_MATH V operator*(V gradient) const { return keep_where(open, gradient); }
};

struct Relu : PiecewiseLinear {
  static constexpr const char* kName = "relu";

  template <class V>
  static PULLBACK_MATH V value(V x) {
    return at_least(x, 0);
  }
  template <class V>
  static PULLBACK_MATH Gate<V> slope(V x) {
    return {0 < x};
  }
  template <class V>
  static PULLBACK_MATH Gate<V> slope_from_output(V output) {
    return slope(output);
  }
};

struct Smooth {
  static constexpr bool kSlopeFromOutput = false;
  static constexpr bool kTakesExponential = true;
};

struct Tanh : Smooth {
  static constexpr const char* kName = "tanh";
  static constexpr bool kSlopeFromOutput = true;

  /// e = exp(-2 |x|) is scale (1 + excess). 1 - e is computed as such, since near 0 the subtraction
  /// would cancel.
  template <class V>
  struct Parts {
    V x;
    V scale;
    V excess;

    PULLBACK_MATH V e() const { return fma(scale, excess, scale); }
    PULLBACK_MATH V one_minus_e() const { return fma(-scale, excess, 1 - scale); }
    PULLBACK_MATH V over_one_plus_e() const { return reciprocal_up_to_one(2 - one_minus_e()); }
  };
  template <class V>
  static PULLBACK_MATH Parts<V> start(V x, Precision precision) {
    constexpr double kRate = -2 * kLog2E;
    const Exponential<V> e = exponential(at_most(abs(x), Exponential<V>::kLow / kRate), kRate);
    return {x, e.scale, e.rest * exp2_chord(e.rest, precision)};
  }

  template <class V>
  static PULLBACK_MATH V value(Parts<V> t) {
    return copy_sign(t.one_minus_e() * t.over_one_plus_e(), t.x);
  }
  template <class V>
  static PULLBACK_MATH V slope(Parts<V> t) {
    return (t.e() * 4) * (t.over_one_plus_e() * t.over_one_plus_e());
  }
  template <class V>
  static PULLBACK_MATH V slope_from_output(V output) {
    return (1 - output) * (1 + output);
  }
};

struct Sigmoid : Smooth {
  static constexpr const char* kName = "sigmoid";
  static constexpr bool kSlopeFromOutput = true;

  // It is exactly 0 and 1 at these ends.
  template <class V>
  static PULLBACK_MATH V floored(V x) {
    return at_least(x, Exponential<V>::kHigh / -kLog2E);
  }
  template <class V>
  static PULLBACK_MATH V capped(V x) {
    return at_most(x, Exponential<V>::kLow / -kLog2E);
  }
  /// The odds.
  template <class V>
  static PULLBACK_MATH V start(V x, Precision precision) {
    return exp2_at_rate(capped(floored(x)), -kLog2E, precision);
  }

  template <class V>
  static PULLBACK_MATH V value(V odds) {
    return logistic(odds).p;
  }
  template <class V>
  static PULLBACK_MATH V slope(V odds) {
    const Logistic<V> s = logistic(odds);
    return s.p * s.q;
  }
  template <class V>
  static PULLBACK_MATH V slope_from_output(V output) {
    return output * (1 - output);
  }
};

/// x times a sigmoid.
struct SelfGated : Smooth {
  template <class V>
  struct Parts {
    V floored;
    V odds;
  };

  template <class V>
  static PULLBACK_MATH V value(Parts<V> parts) {
    return parts.floored * logistic(parts.odds).p;
  }
};

struct Silu : SelfGated {
  static constexpr const char* kName = "silu";

  template <class V>
  static PULLBACK_MATH Parts<V> start(V x, Precision precision) {
    return {Sigmoid::floored(x), Sigmoid::start(x, precision)};
  }
  template <class V>
  static PULLBACK_MATH V slope(Parts<V> parts) {
    const Logistic<V> s = logistic(parts.odds);
    return s.p * fma(Sigmoid::capped(parts.floored), s.q, 1);
  }
};

/// x (1 + tanh(z)) / 2 is x sigmoid(2 z), which does not cancel for negative x.
struct GeluTanh : SelfGated {
  static constexpr const char* kName = "gelu_tanh";
  static constexpr double kLinear = 1.5957691216057308;  // 2 sqrt(2 / pi)
  static constexpr double kCubic = 0.044715 * kLinear;

  // At these, -2 z log2(e) is at the ends of Exponential's range.
  template <class V>
  static PULLBACK_MATH V floored(V x) {
    return at_least(x, kIsSingle<V> ? -10.0610 : -21.1598);
  }
  template <class V>
  static PULLBACK_MATH V capped(V x) {
    return at_most(x, kIsSingle<V> ? 10.0311 : 21.1527);
  }
  template <class V>
  static PULLBACK_MATH Parts<V> start(V x, Precision precision) {
    const V c = capped(floored(x));
    const V rate = fma(c * c, -kCubic * kLog2E, -kLinear * kLog2E);
    return {floored(x), exp2_at_rate(c, rate, precision)};
  }
  template <class V>
  static PULLBACK_MATH V slope(Parts<V> parts) {
    const Logistic<V> s = logistic(parts.odds);
    const V c = capped(parts.floored);
    return s.p * fma(c * s.q, fma(c * c, 3 * kCubic, kLinear), 1);
  }
};

/// Worked out at -|x|, where nothing cancels, and reflected.
struct GeluErf : Smooth {
  static constexpr const char* kName = "gelu_erf";

  template <class V>
  struct Parts {
    V x;
    NormalTail<V> tail;
  };
  template <class V>
  static PULLBACK_MATH V distance(V x) {
    return at_most(abs(x), NormalTail<V>::kEnd);
  }
  template <class V>
  static PULLBACK_MATH Parts<V> start(V x, Precision precision) {
    return {x, normal_tail(distance(x), precision)};
  }

  template <class V>
  static PULLBACK_MATH V value(Parts<V> parts) {
    auto [x, tail] = parts;
    return fma(-distance(x), tail.ratio * tail.gauss, at_least(x, 0));
  }
  template <class V>
  static PULLBACK_MATH V slope(Parts<V> parts) {
    auto [x, tail] = parts;
    const V on_the_left = tail.gauss * fma(distance(x), -NormalTail<V>::kPeak, tail.ratio);
    return select(x < 0, on_the_left, 1 - on_the_left);
  }
};

/// A struct above and its name here give an activation every dtype, device and framework.
using Nonlinearities = List<Relu, Tanh, Sigmoid, Silu, GeluTanh, GeluErf>;
using Activations = decltype(List<Scale>() + Nonlinearities());

/// Only Scale has a parameter.
template <class U, class W>
PULLBACK_MATH U activation(const Constants<W>& c) {
  if constexpr (std::is_empty_v<U>) {
    return {};
  } else {
    return {{}, c.scale};
  }
}

}  // namespace pullback::math
