#include "cpu/pairs/simd/metric.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// reduce_panel for several points, half a block at a time so that their runs fit in 16 registers.
/// It is for the norms whose terms are so cheap that loads would hold them back. Meanwhile it
/// prefetches the `next` points.
template <class Norm, class W>
HWY_NOINLINE void sum_held(const math::Constants<W>& c, const W* const* points,
                           const W* const* next, const Panel<W>& panel, W* totals) {
  using Half = Bundle<hn::ScalableTag<W>, 0, 1>;
  using ReduceOp = typename Norm::ReduceOp;
  constexpr std::int64_t kLanes = Block<W>::kLanes;
  for (std::int64_t half = 0; half < kLanes; half += Half::kLanes) {
    const W* others = panel.rows + half;
    for (std::int64_t start = 0; start < panel.depth; start += kRun) {
      math::Values<Half, kHeldPoints> runs;
      for_each_held([&](auto row) PULLBACK_SIMD {
        if (half == 0) __builtin_prefetch(next[row] + start);
        runs.at[row] = ReduceOp::template identity<Half>();
      });
      const std::int64_t end = std::min(start + kRun, panel.depth);
      for (std::int64_t i = start; i < end; ++i, others += kLanes) {
        const Half other = Half::load(others);
        for_each_held([&](auto row) PULLBACK_SIMD {
          runs.at[row] = Norm::accumulate(c, runs.at[row], points[row][i] - other);
        });
      }
      for_each_held([&](auto row) PULLBACK_SIMD {
        W* total = totals + row * kLanes + half;
        (start == 0 ? runs.at[row] : ReduceOp::combine(Half::load(total), runs.at[row]))
            .store(total);
      });
    }
  }
}

template <class Norm, class W>
class MetricOf {
 public:
  static constexpr Metric<W> table() {
    Metric<W> metric{.takes_largest = std::is_same_v<Norm, math::Extreme>,
                     .is_monotonic = kIsCheap,
                     .grad_uses_norm = Norm::kGradUsesNorm,
                     .sum = sum,
                     .root = root,
                     .units = nullptr,
                     .needs_scaled_sum = nullptr,
                     .scaled_sum = nullptr,
                     .scaled_root = nullptr,
                     .measure = measure,
                     .total_beyond = total_beyond,
                     .grad = grad};
    if constexpr (Norm::kSumsPowers) {
      if constexpr (!kIsEuclidean) metric.units = MetricOf<math::Extreme, W>::sum;
      metric.needs_scaled_sum = needs_scaled_sum;
      metric.scaled_sum = scaled_sum;
      metric.scaled_root = scaled_root;
    }
    return metric;
  }

  static HWY_NOINLINE void sum(const math::Constants<W>& c, std::span<const W* const> points,
                               const Panel<W>& panel, W* totals) {
    const std::int64_t count = std::ssize(points);
    std::int64_t row = 0;
    if constexpr (kIsCheap) {
      for (; panel.depth >= 8 && row + kHeldPoints <= count; row += kHeldPoints) {
        const std::int64_t next = std::min(row + kHeldPoints, count - kHeldPoints);
        for (Lookahead& each : panel.ahead) each.step();
        sum_held<Norm>(c, &points[row], &points[next], panel, totals + row * V::kLanes);
      }
    }
    const Panel<W> local = panel;
    for (; row < count; ++row) plain_total(c, points[row], local).store(totals + row * V::kLanes);
  }

 private:
  using V = Block<W>;
  using C = const math::Constants<W>&;
  using Format = math::Format<V>;
  static constexpr bool kIsEuclidean = std::is_same_v<Norm, math::Euclidean>;
  static constexpr bool kIsCheap = kIsEuclidean || !Norm::kSumsPowers;

  static PULLBACK_SIMD V plain_total(C c, const W* point, const Panel<W>& panel) {
    return reduce_panel<typename Norm::ReduceOp>(
        point, panel, [&](V total, V v) PULLBACK_SIMD { return Norm::accumulate(c, total, v); });
  }

  /// A total is NaN only where a difference is.
  static PULLBACK_SIMD auto is_unsafe(C c, V total) {
    return (total < c.smallest_safe_total) | (total == Format::kInfinity);
  }

  static PULLBACK_SIMD V plain_root(C c, V total) {
    return kIsCheap ? Norm::root(c, total) : select(is_nan(total), total, Norm::root(c, total));
  }

  static bool root(C c, const W* totals, W* distances) {
    const V total = V::load(totals);
    if (Norm::kSumsPowers && any(is_unsafe(c, total))) return false;
    plain_root(c, total).store(distances);
    return true;
  }

  static PULLBACK_SIMD auto is_decided(V unit) { return (unit == 0) | (unit == Format::kInfinity); }

  static bool needs_scaled_sum(C c, const W* totals, const W* units) {
    return kIsEuclidean || any(is_unsafe(c, V::load(totals)) & !is_decided(abs(V::load(units))));
  }

  /// 1 in the safe lanes, which then sum to their plain totals again.
  static PULLBACK_SIMD V scale_of_squares(C c, V total) {
    return select(total < c.smallest_safe_total, kLift<W>,
                  select(total == Format::kInfinity, 1 / kLift<W>, V(1)));
  }

  /// A difference is multiplied by this twice, since the unit's reciprocal may be out of range.
  static PULLBACK_SIMD V half_scale(V unit) { return 1 / sqrt(unit); }

  static HWY_NOINLINE void scaled_sum(C c, const W* point, const Panel<W>& panel, const W* totals,
                                      const W* units, W* scaled) {
    const V scale = kIsEuclidean      ? scale_of_squares(c, V::load(totals))
                    : Norm::kHasSlope ? half_scale(abs(V::load(units)))
                                      : abs(V::load(units));
    reduce_panel<math::Sum>(point, panel, [&](V total, V v) PULLBACK_SIMD {
      if constexpr (Norm::kHasSlope) {
        return Norm::accumulate(c, total, kIsEuclidean ? v * scale : v * scale * scale);
      } else {
        return total + math::Rescaled::term(c, v, scale);
      }
    }).store(scaled);
  }

  static HWY_NOINLINE void scaled_root(C c, const W* totals, const W* units, const W* scaled,
                                       W* distances) {
    const V total = V::load(totals);
    if constexpr (kIsEuclidean) {
      const auto low = total < c.smallest_safe_total;
      const auto high = total == Format::kInfinity;
      const V back = select(low, 1 / kLift<W>, select(high, kLift<W>, V(1)));
      V distance = Norm::root(c, V::load(scaled)) * back;
      if (c.squared) distance = distance * back;
      // Rounding must not carry a distance past those of the safe totals.
      const V least_safe = Norm::root(c, Single<W>(c.smallest_safe_total));
      const V most_safe = Norm::root(c, Single<W>(Format::kLargest));
      select(low, at_most(distance, least_safe), at_least(distance, keep_where(high, most_safe)))
          .store(distances);
    } else {
      const auto unsafe = is_unsafe(c, total);
      const V unit = abs(V::load(units));
      const V root = plain_root(c, select(unsafe, V::load(scaled), total));
      const V rescaled = Norm::kHasSlope ? root / half_scale(unit) / half_scale(unit) : root * unit;
      select(unsafe, select(is_decided(unit), unit, rescaled), root).store(distances);
    }
  }

  static void measure(C c, const W* point, const Panel<W>& panel, W* distances) {
    std::array<W, V::kLanes> totals;
    if constexpr (kIsCheap) {
      const V total = plain_total(c, point, panel);
      if (!Norm::kSumsPowers || !any(is_unsafe(c, total)))
        return Norm::root(c, total).store(distances);
      total.store(totals.data());
    } else {
      sum(c, {&point, 1}, panel, totals.data());
      if (root(c, totals.data(), distances)) return;
    }
    if constexpr (Norm::kSumsPowers) {
      std::array<W, V::kLanes> units;
      if (!kIsEuclidean) MetricOf<math::Extreme, W>::sum(c, {&point, 1}, panel, units.data());
      if (needs_scaled_sum(c, totals.data(), units.data())) {
        scaled_sum(c, point, panel, totals.data(), units.data(), distances);
      }
      scaled_root(c, totals.data(), units.data(), distances, distances);
    }
  }

  static W total_beyond(C c, W distance) {
    if constexpr (!Norm::kSumsPowers) return distance;
    constexpr W kMargin = 1 + 64 * std::numeric_limits<W>::epsilon();
    const Single<W> beyond = (distance + Format::kSmallest) * kMargin;
    W total;
    ((c.squared ? beyond : Norm::accumulate(c, Single<W>(0), beyond)) * kMargin).store(&total);
    return std::max(total, c.smallest_safe_total);
  }

  static void grad(C c, W* differences, std::int64_t count, W norm, W g) {
    using One = Vector<W>;
    for (std::int64_t i = 0; i < count; i += One::kLanes) {
      Norm::grad(c, One::load(differences + i), One(norm), One(g)).store(differences + i);
    }
  }
};

template <class W, class... Norm>
constexpr auto metrics_of(math::List<Norm...> /*norms*/) {
  return std::array{MetricOf<Norm, W>::table()...};
}

}  // namespace

template <class W>
const Metric<W>& Metric<W>::of(int norm) {
  static constexpr auto kMetrics = metrics_of<W>(math::PNormsWithGrad());
  return kMetrics[norm - math::PNorms::index_of<math::Manhattan>()];
}

template struct Metric<float>;
template struct Metric<double>;

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
