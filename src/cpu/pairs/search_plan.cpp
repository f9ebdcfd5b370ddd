#include "cpu/pairs/search_plan.h"

#include "cpu/pairs/points.h"
#include "cpu/pairs/shortlist.h"
#include "math/p_norms.h"
#include "plan/axes.h"

namespace pullback::cpu {
namespace {

constexpr std::int64_t kLine = 64;

/// What a task's queries may take of a thread's scratch, unless one alone needs more.
constexpr std::int64_t kBytesOfQueries = 512 << 10;

std::int64_t word_bytes(const Pairs& pairs) {
  return static_cast<std::int64_t>(size_of(wide_type(pairs.dtype)));
}

std::int64_t shortlist_bytes_of(const Pairs& pairs, std::int64_t k) {
  return Shortlist<float>::capacity(k) * 2 * word_bytes(pairs);
}

/// A query visits a share of the leaves that doubles with each dimension, and building costs as
/// much as scanning for a hundred queries.
bool suits_tree(const Nearest& launch, std::int64_t k) {
  const Pairs& pairs = launch.pairs;
  const std::int64_t clouds_per_tree =
      element_count(pairs.batch) /
      element_count(varying_axes(pairs.batch, pairs.b, launch.b_lengths));
  // Each cloud of queries takes the memory of a hundred points at least.
  const bool are_many =
      pairs.n * clouds_per_tree >= 128 && (pairs.n >= 16 || 8 * clouds_per_tree <= pairs.m);
  return pairs.d <= SearchPlan::kMostTreeDimensions && are_many &&
         pairs.m >= std::max({std::int64_t{192}, std::int64_t{16} << pairs.d, 8 * k}) &&
         std::max(pairs.n, pairs.m) < Neighbour<float>::kMostRows - SearchPlan::kMostLanes;
}

/// The screen rules out little until the shortlists have seen many times k rows.
bool suits_screen(const Pairs& pairs, std::int64_t k) {
  return pairs.norm == math::PNorms::index_of<math::Euclidean>() && pairs.d >= 32 &&
         pairs.d <= 4096 && pairs.n >= (pairs.d < 128 ? 16 : 10) && pairs.m >= 256 + 64 * k;
}

}  // namespace

SearchPlan::SearchPlan(const Nearest& launch)
    : k(std::min(launch.k, launch.pairs.m)), threads(launch.threads) {
  if (launch.exclude_self && k < launch.pairs.m) ++k;
  launch.pairs.d > 0 && suits_tree(launch, k) ? plan_tree(launch) : plan_scan(launch);
  shared_bytes = round_up(shared_bytes, kLine);
  shortlist_bytes = round_up(queries * shortlist_bytes_of(launch.pairs, k), kLine);
}

void SearchPlan::plan_tree(const Nearest& launch) {
  const Pairs& pairs = launch.pairs;
  method = Method::Tree;
  const std::int64_t a_clouds = element_count(varying_axes(pairs.batch, pairs.a, launch.a_lengths));
  const std::int64_t b_clouds = element_count(varying_axes(pairs.batch, pairs.b, launch.b_lengths));
  shared_bytes = (a_clouds * TreeLayout(pairs.n, pairs.d, /*has_boxes=*/false).words +
                  b_clouds * TreeLayout(pairs.m, pairs.d, /*has_boxes=*/true).words) *
                 word_bytes(pairs);
}

void SearchPlan::plan_scan(const Nearest& launch) {
  const Pairs& pairs = launch.pairs;
  const bool screens = suits_screen(pairs, k);
  method = screens ? Method::Screen : Method::Scan;
  const std::int64_t quantized = screens ? 2 * round_up(pairs.d, kMostLanes) : 0;
  const std::int64_t most =
      std::clamp<std::int64_t>(kBytesOfQueries / (shortlist_bytes_of(pairs, k) + quantized), 1,
                               screens ? kMostQueries : 120);

  // More queries share each pass over b, and longer parts make each shortlist settle. So the tasks
  // that threads need come first from long parts, then from fewer queries, then from short parts.
  const std::int64_t matrices = element_count(pairs.batch);
  const std::int64_t wanted = divide_up(threads == 1 ? 1 : 4 * threads, matrices);
  const std::int64_t needed = divide_up(threads, matrices);
  std::int64_t groups = divide_up(pairs.n, most);
  const auto split = [&](std::int64_t tasks, std::int64_t shortest) {
    parts = std::max(parts, std::min(divide_up(tasks, groups), pairs.m / shortest));
  };
  split(wanted, 2048 + 1024 * k);
  if (groups * parts < wanted) {
    const std::int64_t fewest = screens ? 32 : 12;
    groups =
        std::max(groups, std::min(round_up(groups, divide_up(needed, parts)), pairs.n / fewest));
    split(needed, 256 + 2 * k);
  }
  parts = std::max(parts, divide_up(pairs.m, Neighbour<float>::kMostRows / 2));
  queries = std::min(most, round_up(divide_up(pairs.n, groups), screens ? 16 : 6));
  queries = std::min(queries, pairs.n);

  const std::int64_t tasks = matrices * divide_up(pairs.n, queries) * parts;
  threads = static_cast<int>(std::min<std::int64_t>(threads, tasks));
  if (parts > 1) shared_bytes = matrices * pairs.n * parts * (k + 1) * 2 * word_bytes(pairs);
  // The queries, a block of b, and two rows of floats.
  screen_bytes = (round_up(queries, kMostLanes) + kMostLanes + 8) * quantized;
}

TreeLayout::TreeLayout(std::int64_t rows, std::int64_t d, bool has_boxes)
    // The slack is for whole vectors, and keeps the columns out of each other's cache sets.
    : pitch(round_up(rows, SearchPlan::kMostLanes) + SearchPlan::kMostLanes + 16) {
  // A node has at least 8 children, and each level ends in a whole block.
  const auto levels = static_cast<std::int64_t>(std::bit_width<std::uint64_t>(rows)) / 3;
  const std::int64_t boxes = round_up(rows / 7, 16) + levels * SearchPlan::kMostLanes;
  box_words = has_boxes ? boxes * (2 * d + 1) : 0;
  words = 2 * (d + 1) * pitch + box_words;
}

PicksLayout::PicksLayout(const NearestGrad& launch) {
  const Pairs& pairs = launch.pairs;
  const std::int64_t picks = element_count(pairs.batch) * pairs.n * launch.k;
  const auto rows_of = [&](const Operand& gradient, std::int64_t rows) -> std::int64_t {
    return gradient ? element_count(varying_axes(pairs.batch, gradient)) * rows : 0;
  };
  picks_at = round_up(2 * picks * word_bytes(pairs), kLine);
  starts_at = picks_at + picks * kPickBytes;
  bytes = starts_at + 8 * std::max(rows_of(launch.da, pairs.n), rows_of(launch.db, pairs.m));
}

}  // namespace pullback::cpu
