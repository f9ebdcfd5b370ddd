#pragma once

#include "cpu/rows/simd/columns.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// math::Max in one instruction, at the price of overlooking a NaN.
struct Largest : math::Max {
  template <class V>
  static PULLBACK_SIMD V combine(V a, V b) {
    return at_least(a, b);
  }
};

/// The `row` of math/row_formula.h, for elements of T. It steps through the rows of a tile, each of
/// which stays in L1 or L2 between its passes.
template <class T, class F>
class Row {
  using Operands = typename F::Operands;
  static constexpr bool kIsMap = math::Map<F>;
  using W = WideOf<T>;
  using At = Columns<T, Row, /*kPartial=*/false>;
  using AtEnd = Columns<T, Row, /*kPartial=*/true>;
  using Role = math::RowRole;
  static constexpr auto kRoles = Operands::list();

 public:
  using Lanes = Block<W>;
  using Scalar = Single<W>;

  PULLBACK_SIMD explicit Row(const RowTile& tile)
      : columns(tile.columns),
        tile_(tile),
        pass_(tile.pass),
        width_(tile.width),
        scalars_(tile.scalars) {
    HWY_UNROLL(10)
    for (int i = 0; i < Operands::kCount; ++i) ports[i] = tile.ports[i];
  }

  PULLBACK_SIMD void move_to(std::int64_t row) {
    HWY_UNROLL(10)
    for (int i = 0; i < Operands::kCount; ++i) {
      if (kRoles[i] < Role::ColumnSum && row > 0) ports[i].data += ports[i].pitch;
    }
    row_ = row;
    if (kRoles[0] == Role::Labels) label_column = scalars_[row].label_column - tile_.first_column;
    reductions_ = 0;
  }

  PULLBACK_SIMD Scalar width() const { return width_; }
  PULLBACK_SIMD bool has(auto operand) const { return (tile_.present >> operand.kIndex & 1) != 0; }
  PULLBACK_SIMD math::Label label() const { return scalars_[row_].label; }
  PULLBACK_SIMD Scalar at_label(auto input) const { return scalars_[row_].values[input.kIndex]; }
  PULLBACK_SIMD Scalar operator()(auto input) const { return scalars_[row_].values[input.kIndex]; }
  PULLBACK_SIMD void store(auto output, Scalar value) {
    if (pass_ <= RowPass::Probe) scalars_[row_].values[output.kIndex] = hn::GetLane(value.v[0]);
  }

  template <class Pass>
  PULLBACK_SIMD auto sum(const Pass& terms) {
    using Terms = decltype(terms(std::declval<At>()));
    return reduce<math::Sum>(terms, std::make_index_sequence<sizeof(Terms) / sizeof(Lanes)>());
  }
  template <class Pass>
  PULLBACK_SIMD Scalar max(const Pass& term) {
    const auto terms = [&](auto at) PULLBACK_SIMD { return math::values(term(at)); };
    return reduce<Largest>(terms, std::index_sequence<0>()).at[0];
  }

  template <class Pass>
  PULLBACK_SIMD void each(const Pass& visit) {
    if (pass_ == RowPass::Measure) return;
    const Ahead ahead = kSpreads ? Ahead::SecondHalf : later_or_same(reductions_);
    for (std::int64_t start = first_start();; start += Lanes::kLanes) {
      for (; start >= 0 && start <= columns - Lanes::kLanes; start += Lanes::kLanes) {
        visit(At(*this, start, ahead));
      }
      if (start >= columns) [[likely]]
        return;
      visit(AtEnd(*this, start, ahead));
    }
  }

  // For Columns.
  RowPort ports[Operands::kCount];
  std::int64_t columns;
  std::int64_t label_column = 0;

 private:
  static constexpr int kFirstOutput =
      std::ranges::find_if(kRoles, [](Role role) { return is_output(role) && has_columns(role); }) -
      kRoles.begin();

  /// A vocabulary may take one pass or three, and a map takes one.
  static constexpr bool kSpreads = !kIsMap && kRoles[0] != Role::Labels;

  PULLBACK_SIMD Ahead later_or_same(int passes_before) const {
    return !kIsMap && passes_before > 0 && pass_ == RowPass::Whole ? Ahead::LaterRow
                                                                   : Ahead::SameRow;
  }

  /// Not above 0.
  PULLBACK_SIMD std::int64_t first_start() const {
    if (!tile_.aligns_output) return 0;
    constexpr std::uintptr_t kColumnBytes = sizeof(T) * values_per_column(kRoles[kFirstOutput]);
    const auto past = reinterpret_cast<std::uintptr_t>(ports[kFirstOutput].data) % 64;
    return -std::int64_t(past / kColumnBytes % Lanes::kLanes);
  }

  template <class ReduceOp, class Pass, std::size_t... I>
  PULLBACK_SIMD math::Values<Scalar, sizeof...(I)> reduce(const Pass& terms,
                                                          std::index_sequence<I...> which) {
    static_assert(sizeof...(I) <= math::kMaxRowSums);
    const int number = reductions_++;
    if (pass_ != RowPass::Whole) [[unlikely]] {
      const Replay& replay = tile_.replays[row_];
      if (const Replay::Results* results = replay.finished(number)) return {(*results)[I]...};
      if (number > 0 && replay.finished(number - 1) == nullptr)
        return {(static_cast<void>(I), 1)...};
    }
    auto vectors = reduce_to_vectors<ReduceOp>(
        terms, kSpreads ? Ahead::FirstHalf : later_or_same(number), which);
    math::Values<Scalar, sizeof...(I)> results{reduce_lanes<ReduceOp>(vectors.at[I])...};
    if (pass_ != RowPass::Whole) [[unlikely]] {
      constexpr bool kSums = std::is_same_v<ReduceOp, math::Sum>;
      tile_.replays[row_].add_piece(kSums ? Replay::Reduction::Sum : Replay::Reduction::Max,
                                    {hn::GetLane(results.at[I].v[0])...});
    }
    return results;
  }

  /// A term meets 2 additions in its block, those of a run, 1 in its Total and up to 4 across
  /// lanes.
  template <class ReduceOp, class Pass, std::size_t... I>
  PULLBACK_SIMD math::Values<Vector<W>, sizeof...(I)> reduce_to_vectors(
      const Pass& terms, Ahead ahead, std::index_sequence<I...> /*which*/) const {
    static_assert(2 + math::kLongestRun + 1 + 4 <= math::kRowRoundings);
    using Total = math::Total<ReduceOp, Vector<W>>;
    constexpr std::int64_t kRun = math::kLongestRun * Lanes::kLanes;
    const std::int64_t whole = columns & -Lanes::kLanes;
    math::Values<Vector<W>, sizeof...(I)> run{(static_cast<void>(I), Total::zero().high)...};
    if (whole < columns) [[unlikely]] {
      const AtEnd at(*this, whole, ahead);
      auto block = terms(at);
      const auto own = at.own_lanes();
      const auto none = ReduceOp::template identity<Lanes>();
      run = {reduce_horizontally<ReduceOp>(select(own, block.at[I], none))...};
    }

    // In memory, where they leave the registers to the loop.
    Total totals[sizeof...(I)];
    for (std::int64_t start = 0;;) {
      for (const std::int64_t end = std::min(start + kRun, whole); start < end;
           start += Lanes::kLanes) {
        auto block = terms(At(*this, start, ahead));
        run = {ReduceOp::combine(run.at[I], reduce_horizontally<ReduceOp>(block.at[I]))...};
      }
      if (whole <= kRun) return run;
      if (start == kRun) {
        ((totals[I] = {run.at[I], 0}), ...);
      } else {
        (totals[I].add(run.at[I]), ...);
      }
      if (start == whole) return {totals[I].value()...};
      run = {(static_cast<void>(I), Total::zero().high)...};
      asm("" : "+m"(totals));
    }
  }

  template <class ReduceOp>
  static PULLBACK_SIMD Scalar reduce_lanes(Vector<W> lanes) {
    if constexpr (std::is_same_v<ReduceOp, math::Sum>) {
      return hn::GetLane(hn::SumOfLanes(Vector<W>::kTag, lanes.v[0]));
    } else {
      return hn::GetLane(hn::MaxOfLanes(Vector<W>::kTag, lanes.v[0]));
    }
  }

  const RowTile& tile_;
  RowPass pass_;
  Scalar width_;
  RowScalars* scalars_;
  std::int64_t row_ = 0;
  int reductions_ = 0;
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
