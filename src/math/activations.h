#pragma once

#include "math/elementary.h"

// An activation has a name, a value and a slope, and if its slope follows from its value, a
// slope_from_output. Value and slope are inlined side by side, so what they share is computed once.
// Both take their limits at the infinities, which is what the clamps are for: inf * 0 is NaN.
namespace pullback::math {

struct Scale {
  static constexpr const char* kName = "scale";
  static constexpr bool kSlopeFromOutput = true;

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

struct Relu {
  static constexpr const char* kName = "relu";
  static constexpr bool kSlopeFromOutput = true;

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

struct Tanh {
  static constexpr const char* kName = "tanh";
  static constexpr bool kSlopeFromOutput = true;

  /// With e = exp(-2 |x|). 1 - e is computed as such, since near 0 the subtraction would cancel.
  template <class V>
  struct Parts {
    V e;
    V one_minus_e;
    V over_one_plus_e;
  };
  template <class V>
  static PULLBACK_MATH Parts<V> parts(V x) {
    const Decay<V> d = decay(at_most(abs(x + x), Decay<V>::kHigh));
    const V excess = d.rest * exp2_chord(d.rest);
    const V e = fma(d.scale, excess, d.scale);
    return {e, fma(-d.scale, excess, 1 - d.scale), 1 / (1 + e)};
  }

  template <class V>
  static PULLBACK_MATH V value(V x) {
    const Parts<V> t = parts(x);
    return copy_sign(t.one_minus_e * t.over_one_plus_e, x);
  }
  template <class V>
  static PULLBACK_MATH V slope(V x) {
    const Parts<V> t = parts(x);
    return (t.e * 4) * (t.over_one_plus_e * t.over_one_plus_e);
  }
  template <class V>
  static PULLBACK_MATH V slope_from_output(V output) {
    return (1 - output) * (1 + output);
  }
};

struct Sigmoid {
  static constexpr const char* kName = "sigmoid";
  static constexpr bool kSlopeFromOutput = true;

  template <class V>
  static PULLBACK_MATH V value(V x) {
    return logistic(x).p;
  }
  template <class V>
  static PULLBACK_MATH V slope(V x) {
    const Logistic<V> s = logistic(x);
    return s.p * s.q;
  }
  template <class V>
  static PULLBACK_MATH V slope_from_output(V output) {
    return output * (1 - output);
  }
};

struct Silu {
  static constexpr const char* kName = "silu";
  static constexpr bool kSlopeFromOutput = false;

  template <class V>
  static PULLBACK_MATH V value(V x) {
    return at_least(x, Decay<V>::kLow) * logistic(x).p;
  }
  template <class V>
  static PULLBACK_MATH V slope(V x) {
    const Logistic<V> s = logistic(x);
    return s.p * fma(saturate(x), s.q, 1);
  }
};

/// x (1 + tanh(z)) / 2 is x sigmoid(2 z), which does not cancel for negative x.
struct GeluTanh {
  static constexpr const char* kName = "gelu_tanh";
  static constexpr bool kSlopeFromOutput = false;
  static constexpr double kLinear = 1.5957691216057308;  // 2 sqrt(2 / pi)
  static constexpr double kCubic = 0.044715 * kLinear;
  static constexpr double kEnd = 32;  // The sigmoid is 0 or 1 from here on.

  template <class V>
  static PULLBACK_MATH Logistic<V> gate(V x) {
    return logistic(x * fma(x * x, kCubic, kLinear));
  }
  template <class V>
  static PULLBACK_MATH V value(V x) {
    return at_least(x, -kEnd) * gate(x).p;
  }
  template <class V>
  static PULLBACK_MATH V slope(V x) {
    const Logistic<V> s = gate(x);
    const V finite = clamp(x, -kEnd, kEnd);
    return s.p * fma(finite * s.q, fma(finite * finite, 3 * kCubic, kLinear), 1);
  }
};

/// Worked out at -|x|, where nothing cancels, and reflected.
struct GeluErf {
  static constexpr const char* kName = "gelu_erf";
  static constexpr bool kSlopeFromOutput = false;

  template <class V>
  static PULLBACK_MATH V distance(V x) {
    return at_most(abs(x), NormalTail<V>::kEnd);
  }
  template <class V>
  static PULLBACK_MATH V value(V x) {
    const NormalTail<V> tail = normal_tail(distance(x));
    return fma(-distance(x) * tail.ratio, tail.gauss, at_least(x, 0));
  }
  template <class V>
  static PULLBACK_MATH V slope(V x) {
    const NormalTail<V> tail = normal_tail(distance(x));
    const V on_the_left = tail.gauss * fma(distance(x), -NormalTail<V>::kPeak, tail.ratio);
    return select(x < 0, on_the_left, 1 - on_the_left);
  }
};

/// A struct above and its name here give an activation every dtype, device and framework.
using Activations = List<Scale, Relu, Tanh, Sigmoid, Silu, GeluTanh, GeluErf>;

/// Only Scale has a parameter.
template <class U, class W>
PULLBACK_MATH U activation(const Constants<W>& c) {
  if constexpr (std::is_empty_v<U>) {
    return {};
  } else {
    return {c.scale};
  }
}

}  // namespace pullback::math
