#pragma once

#include <limits>
#include <span>

#include "cpu/pairs/points.h"
#include "cpu/pairs/shortlist.h"

namespace pullback::cpu {

/// Writes the results of `nearest` for one matrix. With `exclude_self` a search finds one neighbour
/// more than k, and only this class knows why.
template <class W>
class Answers {
 public:
  Answers(const Nearest& launch, const Odometer& batch)
      : distances_(matrix_at(launch.distances, batch)),
        indices_(matrix_at(launch.indices, batch)),
        k_(launch.k),
        exclude_self_(launch.exclude_self) {}

  /// The answer to one query, which takes its neighbours in order.
  class Row {
   public:
    Row(const Answers& answers, std::int64_t query) : answers_(answers), query_(query) {}

    void add(W distance, std::int64_t row) {
      if (place_ == answers_.k_ || (answers_.exclude_self_ && row == query_)) return;
      answers_.store(query_, place_++, distance, row);
    }
    void close() {
      while (place_ < answers_.k_) add(std::numeric_limits<W>::infinity(), -1);
    }

   private:
    const Answers& answers_;
    std::int64_t query_;
    std::int64_t place_ = 0;
  };

  void write(std::int64_t query, std::span<const Neighbour<W>> found) const {
    Row row(*this, query);
    for (const Neighbour<W> neighbour : found) row.add(neighbour.distance(), neighbour.row());
    row.close();
  }

  void prefetch(std::int64_t query) const {
    __builtin_prefetch(distances_.from(query, 0).data, /*write=*/1);
    __builtin_prefetch(indices_.from(query, 0).data, /*write=*/1);
  }

 private:
  void store(std::int64_t query, std::int64_t place, W distance, std::int64_t row) const {
    const auto put = [&](const MatrixView& matrix, auto value) {
      std::memcpy(matrix.from(query, place).data, &value, sizeof value);
    };
    if (indices_.data != nullptr) put(indices_, row);
    if (distances_.data == nullptr) return;
    distances_.dtype == dtype_of<W>()    ? put(distances_, distance)
    : distances_.dtype == DType::Float16 ? put(distances_, Float16::from(distance))
                                         : put(distances_, BFloat16::from(distance));
  }

  MatrixView distances_;
  MatrixView indices_;
  std::int64_t k_;
  bool exclude_self_;
};

}  // namespace pullback::cpu
