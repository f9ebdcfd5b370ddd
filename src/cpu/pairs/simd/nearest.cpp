#include "cpu/pairs/simd/scan.h"
#include "cpu/pairs/simd/tree_search.h"
#include "cpu/simd/entry_points.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// Shares out a scan by queries and by parts of b, and merges what the parts found.
template <class W>
class ScanSearch {
 public:
  ScanSearch(const Context& ctx, const Nearest& launch, const SearchPlan& plan, std::byte* scratch)
      : ctx_(ctx), launch_(launch), pairs_(launch.pairs), plan_(plan), scratch_(scratch) {}

  void run() const {
    const std::int64_t matrices = element_count(pairs_.batch);
    const Shape tasks{matrices, divide_up(pairs_.n, plan_.queries), plan_.parts};
    const auto scan_some = [&](WorkQueue& queue, Workspace& workspace) HWY_ATTR {
      auto& scan = workspace.emplace<Scan<W>>(
          pairs_, plan_, plan_.of_thread(scratch_, queue.thread()), queue.poller());
      while (const WorkQueue::Range range = queue.claim()) {
        Odometer task(tasks, range.begin);
        for (std::int64_t item = range.begin; item < range.end; ++item, task.advance()) {
          run_task(scan, task[0], task[1] * plan_.queries, task[2]);
        }
      }
    };
    const std::int64_t work = plan_.queries * divide_up(pairs_.m, plan_.parts) * pairs_.d;
    in_parallel(ctx_, element_count(tasks), work, scan_some, plan_.threads);
    if (plan_.parts == 1) return;

    in_parallel(ctx_, matrices * pairs_.n, plan_.parts * plan_.k,
                [&](WorkQueue& queue, Workspace& /*workspace*/) {
                  while (const WorkQueue::Range range = queue.claim()) {
                    for (std::int64_t item = range.begin; item < range.end; ++item) {
                      merge(item / pairs_.n, item % pairs_.n, queue.poller());
                    }
                  }
                });
  }

 private:
  Cloud b_at(const Odometer& batch) const {
    return cloud_at(pairs_.b, pairs_.m, launch_.b_lengths, batch);
  }

  std::int64_t part_start(const Cloud& b, std::int64_t part) const {
    return std::min(part * round_up(divide_up(b.size, plan_.parts), SearchPlan::kMostLanes),
                    b.size);
  }

  /// What a part found for a query, best last, with rows that count from the part's start. Its
  /// first entry holds as its row how many of them are still to be merged.
  Neighbour<W>* found_in(std::int64_t matrix, std::int64_t query, std::int64_t part) const {
    const std::int64_t list = (matrix * pairs_.n + query) * plan_.parts + part;
    return reinterpret_cast<Neighbour<W>*>(scratch_) + list * (plan_.k + 1);
  }

  void run_task(Scan<W>& scan, std::int64_t matrix, std::int64_t first, std::int64_t part) const {
    const Odometer batch(pairs_.batch, matrix);
    const std::int64_t queries = std::min(plan_.queries, pairs_.n - first);
    Cloud a = cloud_at(pairs_.a, pairs_.n, launch_.a_lengths, batch).from(first);
    Cloud b = b_at(batch);
    b = {b.points.from(part_start(b, part), 0), part_start(b, part + 1) - part_start(b, part)};
    a.size = b.size == 0 ? 0 : std::min(a.size, queries);
    if (a.size > 0) scan.run(a, b);

    const Answers<W> answers(launch_, batch);
    for (std::int64_t i = 0; i < queries; ++i) {
      const auto found = i < a.size ? scan.found(i) : std::span<const Neighbour<W>>();
      if (plan_.parts == 1) {
        answers.write(first + i, found);
      } else {
        Neighbour<W>* list = found_in(matrix, first + i, part);
        list[0] = Neighbour<W>::of(kNoRank<W>, std::ssize(found));
        std::reverse_copy(found.begin(), found.end(), list + 1);
      }
    }
  }

  void merge(std::int64_t matrix, std::int64_t query, Poller& poller) const {
    const Odometer batch(pairs_.batch, matrix);
    const Cloud b = b_at(batch);
    const Answers<W> answers(launch_, batch);
    typename Answers<W>::Row row(answers, query);
    const auto head = [&](std::int64_t part) {
      const Neighbour<W>* list = found_in(matrix, query, part);
      return list[list[0].row()];
    };
    for (std::int64_t taken = 0; taken < plan_.k; ++taken) {
      poller.count(plan_.parts);
      std::int64_t best = 0;
      for (std::int64_t part = 1; part < plan_.parts; ++part) {
        if (head(part).rank() < head(best).rank()) best = part;
      }
      if (head(best).rank() == kNoRank<W>) break;
      row.add(head(best).distance(), part_start(b, best) + head(best).row());
      --found_in(matrix, query, best)->key;
    }
    row.close();
  }

  const Context& ctx_;
  const Nearest& launch_;
  const Pairs& pairs_;
  const SearchPlan& plan_;
  std::byte* scratch_;
};

/// Points without coordinates are all 0 apart.
template <class W>
void answer_in_row_order(const Context& ctx, const Nearest& launch, std::int64_t k) {
  const Pairs& pairs = launch.pairs;
  in_parallel(ctx, element_count(pairs.batch) * pairs.n, launch.k,
              [&](WorkQueue& queue, Workspace& /*workspace*/) {
                while (const WorkQueue::Range range = queue.claim()) {
                  for (std::int64_t item = range.begin; item < range.end; ++item) {
                    const Odometer batch(pairs.batch, item / pairs.n);
                    const bool is_real =
                        item % pairs.n < cloud_at(pairs.a, pairs.n, launch.a_lengths, batch).size;
                    const std::int64_t rows =
                        is_real ? cloud_at(pairs.b, pairs.m, launch.b_lengths, batch).size : 0;
                    const Answers<W> answers(launch, batch);
                    typename Answers<W>::Row row(answers, item % pairs.n);
                    for (std::int64_t j = 0; j < std::min(k, rows); ++j) row.add(0, j);
                    row.close();
                  }
                }
              });
}

template <class W>
void search(const Context& ctx, const Nearest& launch, std::byte* scratch) {
  const SearchPlan plan(launch);
  if (launch.pairs.d == 0) return answer_in_row_order<W>(ctx, launch, plan.k);
  if (plan.method == SearchPlan::Method::Tree)
    return TreeSearch<W>(ctx, launch, plan, scratch).run();
  ScanSearch<W>(ctx, launch, plan, scratch).run();
}

}  // namespace

void nearest(const Context& ctx, const Nearest& launch, std::byte* scratch) {
  (launch.pairs.dtype == DType::Float64 ? search<double> : search<float>)(ctx, launch, scratch);
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
