#pragma once

#include "cpu/pairs/simd/block_sums.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// Up to a block of pairs from anywhere, one in each lane, as a source for BlockSums: the origin
/// against a panel of their differences. Slower than a tile, but it serves the few pairs that
/// passed a screen, or that `nearest` picked.
template <class W>
class PairList {
 public:
  static constexpr std::int64_t kLanes = Block<W>::kLanes;
  using Sums = BlockSums<W, 1>;

  explicit PairList(const Pairs& pairs)
      : a_{.column_stride = pairs.a.strides.back() * pairs.a.element_bytes(),
           .dtype = pairs.a.dtype},
        b_{.column_stride = pairs.b.strides.back() * pairs.b.element_bytes(),
           .dtype = pairs.b.dtype} {}

  std::int64_t size() const { return size_; }
  bool is_full() const { return size_ == kLanes; }
  void clear() {
    size_ = 0;
    panel_start_ = -1;
  }
  void add(const std::byte* a, const std::byte* b) { pairs_[size_++] = {a, b}; }

  void measure(Sums& sums, W* distances) {
    int row = 0;
    sums.sum(*this);
    sums.finish(*this, {&row, 1}, distances, 0);
  }

  std::span<const W* const> points(std::int64_t /*start*/, std::int64_t /*depth*/) const {
    static constexpr std::array<W, kDepth> kOrigin{};
    static constexpr const W* kPoint = kOrigin.data();
    return {&kPoint, 1};
  }

  HWY_NOINLINE Panel<W> panel(std::int64_t start, std::int64_t depth) {
    W* panel = panel_.template as<W>();
    if (std::exchange(panel_start_, start) == start) return {panel, depth};
    const std::int64_t pitch = round_up(depth, Vector<W>::kLanes);
    for (std::int64_t lane = 0; lane < size_; ++lane) {
      const auto [a, b] = pairs_[lane];
      subtract(coordinates(a_, a, start, depth, a_row_.template as<W>()),
               coordinates(b_, b, start, depth, b_row_.template as<W>()), depth,
               differences_.template as<W>() + lane * pitch);
    }
    const MatrixView rows{differences_.data(), pitch * std::int64_t{sizeof(W)}, sizeof(W),
                          dtype_of<W>()};
    pack_panel({rows, size_}, pitch, 0, round_up(depth, 16 / sizeof(W)), panel);
    return {panel, depth};
  }

 private:
  MatrixView a_;
  MatrixView b_;
  std::int64_t size_ = 0;
  std::int64_t panel_start_ = -1;
  std::array<std::pair<const std::byte*, const std::byte*>, kLanes> pairs_;
  Buffer<kDepth * sizeof(W)> a_row_;
  Buffer<kDepth * sizeof(W)> b_row_;
  Buffer<kDepth * kLanes * sizeof(W)> differences_;
  Buffer<(kDepth + 3) * kLanes * sizeof(W)> panel_;
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
