#pragma once

#include "cpu/simd/lanes.h"

// The pairwise loops cost what their instructions number. These each replace several, by reading
// floats as integers.
HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// larger(a, b) where b has no sign bit: such floats are ordered as their bits are, NaN last.
template <class D, std::size_t... I>
PULLBACK_SIMD inline Bundle<D, I...> larger_size(Bundle<D, I...> a, Bundle<D, I...> b) {
  const hn::RebindToSigned<D> whole;
  return Bundle<D, I...>(
      hn::BitCast(D(), hn::Max(hn::BitCast(whole, a.v[I]), hn::BitCast(whole, b.v[I])))...);
}

template <class W>
inline constexpr bool kHasTwiceSign = HWY_TARGET == HWY_AVX2&& std::is_same_v<W, float>;

/// 2 * math::sign(v) where v is not -0. Negating the bits of 2 as an integer gives the bits of -2.
template <class D, std::size_t... I>
PULLBACK_SIMD inline Bundle<D, I...> twice_sign(Bundle<D, I...> v) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (kHasTwiceSign<hn::TFromD<D>>) {
    const __m256i two = _mm256_castps_si256(_mm256_set1_ps(2));
    return Bundle<D, I...>(hn::Vec<D>{
        _mm256_castsi256_ps(_mm256_sign_epi32(two, _mm256_castps_si256(v.v[I].raw)))}...);
  }
#endif
  return math::sign(v) * 2;
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
