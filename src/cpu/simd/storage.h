#pragma once

#include "cpu/simd/lanes.h"

// Widening a block as it is loaded, and narrowing it as it is stored. A storage type T is Float16,
// BFloat16, float, double or an unsigned integer.
HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

template <class T>
using WideOf = std::conditional_t<sizeof(T) >= 4, T,
                                  std::conditional_t<std::is_integral_v<T>, std::uint32_t, float>>;

using Words = Block<std::uint32_t>;
using Floats = Block<float>;
inline constexpr hn::ScalableTag<std::uint8_t> kBytesTag;
inline constexpr hn::ScalableTag<std::uint16_t> kHalvesTag;

/// Elsewhere Highway's float16 conversions may truncate, and lose infinity and NaN.
inline constexpr bool kHasFloat16 = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2);

template <class Unsigned>
PULLBACK_SIMD inline Words load_zero_extended(const void* from) {
  const hn::Rebind<Unsigned, decltype(Words::kTag)> narrow;
  return Words::of([&](std::int64_t i) PULLBACK_SIMD {
    const Unsigned* part = static_cast<const Unsigned*>(from) + i * Words::kPerVector;
    return hn::PromoteTo(Words::kTag, hn::LoadU(narrow, part));
  });
}

PULLBACK_SIMD inline Floats float16_from_bits(Words half) {
  const Words sign = shift_left<16>(half & 0x8000);
  const Floats rebiased = from_bits(shift_left<13>(half & 0x7FFF) + (112 << 23));
  const Floats subnormal = fma(rebiased, 2, -0x1p-14);
  const Floats not_finite = from_bits(to_bits(rebiased) | 0x7F800000);
  const Floats size =
      select(rebiased < 0x1p-14, subnormal, select(rebiased < 0x1p16, rebiased, not_finite));
  return from_bits(to_bits(size) | sign);
}

PULLBACK_SIMD inline Words float16_bits(Floats x) {
  const Floats size = at_most(abs(x), 0x1p16);
  const Words bits = to_bits(size);
  const Words normal = shift_right<13>(bits + (0xFFF - (112 << 23)) + (shift_right<13>(bits) & 1));
  const Words subnormal = to_bits(size + 0.5) - to_bits(Floats(0.5));  // The addition rounds.
  const Floats finite = select(size < 0x1p-14, from_bits(subnormal), from_bits(normal));
  return to_bits(select(is_nan(x), from_bits(Words(0x7E00)), finite)) |
         (shift_right<16>(to_bits(x)) & 0x8000);
}

/// A vector of bfloat16 widens without a shuffle into its even elements and its odd ones. So a loop
/// over T has its lanes in that order, which only what it reads or writes as floats has to know.
template <class T>
inline constexpr bool kSplitsEvenAndOdd = std::is_same_v<T, BFloat16>;

template <class T>
constexpr int memory_place(int lane) {
  constexpr int kPerVector = Floats::kPerVector;
  const int vector = lane / kPerVector;
  return kSplitsEvenAndOdd<T> ? (vector & 2) * kPerVector + lane % kPerVector * 2 + vector % 2
                              : lane;
}

template <class T>
PULLBACK_SIMD inline Block<WideOf<T>> to_lane_order(Block<WideOf<T>> x) {
  if constexpr (kSplitsEvenAndOdd<T>) {
    return Floats::of([&](std::int64_t i) PULLBACK_SIMD {
      return i % 2 == 0 ? hn::ConcatEven(Floats::kTag, x.v[i | 1], x.v[i & 2])
                        : hn::ConcatOdd(Floats::kTag, x.v[i | 1], x.v[i & 2]);
    });
  }
  return x;
}

/// Two vectors whose lanes come from `even` and `odd` in turn.
template <class D>
PULLBACK_SIMD inline Bundle<D, 0, 1> zip(D tag, hn::Vec<D> even, hn::Vec<D> odd) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (std::is_same_v<hn::TFromD<D>, float>) {  // Highway takes six shuffles.
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    return Bundle<D, 0, 1>({_mm512_permutex2var_ps(even.raw, low, odd.raw)},
                           {_mm512_permutex2var_ps(even.raw, high, odd.raw)});
  }
#endif
  HWY_ALIGN hn::TFromD<D> merged[2 * hn::MaxLanes(D())];
  hn::StoreInterleaved2(even, odd, tag, merged);
  return Bundle<D, 0, 1>::load(merged);
}

template <class D>
PULLBACK_SIMD inline Bundle<D, 0, 1, 2, 3> join(Bundle<D, 0, 1> low, Bundle<D, 0, 1> high) {
  return Bundle<D, 0, 1, 2, 3>(low.v[0], low.v[1], high.v[0], high.v[1]);
}

template <class T>
PULLBACK_SIMD inline Block<WideOf<T>> to_memory_order(Block<WideOf<T>> x) {
  if constexpr (kSplitsEvenAndOdd<T>) {
    return join(zip(Floats::kTag, x.v[0], x.v[1]), zip(Floats::kTag, x.v[2], x.v[3]));
  }
  return x;
}

/// The even and the odd elements of two blocks that follow each other, all in the lane order of T.
template <class T, class V>
PULLBACK_SIMD inline math::Values<V, 2> deinterleave(V low, V high) {
  if constexpr (kSplitsEvenAndOdd<T>) {
    return {to_lane_order<T>(V(low.v[0], low.v[2], high.v[0], high.v[2])),
            to_lane_order<T>(V(low.v[1], low.v[3], high.v[1], high.v[3]))};
  } else {
    const auto half = [&](auto concat) PULLBACK_SIMD {
      return V(concat(low.v[1], low.v[0]), concat(low.v[3], low.v[2]), concat(high.v[1], high.v[0]),
               concat(high.v[3], high.v[2]));
    };
    return {half([](auto b, auto a) PULLBACK_SIMD { return hn::ConcatEven(V::kTag, b, a); }),
            half([](auto b, auto a) PULLBACK_SIMD { return hn::ConcatOdd(V::kTag, b, a); })};
  }
}

/// Its inverse.
template <class T, class V>
PULLBACK_SIMD inline math::Values<V, 2> interleave(V even, V odd) {
  if constexpr (kSplitsEvenAndOdd<T>) {
    even = to_memory_order<T>(even);
    odd = to_memory_order<T>(odd);
    return {V(even.v[0], odd.v[0], even.v[1], odd.v[1]),
            V(even.v[2], odd.v[2], even.v[3], odd.v[3])};
  } else {
    const auto zipped = [&](int i) PULLBACK_SIMD { return zip(V::kTag, even.v[i], odd.v[i]); };
    return {join(zipped(0), zipped(1)), join(zipped(2), zipped(3))};
  }
}

PULLBACK_SIMD inline Floats load_bfloat16(const BFloat16* from) {
  return from_bits(Words::of([&](std::int64_t i) PULLBACK_SIMD {
    const auto* part = reinterpret_cast<const std::uint16_t*>(from) + (i & 2) * Words::kPerVector;
    const auto pairs = hn::BitCast(Words::kTag, hn::LoadU(kHalvesTag, part));
    return i % 2 == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, hn::Set(Words::kTag, 0xFFFF0000));
  }));
}

/// To nearest even, on 16-bit lanes, so that each instruction serves two vectors. Highway's own
/// conversion truncates before version 1.2, and AVX-512's flushes subnormals. A NaN must be quiet,
/// as arithmetic leaves it.
PULLBACK_SIMD inline auto round_to_bfloat16(Words::Vector even, Words::Vector odd) {
#if HWY_TARGET == HWY_AVX3
  // The steps below, where masks save a third of them.
  const __m512i swap_halves = _mm512_set4_epi32(0x0D0C0F0E, 0x09080B0A, 0x05040706, 0x01000302);
  const __m512i kept = _mm512_mask_shuffle_epi8(odd.raw, 0x3333333333333333, even.raw, swap_halves);
  const __m512i dropped =
      _mm512_mask_shuffle_epi8(even.raw, 0xCCCCCCCCCCCCCCCC, odd.raw, swap_halves);
  const __m512i one = _mm512_set1_epi16(1);
  const __mmask32 carries =
      _mm512_cmpgt_epu16_mask(_mm512_ternarylogic_epi32(dropped, kept, one, 0xF8 /* a | (b & c) */),
                              _mm512_set1_epi16(-0x8000));
  return hn::Vec<decltype(kBytesTag)>{
      _mm512_mask_max_epu16(kept, carries, kept, _mm512_adds_epi16(kept, one))};
#else
  const hn::RebindToSigned<decltype(kHalvesTag)> tag;
  const auto halves = [&](auto words) PULLBACK_SIMD { return hn::BitCast(tag, words); };
  const auto kept = hn::OddEven(halves(odd), halves(hn::ShiftRight<16>(even)));
  const auto dropped = hn::OddEven(halves(hn::ShiftLeft<16>(odd)), halves(even));
  // The top bit of what is dropped is the carry, once a tie under an even number has lost it.
  const auto is_even = hn::BitCast(kHalvesTag, hn::AndNot(kept, hn::Set(tag, 1)));
  const auto minus_carry =
      hn::BroadcastSignBit(halves(hn::SaturatedSub(hn::BitCast(kHalvesTag, dropped), is_even)));
  // Saturating, with a sign and then without, keeps a NaN of all ones from wrapping to 0.
  const auto rounded = hn::BitCast(kHalvesTag, hn::SaturatedSub(kept, minus_carry));
  return hn::BitCast(kBytesTag, hn::Max(rounded, hn::BitCast(kHalvesTag, kept)));
#endif
}

/// In the lane order of T, as `store` takes it.
template <class T>
PULLBACK_SIMD inline Block<WideOf<T>> load(const T* from) {
  if constexpr (sizeof(T) >= 4) {
    return Block<T>::load(from);
  } else if constexpr (std::is_integral_v<T>) {
    return load_zero_extended<T>(from);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return load_bfloat16(from);
  } else if constexpr (kHasFloat16) {
    const hn::Rebind<hwy::float16_t, decltype(Floats::kTag)> narrow;
    return Floats::of([&](std::int64_t i) PULLBACK_SIMD {
      const auto* part = reinterpret_cast<const hwy::float16_t*>(from) + i * Floats::kPerVector;
      return hn::PromoteTo(Floats::kTag, hn::LoadU(narrow, part));
    });
  } else {
    return float16_from_bits(load_zero_extended<std::uint16_t>(from));
  }
}

inline constexpr std::int64_t kPrefetchDistance = 2048;

template <std::size_t kCount, class T>
PULLBACK_SIMD inline void prefetch_ahead(const T* first, std::int64_t bytes = kPrefetchDistance) {
  HWY_UNROLL(4)
  for (std::size_t line = 0; line < kCount * sizeof(T); line += 64) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(first) + bytes + line);
  }
}

/// A block as it will lie in memory.
template <class T>
struct Packed {
  static constexpr int kVectors = 4 * sizeof(T) / sizeof(WideOf<T>);
  static constexpr std::int64_t kStep = hn::MaxLanes(kBytesTag);
  hn::Vec<decltype(kBytesTag)> bytes[kVectors];

  // Not filled in a loop: on Arm, GCC cannot inline the vectors' default constructor into ours.
  static PULLBACK_SIMD Packed load(const void* from) {
    const auto load_each = [&]<int... I>(std::integer_sequence<int, I...>) PULLBACK_SIMD {
      return Packed{{hn::LoadU(kBytesTag, static_cast<const std::uint8_t*>(from) + I * kStep)...}};
    };
    return load_each(std::make_integer_sequence<int, kVectors>());
  }
  PULLBACK_SIMD void store(void* to) const {
    HWY_UNROLL(4)
    for (int i = 0; i < kVectors; ++i) {
      hn::StoreU(bytes[i], kBytesTag, static_cast<std::uint8_t*>(to) + i * kStep);
    }
  }
  /// To an aligned place, with non-temporal stores.
  PULLBACK_SIMD void stream(void* to) const {
    HWY_UNROLL(4)
    for (int i = 0; i < kVectors; ++i) {
      hn::Stream(bytes[i], kBytesTag, static_cast<std::uint8_t*>(to) + i * kStep);
    }
  }
};

template <class T>
PULLBACK_SIMD inline Packed<T> pack_halves(Words words) {
  const auto pair = [&](int i) PULLBACK_SIMD {
    const auto low = hn::BitCast(kHalvesTag, words.v[i]);
    const auto high = hn::BitCast(kHalvesTag, words.v[i + 1]);
    return hn::BitCast(kBytesTag, hn::ConcatEven(kHalvesTag, high, low));
  };
  return {{pair(0), pair(2)}};
}

template <class T>
PULLBACK_SIMD inline Packed<T> pack(Block<WideOf<T>> x) {
  if constexpr (sizeof(T) >= 4) {
    return {{hn::BitCast(kBytesTag, x.v[0]), hn::BitCast(kBytesTag, x.v[1]),
             hn::BitCast(kBytesTag, x.v[2]), hn::BitCast(kBytesTag, x.v[3])}};
  } else if constexpr (sizeof(T) == 1) {
    const Packed<std::uint16_t> halves = pack_halves<std::uint16_t>(x);
    return {{hn::ConcatEven(kBytesTag, halves.bytes[1], halves.bytes[0])}};
  } else if constexpr (std::is_integral_v<T>) {
    return pack_halves<T>(x);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    Words bits = to_bits(x);
    return {{round_to_bfloat16(bits.v[0], bits.v[1]), round_to_bfloat16(bits.v[2], bits.v[3])}};
  } else if constexpr (kHasFloat16) {
    const auto half = [&](int i) PULLBACK_SIMD {
      const hn::Rebind<hwy::float16_t, decltype(Floats::kTag)> narrow;
      return hn::BitCast(hn::Half<decltype(kBytesTag)>(), hn::DemoteTo(narrow, x.v[i]));
    };
    return {{hn::Combine(kBytesTag, half(1), half(0)), hn::Combine(kBytesTag, half(3), half(2))}};
  } else {
    return pack_halves<T>(float16_bits(x));
  }
}

template <class T>
PULLBACK_SIMD inline void store(Block<WideOf<T>> x, T* to) {
  pack<T>(x).store(to);
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
