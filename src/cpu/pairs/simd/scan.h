#pragma once

#include <numeric>
#include <optional>

#include "cpu/pairs/simd/pair_list.h"
#include "cpu/pairs/simd/pair_tile.h"
#include "cpu/pairs/simd/ranks.h"
#include "cpu/pairs/simd/screen.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// Keeps the best k for some queries while the blocks of b go by. Nearly every block is turned away
/// on its plain totals, without a root, or by the screen before that.
template <class W>
class Scan {
 public:
  Scan(const Pairs& pairs, const SearchPlan& plan, std::byte* memory, Poller& poller)
      : plan_(plan),
        d_(pairs.d),
        kept_(reinterpret_cast<Neighbour<W>*>(memory)),
        poller_(poller),
        tile_(pairs.d),
        sums_(pairs, poller),
        list_(pairs),
        list_sums_(pairs, poller) {
    if (plan.method == SearchPlan::Method::Screen)
      screen_.emplace(d_, memory + plan.shortlist_bytes);
  }

  void run(const Cloud& a, const Cloud& b) {
    a_ = a;
    b_ = b;
    start_queries();
    if (screen_) screen_->set_queries(a, std::span(rows_).first(count_));
    unscreened_ = patience_ = 0;
    tile_holds_all_ = false;

    // Points in order along a curve would each displace the last. So strips of them are visited by
    // golden-ratio steps, in which few are the best so far.
    const std::int64_t by_work = (1 << 16) / (d_ * (count_ + 2));
    const std::int64_t strip =
        round_up(std::max<std::int64_t>(std::min(b.size / 128, by_work), 1), V::kLanes);
    const std::int64_t strips = divide_up(b.size, strip);
    auto step = static_cast<std::int64_t>(0.618 * static_cast<double>(strips));
    while (std::gcd(step, strips) != 1) ++step;
    for (std::int64_t left = strips, at = 0; left > 0; --left) {
      const std::int64_t begin = at * strip;
      const std::int64_t end = std::min(begin + strip, b.size);
      at += step;
      if (at >= strips) at -= strips;
      for (std::int64_t j = begin; j < end; j += V::kLanes) {
        visit(j, b.from(j + V::kLanes < end ? j + V::kLanes : at * strip));
      }
    }
    if (list_.size() > 0) measure_list();
    for (std::int64_t i = 0; i < count_; ++i) queries_[i].found = queries_[i].best.sorted();
  }

  std::span<const Neighbour<W>> found(std::int64_t row) const {
    return queries_[query_of_[row]].found;
  }

 private:
  using V = Block<W>;
  using Tile = PairTile<W>;
  static constexpr W kInfinity = std::numeric_limits<W>::infinity();
  static constexpr W kRemote = sizeof(W) == 4 ? 0x1p65 : 0x1p513;
  static constexpr std::int64_t kMost = SearchPlan::kMostQueries;

  struct Query {
    Shortlist<W> best;
    W tied_total;    ///< One that is known to give no less than the last distance, or NaN.
    bool is_remote;  ///< The square of its last distance overflows, so it compares scaled totals.
    std::span<const Neighbour<W>> found;
  };

  /// Padding is rows of one value, often infinite or huge, which are slow and all have one answer.
  void start_queries() {
    const auto bytes = size_of(a_.points.dtype);
    const auto same = [&](std::int64_t i, std::int64_t c, std::int64_t j, std::int64_t e) {
      return std::memcmp(a_.points.from(i, c).data, a_.points.from(j, e).data, bytes) == 0;
    };
    const bool looks = b_.size >= 256;
    int padding = -1;
    count_ = remote_count_ = 0;
    for (int row = 0; row < a_.size; ++row) {
      std::int64_t equal = 1;
      for (; looks && equal < d_ && same(row, equal, row, 0); ++equal) poller_.count(1);
      if (looks && equal == d_) {
        if (padding >= 0 && same(row, 0, padding, 0)) {
          query_of_[row] = query_of_[padding];
          continue;
        }
        padding = row;
      }
      Query& query = queries_[count_];
      query.best.start(kept_ + count_ * Shortlist<W>::capacity(plan_.k), plan_.k);
      query.tied_total = std::numeric_limits<W>::quiet_NaN();
      query.is_remote = false;
      bounds_[count_] = kInfinity;
      numbers_[count_] = query_of_[row] = count_;
      rows_[count_++] = row;
    }
  }

  void visit(std::int64_t j, const Cloud& next) {
    if (screen_ && --unscreened_ < 0) return screen_block(j, next);
    measure_block(std::span(numbers_).first(count_), j, next);
  }

  /// A query that lets many rows through is measured with the whole block. If most do, the screen
  /// rests for longer and longer.
  void screen_block(std::int64_t j, const Cloud& next) {
    poller_.count(count_ * V::kLanes * d_);
    screen_->test(b_.from(j), next, passed_.data());
    std::size_t crowded = 0;
    for (int i = 0; i < count_; ++i) {
      if (passed_[i] == 0) continue;
      if (std::popcount(passed_[i]) > V::kLanes / 5) {
        crowded_[crowded++] = i;
        continue;
      }
      for (std::uint64_t lanes = passed_[i]; lanes != 0; lanes &= lanes - 1) {
        const std::int64_t row = j + std::countr_zero(lanes);
        listed_[list_.size()] = {i, row};
        list_.add(a_.row(rows_[i]), b_.row(row));
        if (list_.is_full()) measure_list();
      }
    }
    if (crowded > 0) measure_block(std::span(crowded_).first(crowded), j, {});
    // Resting would save the remote queries less than it would cost the others.
    const bool failed = 2 * std::int64_t(crowded) >= count_ + remote_count_;
    patience_ = failed ? std::min(patience_ + patience_ / 2 + 1, 64) : 0;
    unscreened_ = patience_;
  }

  void measure_list() {
    std::array<W, V::kLanes> distances;
    std::array<typename Neighbour<W>::Rank, V::kLanes> ranks;
    list_.measure(list_sums_, distances.data());
    ranks_of<W>(V::load(distances.data()), V::kLanes).store(ranks.data());
    for (std::int64_t lane = 0; lane < list_.size(); ++lane) {
      const auto [i, row] = listed_[lane];
      queries_[i].best.offer(Neighbour<W>::of(ranks[lane], row));
      tighten(i);
    }
    list_.clear();
  }

  void measure_block(std::span<const int> queries, std::int64_t j, Cloud next) {
    const bool is_all = std::ssize(queries) == count_ && count_ <= Tile::kRows;
    while (!queries.empty()) {
      const auto some = queries.first(std::min<std::size_t>(queries.size(), Tile::kRows));
      queries = queries.subspan(some.size());
      if (!std::exchange(tile_holds_all_, is_all) || !is_all) {
        tile_.set_rows(a_.points, std::ssize(some), [&](std::int64_t i) { return rows_[some[i]]; });
      }
      tile_.set_block(b_.from(j), std::exchange(next, {}));
      remote_count_ == 0 ? sums_.sum(tile_) : sum_with_remote(some);

      std::size_t near = 0;
      for (int row = 0; row < std::ssize(some); ++row) {
        near_[near] = row;
        near += all(bounds_[some[row]] < V::load(sums_.totals(row))) ? 0 : 1;
      }
      if (near > 0) offer(some, std::span(near_).first(near), j);
    }
  }

  /// A remote query gets the totals that rescaling would give, without the plain ones first.
  HWY_NOINLINE void sum_with_remote(std::span<const int> queries) {
    std::array<W, V::kLanes> overflowed;
    overflowed.fill(kInfinity);
    const Metric<W>& metric = sums_.metric();
    const math::Constants<W>& c = sums_.constants();
    sums_.reduce_rows(tile_, std::span(numbers_).first(queries.size()), /*takes_largest=*/false,
                      sums_.totals(),
                      [&](int row, const W* point, const Panel<W>& panel, W* block) {
                        queries_[queries[row]].is_remote
                            ? metric.scaled_sum(c, point, panel, overflowed.data(), nullptr, block)
                            : metric.sum(c, {&point, 1}, panel, block);
                      });
  }

  /// Rows after the last of the best must be strictly nearer. That spares many equal points a root.
  PULLBACK_SIMD typename V::Mask too_far(int i, V total, std::int64_t j) const {
    const Neighbour<W> last = queries_[i].best.last();
    if (j <= last.row()) return bounds_[i] < total;
    if (last.rank() == 0) return V::first(V::kLanes);
    const bool is_at_zero = last.rank() == 1;
    return ((is_at_zero ? -1 : bounds_[i]) < total) | (total == queries_[i].tied_total);
  }

  HWY_NOINLINE void offer(std::span<const int> queries, std::span<int> rows, std::int64_t j) {
    const auto out = [&](int row) PULLBACK_SIMD {
      return too_far(queries[row], V::load(&compared_[row * V::kLanes]), j);
    };
    std::size_t kept = 0;
    for (const int row : rows) {
      V::load(sums_.totals(row)).store(&compared_[row * V::kLanes]);
      rows[kept] = row;
      kept += all(out(row)) ? 0 : 1;
    }
    rows = rows.first(kept);
    if (remote_count_ > 0 && !rows.empty()) sums_.sum_rows(tile_, rows);
    // The lanes that are out need no rescaling.
    for (const int row : rows) {
      select(out(row), 1, V::load(sums_.totals(row))).store(sums_.totals(row));
    }
    sums_.finish(tile_, rows, distances_.data(), V::kLanes);

    for (const int row : rows) {
      Query& query = queries_[queries[row]];
      const Ranks<W> ranks =
          without<W>(out(row), ranks_of<W>(V::load(&distances_[row * V::kLanes]), b_.size - j));
      const auto before = query.best.last().rank();
      offer_block(query.best, ranks, [&](int lane) { return j + lane; });
      if (query.best.last().rank() != before) {
        tighten(queries[row]);
      } else if (const std::uint64_t tied = lane_bits(ranks == before); tied != 0) {
        const W total = compared_[row * V::kLanes + std::countr_zero(tied)];
        if (sums_.constants().smallest_safe_total <= total && total < kInfinity)
          query.tied_total = total;
      }
    }
  }

  void tighten(int i) {
    Query& query = queries_[i];
    const bool is_nan = query.best.last().rank() == 0;
    const W distance = is_nan ? 0 : query.best.last().distance();
    const math::Constants<W>& c = sums_.constants();
    const bool is_remote =
        c.p.value == 2 && !c.squared && kRemote < distance && distance < kInfinity;
    remote_count_ += int{is_remote} - int{std::exchange(query.is_remote, is_remote)};
    query.tied_total = std::numeric_limits<W>::quiet_NaN();
    bounds_[i] =
        is_nan ? -1 : sums_.metric().total_beyond(c, is_remote ? distance / kLift<W> : distance);
    if (!screen_) return;
    screen_->set_limit(i,
                       c.squared ? std::sqrt(distance + std::numeric_limits<W>::min()) : distance);
  }

  const SearchPlan& plan_;
  std::int64_t d_;
  Neighbour<W>* kept_;
  Poller& poller_;
  Cloud a_;
  Cloud b_;

  int count_ = 0;  ///< Of distinct queries.
  int remote_count_ = 0;
  std::array<Query, kMost> queries_;
  std::array<W, kMost> bounds_;  ///< A plain total above this is too far. NaN passes any.
  std::array<int, kMost> rows_;
  std::array<int, kMost> query_of_;
  std::array<int, kMost> numbers_;  ///< 0, 1, 2 and so on.

  Tile tile_;
  typename Tile::Sums sums_;
  bool tile_holds_all_ = false;
  std::array<int, Tile::kRows> near_;
  std::array<W, Tile::kRows * V::kLanes> compared_;
  std::array<W, Tile::kRows * V::kLanes> distances_;

  PairList<W> list_;
  typename PairList<W>::Sums list_sums_;
  std::array<std::pair<int, std::int64_t>, V::kLanes> listed_;

  std::optional<Screen<W>> screen_;
  int patience_ = 0;
  int unscreened_ = 0;  ///< Blocks that are still to go by without it.
  std::array<std::uint64_t, kMost> passed_;
  std::array<int, kMost> crowded_;
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
