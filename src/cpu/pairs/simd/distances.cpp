#include <numeric>

#include "cpu/pairs/simd/pair_tile.h"
#include "cpu/runtime/parallel.h"
#include "cpu/simd/entry_points.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// Fills the matrix of a Distances launch, a few blocks' width at a time.
template <class W>
class DistanceTiles {
 public:
  DistanceTiles(const Distances& launch, Poller& poller)
      : launch_(launch), tile_(launch.pairs.d), sums_(launch.pairs, poller) {}

  static void run(const Context& ctx, const Distances& launch) {
    const Pairs& pairs = launch.pairs;
    // Long points share each packing of b among many rows. Short ones keep their results in L1.
    const std::int64_t most = pairs.d < kRun ? Tile::kRows * 3 / 10 : Tile::kRows;
    const std::int64_t rows = round_up(divide_up(pairs.n, divide_up(pairs.n, most)), kHeldPoints);
    const Shape tasks{element_count(pairs.batch), divide_up(pairs.n, rows),
                      divide_up(pairs.m, kColumns)};
    const std::int64_t work = std::min(pairs.n, rows) * std::min(pairs.m, kColumns) * pairs.d;
    in_parallel(
        ctx, element_count(tasks), work, [&](WorkQueue& queue, Workspace& workspace) HWY_ATTR {
          auto& tiles = workspace.emplace<DistanceTiles>(launch, queue.poller());
          while (const WorkQueue::Range range = queue.claim()) {
            Odometer task(tasks, range.begin);
            for (std::int64_t item = range.begin; item < range.end; ++item, task.advance()) {
              const Odometer batch(pairs.batch, task[0]);
              const std::int64_t i = task[1] * rows;
              tiles.fill(batch, i, std::min(rows, pairs.n - i), task[2] * kColumns,
                         /*same_rows=*/item > range.begin && task[2] > 0);
            }
          }
        });
  }

 private:
  using Tile = PairTile<W>;
  static constexpr std::int64_t kColumns = 512 / sizeof(W);

  void fill(const Odometer& batch, std::int64_t i, std::int64_t rows, std::int64_t j,
            bool same_rows) {
    const Pairs& pairs = launch_.pairs;
    if (!same_rows) {
      tile_.set_rows(matrix_at(pairs.a, batch), rows, [&](std::int64_t row) { return i + row; });
    }
    const Cloud b = Cloud{matrix_at(pairs.b, batch), pairs.m}.from(j);
    const std::int64_t columns = std::min(kColumns, b.size);
    const std::span<int> every_row(row_numbers_.data(), rows);
    std::iota(every_row.begin(), every_row.end(), 0);
    const MatrixView out = matrix_at(launch_.out, batch).from(i, j);
    // Long points leave time to fetch the lines of their results, which then need no buffer.
    const bool writes_out =
        pairs.d >= kRun && lies_ready<W>(out) && columns == kColumns && !launch_.ties_with;
    for (std::int64_t column = 0; column < columns; column += Tile::kLanes) {
      const MatrixView part = out.from(0, column);
      tile_.set_block(b.from(column), b.from(column + Tile::kLanes),
                      {part, writes_out ? rows : 0, Tile::kLanes});
      W* results =
          writes_out ? reinterpret_cast<W*>(part.data) : results_.template as<W>() + column;
      if (launch_.ties_with) {
        const MatrixView norms = matrix_at(launch_.ties_with, batch).from(i, j + column);
        fill_ties(every_row, norms, std::min(Tile::kLanes, columns - column), results);
      } else {
        sums_.sum(tile_);
        sums_.finish(tile_, every_row, results,
                     writes_out ? out.row_stride / std::int64_t{sizeof(W)} : kColumns);
      }
    }
    if (!writes_out)
      store_tile(kTarget, {results_.data(), dtype_of<W>(), kColumns}, rows, columns, out);
  }

  /// Each count replaces the distance that it was compared with.
  void fill_ties(std::span<const int> rows, const MatrixView& norms, std::int64_t count,
                 W* results) {
    for (const int row : rows) {
      gather(norms.from(row, 0), 1, count, reinterpret_cast<std::byte*>(sums_.totals(row)));
      Block<W>::load(sums_.totals(row)).store(results + row * kColumns);
    }
    sums_.reduce_rows(tile_, rows, /*takes_largest=*/false, sums_.totals(),
                      [&](int row, const W* point, const Panel<W>& panel, W* ties) {
                        count_ties(point, panel, results + row * kColumns, ties);
                      });
    for (const int row : rows) Block<W>::load(sums_.totals(row)).store(results + row * kColumns);
  }

  const Distances& launch_;
  Tile tile_;
  typename Tile::Sums sums_;
  std::array<int, Tile::kRows> row_numbers_;
  Buffer<Tile::kRows * kColumns * sizeof(W)> results_;
};

Distances transposed(Distances launch) {
  std::swap(launch.pairs.n, launch.pairs.m);
  std::swap(launch.pairs.a, launch.pairs.b);
  for (Operand* matrix : {&launch.out, &launch.ties_with}) {
    if (*matrix) std::swap(matrix->strides[matrix->strides.size() - 2], matrix->strides.back());
  }
  return launch;
}

}  // namespace

void distances(const Context& ctx, const Distances& launch) {
  const Pairs& pairs = launch.pairs;
  const auto run =
      pairs.dtype == DType::Float64 ? DistanceTiles<double>::run : DistanceTiles<float>::run;
  // The points of b lie across the lanes, which a few would leave idle.
  pairs.m < std::min(pairs.n / 2, Floats::kLanes / 2) ? run(ctx, transposed(launch))
                                                      : run(ctx, launch);
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
