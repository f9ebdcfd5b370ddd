#pragma once

#include <cstddef>
#include <cstdint>

#include "plan/launch.h"

namespace pullback::cpu {

/// How a Nearest launch is searched, and how its scratch is laid out. Every method finds the same
/// neighbours, so the choice may follow the number of threads.
struct SearchPlan {
  enum class Method : std::uint8_t {
    Scan,    ///< Measures every pair.
    Screen,  ///< A scan that first rules out most pairs by a product in 16-bit integers.
    Tree,
  };

  static constexpr std::int64_t kMostQueries = 480;  ///< Of one task.
  static constexpr std::int64_t kMostTreeDimensions = 12;
  static constexpr std::int64_t kMostLanes = 64;  ///< Of a block, in any instruction set.

  explicit SearchPlan(const Nearest& launch);

  Method method = Method::Scan;
  std::int64_t k = 0;  ///< How many neighbours a search keeps.

  /// A scan's task takes so many queries through one of `parts` parts of b.
  std::int64_t queries = 1;
  std::int64_t parts = 1;
  int threads = 1;

  /// The scratch has `shared_bytes` for the trees or for the parts' results, and then for each
  /// thread its shortlists and its screen.
  std::int64_t shared_bytes = 0;
  std::int64_t shortlist_bytes = 0;
  std::int64_t screen_bytes = 0;

  std::byte* of_thread(std::byte* scratch, int thread) const {
    return scratch + shared_bytes + thread * (shortlist_bytes + screen_bytes);
  }
  std::size_t scratch_bytes() const {
    return shared_bytes + threads * (shortlist_bytes + screen_bytes);
  }

 private:
  void plan_tree(const Nearest& launch);
  void plan_scan(const Nearest& launch);
};

/// The memory of one cloud in a tree search, in words of the wide type's size. A column holds one
/// coordinate of all its points, or their row numbers.
struct TreeLayout {
  TreeLayout(std::int64_t rows, std::int64_t d, bool has_boxes);

  std::int64_t pitch;      ///< Of the d + 1 columns, which there are twice.
  std::int64_t box_words;  ///< They follow the columns.
  std::int64_t words;
};

/// For NearestGrad: two numbers for each pick, then the picks sorted by row, then where each row's
/// start.
struct PicksLayout {
  static constexpr std::int64_t kPickBytes = 32;

  explicit PicksLayout(const NearestGrad& launch);

  std::int64_t picks_at;
  std::int64_t starts_at;
  std::int64_t bytes;
};

}  // namespace pullback::cpu
