#pragma once

#include <cstdint>

namespace pullback::math {

template <class W>
struct GatedAttributes {
  W limit;
  W below_limit;  ///< The next number down. Both are infinite if nothing is clamped.
  W alpha;
  W inverse_alpha;
  W offset;
};

/// What an activation is good to. Coarse is 2^-13, for results that are rounded to 16 bits.
enum class Precision : std::uint8_t { Full, Coarse };

/// The attributes of a sweep, for any formula and dtype. Each formula reads a few.
struct Parameters {
  double p = 2;
  std::int64_t terms = 1;  ///< How many elements each norm has.
  bool squared = false;    ///< At p = 2, the norm's square is wanted.

  double scale = 1;
  double scale_imag = 0;
  double bias = 0;
  double bias_imag = 0;
  std::int64_t integer_scale = 1;  ///< These two are for integer dtypes.
  std::int64_t integer_bias = 0;

  bool multiply = false;     ///< The binary function is x * y, and not x + y.
  bool from_output = false;  ///< An activation's argument is given as its output.
  bool bias_first = false;
  Precision precision = Precision::Full;

  GatedAttributes<double> gated{};
};

/// An exponent for `power`. `head` is short enough for its product with a binary exponent to be
/// exact.
template <class W>
struct Exponent {
  W value;
  W head;
  W tail;
  W least_easy_base;  ///< From here to 1, a base and its power are well inside the normal range.
  bool steep;         ///< Its size is kSteepExponent or more.
};

/// Parameters in a loop's own type W, with all that can be worked out ahead.
template <class W>
struct Constants {
  W scale;
  W scale_imag;
  W bias;
  W bias_imag;

  Exponent<W> p;
  Exponent<W> size_of_p;
  Exponent<W> slope_power;  ///< p - 1, negated if p is negative.
  Exponent<W> inverse_p;
  int integer_p;
  W smallest_safe_total;  ///< A sum of powers below this may have lost terms to underflow.

  bool squared;
  bool multiply;
  bool from_output;
  bool bias_first;
  Precision precision;

  GatedAttributes<W> gated;
};

/// For a lane type V.
template <class V>
using ConstantsOf = Constants<typename V::Element>;

/// For float, double, uint32_t and uint64_t.
template <class W>
Constants<W> constants_for(const Parameters& parameters);

/// From here on, a power magnifies one rounding of its base too much to ignore.
inline constexpr double kSteepExponent = 4096;

/// From here on, |p| cannot be told from infinity in any dtype.
inline constexpr double kHugeExponent = 0x1p70;

}  // namespace pullback::math
