#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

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
      sort(kept_, size_);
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

  /// Around a median of three, whose place it gives. It has no branch to mispredict, so the
  /// selection and the sort on top of it take a third as long as the standard library's.
  static std::int64_t partition(Neighbour<W>* some, std::int64_t count) {
    Neighbour<W>* a = some + count / 7;
    Neighbour<W>* b = some + count / 2;
    Neighbour<W>* c = some + count * 4 / 5;
    Neighbour<W>* median = (*a < *b) == (*b < *c) ? b : (*a < *b) == (*a < *c) ? c : a;
    const Neighbour<W> pivot = std::exchange(*median, some[count - 1]);
    std::int64_t below = 0;
    for (std::int64_t i = 0; i < count - 1; ++i) {
      const Neighbour<W> next = std::exchange(some[i], some[below]);
      some[below] = next;
      below += next < pivot ? 1 : 0;
    }
    some[count - 1] = std::exchange(some[below], pivot);
    return below;
  }

  static void sort(Neighbour<W>* some, std::int64_t count) {
    while (count > 8) {
      const std::int64_t middle = partition(some, count);
      const std::int64_t upper = count - middle - 1;
      middle < upper ? sort(std::exchange(some, some + middle + 1), middle)
                     : sort(some + middle + 1, upper);
      count = std::max(middle, upper);
    }
    for (std::int64_t i = 1; i < count; ++i) {
      auto key = some[i].key;
      for (std::int64_t j = 0; j < i; ++j) {
        const auto other = some[j].key;
        some[j].key = other < key ? other : key;
        key ^= other ^ some[j].key;
      }
      some[i].key = key;
    }
  }

  [[gnu::noinline]] void select() {
    for (std::int64_t begin = 0, end = size_; end - begin > 1;) {
      const std::int64_t middle = begin + partition(kept_ + begin, end - begin);
      if (middle == k_ - 1) break;
      middle < k_ ? begin = middle + 1 : end = middle;
    }
    size_ = k_;
    last_ = kept_[k_ - 1];
  }

  Neighbour<W>* kept_;
  std::int64_t k_;
  std::int64_t size_;
  Neighbour<W> last_;
};

}  // namespace pullback::cpu
