#pragma once

#include "cpu/simd/highway.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

template <class D, std::size_t... I>
struct MaskBundle {
  hn::Mask<D> m[sizeof...(I)];

  friend PULLBACK_SIMD MaskBundle operator|(MaskBundle a, MaskBundle b) {
    return {{hn::Or(a.m[I], b.m[I])...}};
  }
  friend PULLBACK_SIMD MaskBundle operator&(MaskBundle a, MaskBundle b) {
    return {{hn::And(a.m[I], b.m[I])...}};
  }
  friend PULLBACK_SIMD MaskBundle operator!(MaskBundle a) { return {{hn::Not(a.m[I])...}}; }
  friend PULLBACK_SIMD bool any(MaskBundle a) {
    hn::Mask<D> merged = a.m[0];
    ((merged = hn::Or(merged, a.m[I])), ...);
    return !hn::AllFalse(D(), merged);
  }
  friend PULLBACK_SIMD bool all(MaskBundle a) {
    hn::Mask<D> merged = a.m[0];
    ((merged = hn::And(merged, a.m[I])), ...);
    return hn::AllTrue(D(), merged);
  }
  /// Bit i is lane i.
  friend PULLBACK_SIMD std::uint64_t lane_bits(MaskBundle a) {
    const auto bits_of = [](hn::Mask<D> mask) PULLBACK_SIMD {
      std::uint64_t bits = 0;
      hn::StoreMaskBits(D(), mask, reinterpret_cast<std::uint8_t*>(&bits));
      return bits;
    };
    return ((bits_of(a.m[I]) << (I * hn::MaxLanes(D()))) | ...);
  }
};

/// The lane type of math/ on the CPU: several vectors in lockstep. Their instructions interleave,
/// which hides the latency of a long chain such as exp's.
template <class D, std::size_t... I>
struct Bundle {
  using Element = hn::TFromD<D>;
  using Vector = hn::Vec<D>;
  using Mask = MaskBundle<D, I...>;
  using Bits = Bundle<hn::RebindToUnsigned<D>, I...>;
  static constexpr D kTag{};
  static constexpr std::int64_t kPerVector = hn::MaxLanes(D());
  static constexpr std::int64_t kLanes = kPerVector * sizeof...(I);
  static constexpr bool kIsFloat = std::is_floating_point_v<Element>;

  Vector v[sizeof...(I)];

  Bundle() = default;
  // NOLINTNEXTLINE(misc-redundant-expression): it gives one parameter for each I.
  PULLBACK_SIMD explicit Bundle(std::conditional_t<I == I, Vector, void>... vectors)
      : v{vectors...} {}
  template <class Number>
  requires std::is_arithmetic_v<Number> PULLBACK_SIMD Bundle(Number number)
      : v{(static_cast<void>(I), hn::Set(D(), static_cast<Element>(number)))...} {}
  template <class One>
  requires(hn::MaxLanes(One()) == 1 && kLanes > 1) PULLBACK_SIMD Bundle(Bundle<One, 0> single)
      : Bundle(hn::GetLane(single.v[0])) {}

  /// Vector i is `make(i)`.
  template <class Make>
  static PULLBACK_SIMD Bundle of(const Make& make) {
    return Bundle(make(std::int64_t{I})...);
  }
  static PULLBACK_SIMD Bundle load(const Element* from) {
    return Bundle(hn::LoadU(D(), from + I * kPerVector)...);
  }
  PULLBACK_SIMD void store(Element* to) const { (hn::StoreU(v[I], D(), to + I * kPerVector), ...); }

  /// The first `count` lanes.
  static PULLBACK_SIMD Mask first(std::int64_t count) {
    return {{hn::FirstN(
        D(), std::clamp<std::int64_t>(count - std::int64_t{I} * kPerVector, 0, kPerVector))...}};
  }

  friend PULLBACK_SIMD Bundle operator+(Bundle a, Bundle b) {
    return Bundle(hn::Add(a.v[I], b.v[I])...);
  }
  friend PULLBACK_SIMD Bundle operator-(Bundle a, Bundle b) {
    return Bundle(hn::Sub(a.v[I], b.v[I])...);
  }
  friend PULLBACK_SIMD Bundle operator*(Bundle a, Bundle b) {
    return Bundle(hn::Mul(a.v[I], b.v[I])...);
  }
  friend PULLBACK_SIMD Bundle operator/(Bundle a, Bundle b) {
    return Bundle(hn::Div(a.v[I], b.v[I])...);
  }
  friend PULLBACK_SIMD Bundle operator&(Bundle a, Bundle b) {
    return Bundle(hn::And(a.v[I], b.v[I])...);
  }
  friend PULLBACK_SIMD Bundle operator|(Bundle a, Bundle b) {
    return Bundle(hn::Or(a.v[I], b.v[I])...);
  }
  friend PULLBACK_SIMD Bundle operator-(Bundle a) { return Bundle(hn::Neg(a.v[I])...); }
  friend PULLBACK_SIMD Bundle sqrt(Bundle a) { return Bundle(hn::Sqrt(a.v[I])...); }
  friend PULLBACK_SIMD Bundle abs(Bundle a) { return Bundle(hn::Abs(a.v[I])...); }
  friend PULLBACK_SIMD Bundle copy_sign(Bundle a, Bundle sign) {
    return Bundle(hn::CopySignToAbs(a.v[I], sign.v[I])...);
  }
  friend PULLBACK_SIMD Bundle fma(Bundle a, Bundle b, Bundle c) {
    if constexpr (kIsFloat) {
      return Bundle(hn::MulAdd(a.v[I], b.v[I], c.v[I])...);
    } else {
      return a * b + c;
    }
  }

  friend PULLBACK_SIMD Mask operator<(Bundle a, Bundle b) { return {{hn::Lt(a.v[I], b.v[I])...}}; }
  friend PULLBACK_SIMD Mask operator==(Bundle a, Bundle b) { return {{hn::Eq(a.v[I], b.v[I])...}}; }
  friend PULLBACK_SIMD Mask is_nan(Bundle a) { return {{hn::IsNaN(a.v[I])...}}; }
  friend PULLBACK_SIMD Bundle select(Mask mask, Bundle a, Bundle b) {
    return Bundle(hn::IfThenElse(mask.m[I], a.v[I], b.v[I])...);
  }
  friend PULLBACK_SIMD Bundle zero_where(Mask mask, Bundle a) {
    return Bundle(hn::IfThenZeroElse(mask.m[I], a.v[I])...);
  }

  friend PULLBACK_SIMD Bundle keep_where(Mask mask, Bundle a) {
    return Bundle(hn::IfThenElseZero(mask.m[I], a.v[I])...);
  }

  /// Floats without a sign are ordered as their bits are, with NaN last.
  friend PULLBACK_SIMD Bundle larger_size(Bundle a, Bundle b) {
    const hn::RebindToSigned<D> integers;
    return Bundle(
        hn::BitCast(D(), hn::Max(hn::BitCast(integers, a.v[I]), hn::BitCast(integers, b.v[I])))...);
  }

  static constexpr bool kHasTwiceSign = (HWY_TARGET == HWY_AVX2) && sizeof(Element) == 4;
#if HWY_TARGET == HWY_AVX2
  /// Negating the bits of 2 as an integer gives the bits of -2.
  friend PULLBACK_SIMD Bundle twice_sign(Bundle a) {
    if constexpr (kHasTwiceSign) {
      const __m256i two = _mm256_castps_si256(_mm256_set1_ps(2));
      return Bundle(
          Vector{_mm256_castsi256_ps(_mm256_sign_epi32(two, _mm256_castps_si256(a.v[I].raw)))}...);
    } else {
      return math::twice_sign(a);
    }
  }
#elif HWY_TARGET == HWY_AVX3
  /// The table has a digit for each class of number: 8 stands for 0, 9 for -1 and A for 1.
  friend PULLBACK_SIMD Bundle sign(Bundle a) {
    constexpr int kTable = int(0xA9A9A899);
    if constexpr (sizeof(Vector) < 64) {
      return math::sign(a);
    } else if constexpr (sizeof(Element) == 4) {
      const __m512i table = _mm512_set1_epi32(kTable);
      return Bundle(Vector{_mm512_fixupimm_ps(a.v[I].raw, a.v[I].raw, table, 0)}...);
    } else {
      const __m512i table = _mm512_set1_epi64(kTable);
      return Bundle(Vector{_mm512_fixupimm_pd(a.v[I].raw, a.v[I].raw, table, 0)}...);
    }
  }
#endif

#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
  // Max and Min give their second operand if either is NaN.
  friend PULLBACK_SIMD Bundle larger(Bundle a, Bundle b) {
    return at_least(a, b) | Bundle(hn::VecFromMask(D(), hn::IsNaN(b.v[I]))...);
  }
  friend PULLBACK_SIMD Bundle at_least(Bundle a, Bundle low) {
    return Bundle(hn::Max(low.v[I], a.v[I])...);
  }
  friend PULLBACK_SIMD Bundle at_most(Bundle a, Bundle high) {
    return Bundle(hn::Min(high.v[I], a.v[I])...);
  }
#else
  friend PULLBACK_SIMD Bundle at_least(Bundle a, Bundle low) { return select(a < low, low, a); }
  friend PULLBACK_SIMD Bundle at_most(Bundle a, Bundle high) { return select(high < a, high, a); }
#endif
};

template <class D, std::size_t... I>
PULLBACK_SIMD inline auto to_bits(Bundle<D, I...> a) {
  using Bits = typename Bundle<D, I...>::Bits;
  return Bits(hn::BitCast(Bits::kTag, a.v[I])...);
}

template <class D, std::size_t... I>
PULLBACK_SIMD inline auto from_bits(Bundle<D, I...> a) {
  using Real = Bundle<hn::RebindToFloat<D>, I...>;
  return Real(hn::BitCast(Real::kTag, a.v[I])...);
}

template <int kBits, class D, std::size_t... I>
PULLBACK_SIMD inline Bundle<D, I...> shift_left(Bundle<D, I...> a) {
  return Bundle<D, I...>(hn::ShiftLeft<kBits>(a.v[I])...);
}

template <int kBits, class D, std::size_t... I>
PULLBACK_SIMD inline Bundle<D, I...> shift_right(Bundle<D, I...> a) {
  return Bundle<D, I...>(hn::ShiftRight<kBits>(a.v[I])...);
}

template <class W>
using Block = Bundle<hn::ScalableTag<W>, 0, 1, 2, 3>;
template <class W>
using Vector = Bundle<hn::ScalableTag<W>, 0>;
template <class W>
using Single = Bundle<hn::CappedTag<W, 1>, 0>;

/// Reduces the four vectors of a block to one.
template <class ReduceOp, class D>
PULLBACK_SIMD inline Bundle<D, 0> reduce_horizontally(Bundle<D, 0, 1, 2, 3> a) {
  using V = Bundle<D, 0>;
  return ReduceOp::combine(ReduceOp::combine(V(a.v[0]), V(a.v[1])),
                           ReduceOp::combine(V(a.v[2]), V(a.v[3])));
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
