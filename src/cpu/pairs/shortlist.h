#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

namespace pullback::cpu {

/// A neighbour as one integer, whose order is that of the results: NaN first, then by distance,
/// then by row.
template <class W>
struct Neighbour {
  /// A rank is 0 for NaN, and else 1 more than the distance's bits.
  using Rank = std::conditional_t<sizeof(W) == 4, std::int32_t, std::int64_t>;
  using Half = std::make_unsigned_t<Rank>;
  __extension__ using Key = std::conditional_t<sizeof(W) == 4, std::uint64_t, unsigned __int128>;

  static constexpr std::int64_t kMostRows = std::numeric_limits<Rank>::max();

  Key key;

  static Neighbour of(Rank rank, std::int64_t row) {
    return {Key{static_cast<Half>(rank)} << 8 * sizeof(W) | static_cast<Half>(row)};
  }
  /// Comes after every real one.
  static Neighbour none() { return of(std::numeric_limits<Rank>::max() - 1, kMostRows); }

  Rank rank() const { return static_cast<Rank>(key >> 8 * sizeof(W)); }
  std::int64_t row() const { return static_cast<Rank>(key); }
  W distance() const {
    constexpr W kInfinity = std::numeric_limits<W>::infinity();
    if (rank() == 0) return std::numeric_limits<W>::quiet_NaN();
    return std::bit_cast<W>(std::min<Rank>(rank() - 1, std::bit_cast<Rank>(kInfinity)));
  }

  friend bool operator<(Neighbour a, Neighbour b) { return a.key < b.key; }
};

/// The best k of the neighbours that it is offered, in any order. A few are kept sorted. More are
/// gathered in a buffer and selected in batches, so that an offer costs the same for any k.
template <class W>
class Shortlist {
 public:
  static constexpr std::int64_t kMostSorted = 32;
  static std::int64_t capacity(std::int64_t k) { return k <= kMostSorted ? k : 2 * k; }

  void start(Neighbour<W>* memory, std::int64_t k) {
    kept_ = memory;
    k_ = k;
    size_ = 0;
    last_ = Neighbour<W>::none();
  }

  std::int64_t k() const { return k_; }

  /// Whatever does not come before this is not among the best.
  Neighbour<W> last() const { return last_; }

  void offer(Neighbour<W> neighbour) {
    if (k_ <= kMostSorted) return insert(neighbour);
    kept_[size_] = neighbour;
    size_ += neighbour < last_ ? 1 : 0;
    if (size_ == (last_ < Neighbour<W>::none() ? 2 * k_ : k_)) select();
  }

  std::span<const Neighbour<W>> sorted() {
    if (k_ > kMostSorted) {
      if (size_ > k_) select();
      std::sort(kept_, kept_ + size_);
    }
    return {kept_, static_cast<std::size_t>(size_)};
  }

 private:
  void insert(Neighbour<W> neighbour) {
    if (!(neighbour < last_)) return;
    size_ = std::min(size_ + 1, k_);
    std::int64_t place = size_ - 1;
    for (; place > 0 && neighbour < kept_[place - 1]; --place) kept_[place] = kept_[place - 1];
    kept_[place] = neighbour;
    if (size_ == k_) last_ = kept_[k_ - 1];
  }

  [[gnu::noinline]] void select() {
    std::nth_element(kept_, kept_ + k_ - 1, kept_ + size_);
    size_ = k_;
    last_ = kept_[k_ - 1];
  }

  Neighbour<W>* kept_;
  std::int64_t k_;
  std::int64_t size_;
  Neighbour<W> last_;
};

}  // namespace pullback::cpu
