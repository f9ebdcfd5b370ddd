#pragma once

#include "gpu/pairs/patches.h"
#include "gpu/pairs/ranked.h"

namespace pullback::gpu {

/// Where a search leaves the best neighbours that each query has in each part of b, in order.
/// Those of one part are the result, and go to the third and fourth operands of the patches.
struct Lists {
  std::int64_t parts;
  std::int64_t length;
  std::int64_t first_query;
  std::byte* scratch;
  Matrix distances;
  Matrix indices;

  static Patches::Operands operands_of(const Nearest& job) {
    return {job.distances, job.indices, job.a_lengths, job.b_lengths};
  }

  template <class W>
  PULLBACK_DEVICE Ranked<W>* list(std::int64_t query, std::int64_t part) const {
    return reinterpret_cast<Ranked<W>*>(scratch) + ((query - first_query) * parts + part) * length;
  }

  /// For one row of a patch.
  template <class W>
  PULLBACK_DEVICE void put(const Patch& patch, int row, std::int64_t place, Ranked<W> found) const {
    if (parts > 1) {
      list<W>(patch.query + row, patch.part)[place] = found;
      return;
    }
    const std::int64_t i = patch.i + row;
    if (distances.present()) distances.set(patch.origin[kThird], i, place, found.distance());
    if (indices.present()) {
      *reinterpret_cast<std::int64_t*>(indices.at(patch.origin[kFourth], i, place)) = found.index();
    }
  }
};

}  // namespace pullback::gpu
