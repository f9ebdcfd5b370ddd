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

/// In the upper halves. Highway's own conversion truncates before version 1.2.
PULLBACK_SIMD inline Words bfloat16_bits(Floats x) {
  const Words bits = to_bits(x);
  const Words to_nearest_even = (shift_right<16>(bits) & 1) + 0x7FFF;
  // Arithmetic makes every NaN quiet, so its upper half is a NaN as long as nothing carries into
  // it.
  return bits + to_bits(zero_where(is_nan(x), from_bits(to_nearest_even)));
}

template <class T>
PULLBACK_SIMD inline Block<WideOf<T>> load(const T* from) {
  if constexpr (sizeof(T) >= 4) {
    return Block<T>::load(from);
  } else if constexpr (std::is_integral_v<T>) {
    return load_zero_extended<T>(from);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return from_bits(shift_left<16>(load_zero_extended<std::uint16_t>(from)));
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

/// A block as it will lie in memory.
template <class T>
struct Packed {
  static constexpr int kVectors = 4 * sizeof(T) / sizeof(WideOf<T>);
  hn::Vec<decltype(kBytesTag)> bytes[kVectors];
};

template <class T, bool kUpper = false>
PULLBACK_SIMD inline Packed<T> pack_halves(Words words) {
  const auto pair = [&](int i) PULLBACK_SIMD {
    const auto low = hn::BitCast(kHalvesTag, words.v[i]);
    const auto high = hn::BitCast(kHalvesTag, words.v[i + 1]);
    return hn::BitCast(kBytesTag, kUpper ? hn::ConcatOdd(kHalvesTag, high, low)
                                         : hn::ConcatEven(kHalvesTag, high, low));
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
    return pack_halves<T, /*kUpper=*/true>(bfloat16_bits(x));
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

/// In pieces of 16 bytes, which is all the alignment that malloc and NumPy give. The processor
/// joins them into whole lines.
template <class D>
PULLBACK_SIMD inline void stream_in_pieces(D /*tag*/, hn::Vec<D> bytes, std::uint8_t* to) {
  if constexpr (hn::MaxLanes(D()) <= 16) {
    hn::Stream(bytes, D(), to);
    HWY_FENCE;  // Or the compiler takes turns between lines, and fewer are joined.
  } else {
    const hn::Half<D> half;
    stream_in_pieces(half, hn::LowerHalf(half, bytes), to);
    stream_in_pieces(half, hn::UpperHalf(half, bytes), to + hn::MaxLanes(half));
  }
}

template <class T>
PULLBACK_SIMD inline void store(Block<WideOf<T>> x, T* to, bool bypass_cache = false) {
  constexpr std::int64_t kStep = hn::MaxLanes(kBytesTag);
  Packed<T> packed = pack<T>(x);
  auto* bytes = reinterpret_cast<std::uint8_t*>(to);
  if (!bypass_cache) {
    HWY_UNROLL(4)
    for (int i = 0; i < Packed<T>::kVectors; ++i)
      hn::StoreU(packed.bytes[i], kBytesTag, bytes + i * kStep);
  } else if (reinterpret_cast<std::uintptr_t>(to) % kStep == 0) {
    HWY_UNROLL(4)
    for (int i = 0; i < Packed<T>::kVectors; ++i)
      hn::Stream(packed.bytes[i], kBytesTag, bytes + i * kStep);
  } else {
    HWY_UNROLL(4)
    for (int i = 0; i < Packed<T>::kVectors; ++i)
      stream_in_pieces(kBytesTag, packed.bytes[i], bytes + i * kStep);
  }
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
