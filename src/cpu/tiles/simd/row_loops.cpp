#include "cpu/simd/entry_points.h"
#include "cpu/simd/storage.h"

HWY_BEFORE_NAMESPACE();
#include "math/rounding.h"

// Casting one row into another, or adding it. Both may lie in the caller's memory.
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// As many elements as a block of the narrower wide type holds.
template <class From, class To>
constexpr std::int64_t kStep = std::max(Block<WideOf<From>>::kLanes, Block<WideOf<To>>::kLanes);

/// Less than a step is copied out to a whole one, so that nothing past the row is touched.
template <auto kApply, class From, class To>
void apply_to_part(const From* from, To* to, std::int64_t count) {
  if (count == 0) return;
  std::array<From, kStep<From, To>> source{};
  std::array<To, kStep<From, To>> target{};
  std::memcpy(source.data(), from, count * sizeof(From));
  std::memcpy(target.data(), to, count * sizeof(To));
  kApply(source.data(), target.data());
  std::memcpy(to, target.data(), count * sizeof(To));
}

template <class From, class To>
PULLBACK_SIMD inline auto load_in_order_of(const From* from) {
  auto values = load(from);
  if constexpr (kSplitsEvenAndOdd<From> && !kSplitsEvenAndOdd<To>) {
    values = to_memory_order<From>(values);
  } else if constexpr (kSplitsEvenAndOdd<To> && !kSplitsEvenAndOdd<From>) {
    values = to_lane_order<To>(values);
  }
  return values;
}

template <class From, class To>
PULLBACK_SIMD inline void add_step(const From* from, To* to) {
  const auto terms = load_in_order_of<From, To>(from);
  const auto held = load(to);
  if constexpr (std::is_integral_v<To>) {
    store(held + terms, to);
  } else if constexpr (std::is_same_v<To, Float16>) {
    // Widening a float16 may change a NaN, so the choice is made among the narrow bits.
    const auto zeros = pack_halves<To>(to_bits(keep_where(terms == 0, from_bits(Words(0xFFFF)))));
    const Packed<To> sums = pack<To>(held + terms);
    HWY_UNROLL(2)
    for (int i = 0; i < Packed<To>::kVectors; ++i) {
      auto* place = reinterpret_cast<std::uint8_t*>(to) + i * hn::MaxLanes(kBytesTag);
      hn::StoreU(hn::IfVecThenElse(zeros.bytes[i], hn::LoadU(kBytesTag, place), sums.bytes[i]),
                 kBytesTag, place);
    }
  } else {
    // If Clang knew these for the same values, it would add -0 to them, which changes a NaN's bits.
    asm volatile("" : : "r"(to) : "memory");
    store(select(terms == 0, load(to), held + terms), to);
  }
}

template <class From, class To>
void add_as(const std::byte* source, std::byte* target, std::int64_t count) {
  constexpr std::int64_t kCount = kStep<From, To>;
  const auto* from = reinterpret_cast<const From*>(source);
  auto* to = reinterpret_cast<To*>(target);
  for (; count >= kCount; count -= kCount, from += kCount, to += kCount) {
    prefetch_ahead<kCount>(from);
    prefetch_ahead<kCount>(to);
    add_step(from, to);
  }
  apply_to_part<add_step<From, To>>(from, to, count);
}

/// The compiler converts between float and double, since old versions of Highway saturate.
template <class From, class To>
PULLBACK_SIMD inline Floats load_as_floats(const From* from) {
  if constexpr (std::is_same_v<From, double>) {
    std::array<double, Floats::kLanes> doubles;
    HWY_UNROLL(2)
    for (std::int64_t at = 0; at < Floats::kLanes; at += Block<double>::kLanes) {
      const auto values = load(from + at);
      (sizeof(To) == 2 ? math::round_to_odd(values) : values).store(doubles.data() + at);
    }
    std::array<float, Floats::kLanes> floats;
    for (std::size_t i = 0; i < floats.size(); ++i) floats[i] = static_cast<float>(doubles[i]);
    return to_lane_order<To>(Floats::load(floats.data()));
  } else {
    return load_in_order_of<From, To>(from);
  }
}

template <class From, class To>
PULLBACK_SIMD inline void cast_step(const From* from, To* to) {
  Floats values = load_as_floats<From, To>(from);
  if constexpr (std::is_same_v<To, double>) {
    std::array<float, Floats::kLanes> floats;
    values.store(floats.data());
    for (std::size_t i = 0; i < floats.size(); ++i) to[i] = floats[i];
  } else {
    if constexpr (std::is_same_v<To, BFloat16>) {
      // A signalling NaN may have all of its payload in the bits that are dropped.
      values = values | keep_where(is_nan(values), from_bits(Words(0x400000)));
    }
    store(values, to);
  }
}

template <class From, class To>
void cast_as(const std::byte* source, std::byte* target, std::int64_t count, bool non_temporal) {
  constexpr std::int64_t kCount = kStep<From, To>;
  constexpr std::int64_t kVectorBytes = hn::MaxLanes(kBytesTag);
  const auto* from = reinterpret_cast<const From*>(source);
  auto* to = reinterpret_cast<To*>(target);
  const auto cast_until = [&](std::int64_t left) PULLBACK_SIMD {
    for (; count - kCount >= left; count -= kCount, from += kCount, to += kCount) {
      cast_step(from, to);
    }
    const std::int64_t rest = count - left;
    apply_to_part<cast_step<From, To>>(from, to, rest);
    from += rest, to += rest, count = left;
  };

  // The non-temporal stores cover whole cache lines, and no others do.
  constexpr std::int64_t kRun = std::max<std::int64_t>(kCount, 64 / sizeof(To));
  if (non_temporal && count >= 8 * kRun) {
    cast_until(count - -reinterpret_cast<std::uintptr_t>(to) % 64 / sizeof(To));
    for (; count >= kRun; count -= kRun, from += kRun, to += kRun) {
      prefetch_ahead<kRun>(from);
      HWY_ALIGN To lines[kRun];
      for (std::int64_t at = 0; at < kRun; at += kCount) cast_step(from + at, lines + at);
      HWY_UNROLL(8)
      for (std::size_t at = 0; at < sizeof lines; at += kVectorBytes) {
        hn::Stream(hn::Load(kBytesTag, reinterpret_cast<const std::uint8_t*>(lines) + at),
                   kBytesTag, reinterpret_cast<std::uint8_t*>(to) + at);
      }
    }
  }
  cast_until(0);
}

/// Calls `visit` with a value of the storage type.
template <class Visitor>
PULLBACK_SIMD inline void with_storage(DType dtype, const Visitor& visit) {
  if (dtype == DType::Float16) return visit(Float16());
  if (dtype == DType::BFloat16) return visit(BFloat16());
  if (dtype == DType::Float32) return visit(float());
  if (dtype == DType::Float64) return visit(double());
  if (dtype == DType::Int64) return visit(std::uint64_t());
  if (dtype == DType::Int32) return visit(std::uint32_t());
  if (dtype == DType::Int16) return visit(std::uint16_t());
  visit(std::uint8_t());
}

}  // namespace

void add_row(const MatrixView& from, std::int64_t count, const MatrixView& to) {
  with_storage(from.dtype, [&]<class From>(From) PULLBACK_SIMD {
    with_storage(to.dtype, [&]<class To>(To) PULLBACK_SIMD {
      if constexpr (std::is_same_v<From, To> || std::is_same_v<From, WideOf<To>> ||
                    (std::is_same_v<WideOf<From>, To> && std::is_same_v<To, float>)) {
        add_as<From, To>(from.data, to.data, count);
      }
    });
  });
}

void cast_row(const MatrixView& from, std::int64_t count, const MatrixView& to, bool non_temporal) {
  with_storage(from.dtype, [&]<class From>(From) PULLBACK_SIMD {
    with_storage(to.dtype, [&]<class To>(To) PULLBACK_SIMD {
      if constexpr (!std::is_same_v<From, To> && !std::is_integral_v<From> &&
                    !std::is_integral_v<To>) {
        cast_as<From, To>(from.data, to.data, count, non_temporal);
      }
    });
  });
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
