#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "math/constants.h"

// Everything in math/ is a template over a lane type V, which a back end supplies: SIMD vectors on
// the CPU, a thread's registers on a GPU. These are all the primitives that it needs.
//
//   V::Element                  float, double, uint32_t or uint64_t
//   V(number)                   implicit; the same value in every lane
//   a + b, a - b, a * b, -a     integers wrap
//   fma(a, b, c)                a * b + c. Nothing may rest on its rounding only once
// for floats:
//   a / b, sqrt(a)              correctly rounded
//   abs(a), copy_sign(a, sign)  the first argument of copy_sign has no sign bit
//   at_least(a, low)            max and min. A NaN in a stays; the limit is not NaN
//   at_most(a, high)
//   a < b, a == b, is_nan(a)    a V::Mask, which has a | b and a & b
//   select(mask, a, b)          a where the mask holds, else b
//   zero_where(mask, a)
//   to_bits(a), from_bits(a)    to and from the unsigned lanes of the same width
// for unsigned lanes:
//   a & b, a | b, shift_left<n>(a), shift_right<n>(a)
//
// Build with -ffp-contract=off, so that a value has the same bits wherever it is inlined.

#if defined(__CUDACC__) || defined(__HIP__)
#define PULLBACK_MATH __host__ __device__ __attribute__((always_inline)) inline
#else
#define PULLBACK_MATH __attribute__((always_inline)) inline
#endif

namespace pullback::math {

template <class V>
using ConstantsOf = Constants<typename V::Element>;

template <class V>
inline constexpr bool kIsSingle = sizeof(typename V::Element) == 4;

/// The facts of V's floating-point format.
template <class V>
struct Format {
  using Real = typename V::Element;
  using Bits = std::conditional_t<kIsSingle<V>, std::uint32_t, std::uint64_t>;

  static constexpr int kMantissaBits = std::numeric_limits<Real>::digits - 1;
  static constexpr int kBias = std::numeric_limits<Real>::max_exponent - 1;
  static constexpr Real kSmallest = std::numeric_limits<Real>::min();  ///< Of the normal numbers.
  static constexpr Real kLargest = std::numeric_limits<Real>::max();
  static constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
  static constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();
};

template <class V, int kCount>
struct Values {
  V at[kCount];  // std::array's members are not device code.
};

template <class V>
PULLBACK_MATH V clamp(V x, std::type_identity_t<V> low, std::type_identity_t<V> high) {
  return at_most(at_least(x, low), high);
}

// A lane type may overload these with something shorter.
template <class V>
PULLBACK_MATH V keep_where(typename V::Mask mask, V a) {
  return select(mask, a, V(0));
}
/// A NaN on either side wins.
template <class V>
PULLBACK_MATH V larger(V a, V b) {
  return select(is_nan(b), b, at_least(a, b));
}

/// The same, where b has no sign bit.
template <class V>
PULLBACK_MATH V larger_size(V a, V b) {
  return larger(b, a);
}
/// -1, 0 or 1.
template <class V>
PULLBACK_MATH V sign(V a) {
  return zero_where(a == 0, copy_sign(V(1), a));
}
/// Where a is not -0.
template <class V>
PULLBACK_MATH V twice_sign(V a) {
  return zero_where(a == 0, copy_sign(V(2), a));
}

/// Horner's rule, highest power first.
template <class V, class... Rest>
PULLBACK_MATH V polynomial(V x, double leading, Rest... rest) {
  V sum = leading;
  ((sum = fma(sum, x, rest)), ...);
  return sum;
}

template <class... Types>
struct List {
  static constexpr int kSize = sizeof...(Types);

  template <class T>
  static constexpr int index_of() {
    static_assert((std::is_same_v<T, Types> || ...), "add this type to its list");
    int index = 0;
    static_cast<void>(((!std::is_same_v<T, Types> && (++index, true)) && ...));
    return index;
  }

  template <template <class> class F>
  using Map = List<F<Types>...>;
};

/// Only ever named inside decltype.
template <class... A, class... B>
List<A..., B...> operator+(List<A...>, List<B...>);

}  // namespace pullback::math
