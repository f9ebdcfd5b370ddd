#pragma once

#include "math/activations.h"
#include "math/formula.h"

namespace pullback::math {

/// U(alpha a) / alpha * (b + offset), with a = min(x, limit) and b = clamp(y, -limit, limit).
template <class U>
struct GatedUnit {
  template <class V>
  using Attributes = GatedAttributes<typename V::Element>;

  template <class V>
  static PULLBACK_MATH auto start(const Attributes<V>& c, V x, Precision precision) {
    return U::start(at_most(x, c.limit) * c.alpha, precision);
  }

  template <class V>
  static PULLBACK_MATH V value(const Attributes<V>& c, V y, auto started) {
    return U::value(started) * c.inverse_alpha * factor(c, y);
  }

  /// dx and dy.
  template <class V>
  static PULLBACK_MATH Values<V, 2> grad(const Attributes<V>& c, V x, V y, V g, auto started) {
    return {zero_where(c.below_limit < x, U::slope(started) * (g * factor(c, y))),
            zero_where(c.below_limit < abs(y), U::value(started) * c.inverse_alpha * g)};
  }

 private:
  template <class V>
  static PULLBACK_MATH V factor(const Attributes<V>& c, V y) {
    return clamp(y, -c.limit, c.limit) + c.offset;
  }
};

}  // namespace pullback::math
