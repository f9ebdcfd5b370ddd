#include "cpu/pairs/simd/panel.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// Transposes in registers, in squares of 128 bits a side: a vector is loaded in pieces from
/// several points, so that no shuffle has to cross its pieces.
template <class T, class W>
class Transposer {
 public:
  static constexpr std::int64_t kSide = 16 / sizeof(W);

  /// Reads kSide coordinates of each point if there are fewer.
  static void run(const std::byte* points, std::int64_t stride, std::int64_t count,
                  std::int64_t depth, W* panel, Lookahead* ahead) {
    constexpr std::int64_t kPerLine = 64 / sizeof(T);
    for (std::int64_t lane = 0; lane < V::kLanes; lane += V::kPerVector) {
      std::array<std::int64_t, V::kPerVector> rows;
      for (std::int64_t i = 0; i < V::kPerVector; ++i)
        rows[i] = std::min(lane + i, count - 1) * stride;
      for (std::int64_t line = 0; line < depth; line += kPerLine) {
        if (ahead != nullptr) ahead->advance(V::kPerVector);
        for (std::int64_t i = line; i < std::min(line + kPerLine, depth); i += kSide) {
          const std::int64_t at = std::max<std::int64_t>(std::min(i, depth - kSide), 0);
          squares(points + at * sizeof(T), rows.data(), panel + at * V::kLanes + lane);
        }
      }
    }
  }

 private:
  using V = Block<W>;
  using Stored = std::conditional_t<sizeof(T) == 2, std::uint16_t, T>;

  template <class D>
  static PULLBACK_SIMD hn::Vec<D> pieces(D tag, const std::byte* from, const std::int64_t* rows) {
    constexpr std::int64_t kLanes = hn::MaxLanes(D());
    if constexpr (kLanes == kSide) {
      return hn::LoadU(tag, reinterpret_cast<const Stored*>(from + rows[0]));
    } else {
      const hn::Half<D> half;
      return hn::Combine(tag, pieces(half, from, rows + kLanes / 2), pieces(half, from, rows));
    }
  }

  static PULLBACK_SIMD typename V::Vector widened(const std::byte* from, const std::int64_t* rows) {
    using Tag = hn::ScalableTag<W>;
    const auto stored = pieces(hn::Rebind<Stored, Tag>(), from, rows);
    if constexpr (std::is_same_v<T, Float16>) {
      return hn::PromoteTo(Tag(), hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), stored));
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::PromoteTo(Words::kTag, stored)));
    } else {
      return stored;
    }
  }

  static PULLBACK_SIMD void squares(const std::byte* from, const std::int64_t* rows, W* to) {
    const auto low = [](auto a, auto b)
                         PULLBACK_SIMD { return hn::InterleaveLower(V::kTag, a, b); };
    const auto high = [](auto a, auto b)
                          PULLBACK_SIMD { return hn::InterleaveUpper(V::kTag, a, b); };
    const auto put = [&](int row, auto v)
                         PULLBACK_SIMD { hn::StoreU(v, V::kTag, to + row * V::kLanes); };
    const auto v0 = widened(from, rows);
    const auto v1 = widened(from, rows + 1);
    if constexpr (kSide == 2) {
      put(0, low(v0, v1));
      put(1, high(v0, v1));
    } else {
      const auto v2 = widened(from, rows + 2);
      const auto v3 = widened(from, rows + 3);
      put(0, low(low(v0, v2), low(v1, v3)));
      put(1, high(low(v0, v2), low(v1, v3)));
      put(2, low(high(v0, v2), high(v1, v3)));
      put(3, high(high(v0, v2), high(v1, v3)));
    }
  }
};

}  // namespace

template <class W>
void pack_panel(const Cloud& cloud, std::int64_t d, std::int64_t start, std::int64_t depth,
                W* panel, Lookahead* ahead) {
  constexpr std::int64_t kLanes = Block<W>::kLanes;
  const MatrixView from = cloud.points.from(0, start);
  const auto size = static_cast<std::int64_t>(size_of(from.dtype));
  const std::int64_t count = std::min(kLanes, cloud.size);

  // A piece may run on past a short point only into real points.
  const bool may_run_on = from.row_stride == d * size && cloud.size >= kLanes + 3;
  if (from.column_stride == size && (depth >= Transposer<W, W>::kSide || may_run_on)) {
    const auto transpose = [&](auto stored) {
      Transposer<decltype(stored), W>::run(from.data, from.row_stride, count, depth, panel, ahead);
    };
    if (from.dtype == dtype_of<W>()) return transpose(W());
    if constexpr (std::is_same_v<W, float>) {
      if (from.dtype == DType::BFloat16) return transpose(BFloat16());
      if constexpr (kHasFloat16) return transpose(Float16());
    }
  }

  load_tile(kTarget, from.transposed(), depth, count, dtype_of<W>(),
            reinterpret_cast<std::byte*>(panel));
  for (std::int64_t i = depth - 1; count < kLanes && i >= 0; --i) {
    W* row = panel + i * kLanes;
    std::memmove(row, panel + i * count, count * sizeof(W));
    std::fill(row + count, row + kLanes, row[count - 1]);
  }
}

template void pack_panel(const Cloud&, std::int64_t, std::int64_t, std::int64_t, float*,
                         Lookahead*);
template void pack_panel(const Cloud&, std::int64_t, std::int64_t, std::int64_t, double*,
                         Lookahead*);

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
