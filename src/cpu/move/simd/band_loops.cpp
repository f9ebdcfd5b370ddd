#include <hwy/cache_control.h>

#include <atomic>

#include "cpu/move/windows.h"
#include "cpu/simd/entry_points.h"

// Copying a window of each row, and zeroing the rest.
HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// The vector at `at` of a row, with zeros outside the window.
template <class D>
PULLBACK_SIMD inline auto load_inside(D tag, const std::uint8_t* row, std::int64_t at,
                                      std::int64_t begin, std::int64_t end) {
  const auto before = [&](std::int64_t limit) PULLBACK_SIMD {
    return hn::FirstN(tag, std::clamp<std::int64_t>(limit - at, 0, hn::MaxLanes(tag)));
  };
  return hn::IfThenElseZero(hn::AndNot(before(begin), before(end)), hn::LoadU(tag, row + at));
}

/// For rows of at least a vector, or else of a smaller one.
template <std::int64_t kStep>
void copy_band_by(const MatrixView from, std::int64_t rows, std::int64_t bytes, const Windows kept,
                  const MatrixView to) {
  if constexpr (kStep > 1) {
    if (bytes < kStep) return copy_band_by<kStep / 2>(from, rows, bytes, kept, to);
  }
  const hn::CappedTag<std::uint8_t, kStep> tag;
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto* source = reinterpret_cast<const std::uint8_t*>(from.data + row * from.row_stride);
    auto* target = reinterpret_cast<std::uint8_t*>(to.data + row * to.row_stride);
    const std::int64_t begin = kept.begin_at(row, bytes);
    const std::int64_t end = kept.end_at(row, bytes);
    std::int64_t at = 0;
    // The fence keeps the compiler from calling memset and memmove, which cost more.
    const auto write_until = [&](std::int64_t until, const auto& read) PULLBACK_SIMD {
      for (; at + 2 * kStep <= until; at += 2 * kStep) {
        hn::StoreU(read(at), tag, target + at);
        std::atomic_signal_fence(std::memory_order_acq_rel);
        hn::StoreU(read(at + kStep), tag, target + at + kStep);
      }
      if (at + kStep > until) return;
      hn::StoreU(read(at), tag, target + at);
      at += kStep;
    };
    const auto write_edge = [&](std::int64_t edge) PULLBACK_SIMD {
      if (at >= edge) return;
      at = std::min(at, bytes - kStep);
      hn::StoreU(load_inside(tag, source, at, begin, end), tag, target + at);
      at += kStep;
    };
    const auto zeros = [&](std::int64_t /*at*/) PULLBACK_SIMD { return hn::Zero(tag); };

    write_until(begin, zeros);
    write_edge(begin);
    if (source == target) at = std::max(at, end & -kStep);
    write_until(end, [&](std::int64_t i) PULLBACK_SIMD { return hn::LoadU(tag, source + i); });
    write_edge(end);
    write_until(bytes, zeros);
    write_edge(bytes);
  }
}

}  // namespace

void copy_band(const MatrixView& from, std::int64_t rows, std::int64_t bytes, const Windows& kept,
               const MatrixView& to) {
  copy_band_by<hn::MaxLanes(hn::ScalableTag<std::uint8_t>())>(from, rows, bytes, kept, to);
}

void copy_row_non_temporal(const std::byte* from, std::byte* to, std::int64_t bytes,
                           std::int64_t begin, std::int64_t end) {
  const hn::Full128<std::uint8_t> tag;
  const auto* source = reinterpret_cast<const std::uint8_t*>(from);
  auto* target = reinterpret_cast<std::uint8_t*>(to);
  std::int64_t at = 0;
  const auto by_bytes = [&](std::int64_t until) {
    for (; at < until; ++at) target[at] = at >= begin && at < end ? source[at] : 0;
  };
  const auto store_until = [&](std::int64_t until, const auto& read) PULLBACK_SIMD {
    const hn::ScalableTag<std::uint8_t> full;
    constexpr std::int64_t kStep = hn::MaxLanes(decltype(full)());
    while (at + 16 <= until) {
      if (reinterpret_cast<std::uintptr_t>(target + at) % kStep == 0) {
        HWY_UNROLL(2)
        for (; at + kStep <= until; at += kStep) hn::Stream(read(full), full, target + at);
      }
      if (at + 16 > until) return;
      hn::Stream(read(tag), tag, target + at);
      at += 16;
    }
  };

  by_bytes(std::min<std::int64_t>(bytes, -reinterpret_cast<std::uintptr_t>(to) % 16));
  while (at + 16 <= bytes) {
    if (at >= begin && at + 16 <= end) {
      store_until(end, [&](auto piece) PULLBACK_SIMD { return hn::LoadU(piece, source + at); });
    } else if (at >= end || at + 16 <= begin) {
      store_until(at >= end ? bytes : begin,
                  [&](auto piece) PULLBACK_SIMD { return hn::Zero(piece); });
    } else {
      hn::Stream(load_inside(tag, source, at, begin, end), tag, target + at);
      at += 16;
    }
  }
  by_bytes(bytes);
}

void store_fence() { hwy::FlushStream(); }

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
