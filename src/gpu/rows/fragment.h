#pragma once

#include "gpu/rows/elements.h"
#include "gpu/tiles/pack.h"

namespace pullback::gpu {

using Words = Pack<4, kPackBytes / 4>;

/// One operand's values at a fragment's columns. Only pairs and wide weights fill the second pack.
/// Like all that is kept here for each operand, what a formula does not use is compiled away.
using Packs = std::array<Words, 2>;

/// What kStays in registers is widened anew in each pass, or it would take twice as many.
template <class T, bool kStays = false>
PULLBACK_DEVICE Lane<float> unpack(const Packs& packs, int index) {
  constexpr int kPerWord = 4 / sizeof(T);
  std::uint32_t word = packs[index / kPerWord / 4].words[index / kPerWord % 4];
  if constexpr (kStays && kPerWord == 2) word = opaque(word);
  if constexpr (std::is_same_v<T, BFloat16>) word = index % 2 == 0 ? word << 16 : word & 0xffff0000;
  return std::is_same_v<T, Float16> ? from_float16(word >> index % 2 * 16)
                                    : __builtin_bit_cast(float, word);
}

template <class T>
PULLBACK_DEVICE std::uint32_t to_halves(Lane<float> low, Lane<float> high) {
  return std::is_same_v<T, Float16> ? to_float16(low.value, high.value)
                                    : to_bfloat16(low.value, high.value);
}

/// Where a row starts in each operand. It is made for a pass, so that the addresses are not worked
/// out anew for each access.
template <class Row>
class RowStarts {
  using F = typename Row::Formula;

 public:
  PULLBACK_DEVICE explicit RowStarts(const Row& row) : row(row) {
    for_each_slot<F, RowRole::Input, RowRole::InputPairs, RowRole::Weight, RowRole::Output,
                  RowRole::OutputPairs>(
        [&](auto operand) PULLBACK_PASS { starts_[operand.kIndex] = settled(row.start(operand)); });
  }

  PULLBACK_DEVICE Words* at(auto operand, std::uint32_t column, std::uint32_t column_bytes) const {
    return reinterpret_cast<Words*>(starts_[operand.kIndex] + std::uint64_t{column} * column_bytes);
  }

  const Row& row;

 private:
  std::array<std::byte*, F::Operands::kCount> starts_;
};

/// The columns of a row that make 16 bytes of T, from their loads to their stores.
template <class F, class T, bool kStays>
class RowFragment {
  using V = Lane<float>;
  using Pair = math::Values<V, 2>;
  static constexpr int kOperands = F::Operands::kCount;

 public:
  static constexpr int kLanes = kPackBytes / sizeof(T);
  static constexpr int kChain = 4;  ///< The lanes whose terms are added one after another.
  static constexpr int kRoundings = kChain - 1 + kLanes / kChain - 1;

  using Weights = std::array<std::array<V, kLanes>, kOperands>;

  /// For each column sum that the formula adds to, that of some rows.
  struct Runs {
    std::array<std::array<V, kLanes>, kOperands> values;
    std::array<bool, kOperands> given;
  };

  /// The outputs that a pass has given.
  struct Staged {
    std::array<std::array<V, 2 * kLanes>, kOperands> values;
    std::array<bool, kOperands> given;
    Runs* runs;
  };

  /// A row formula's `at`, for one lane. That is never the label's.
  struct At {
    const RowFragment& fragment;
    const Weights& weights;
    Staged& staged;
    int lane;

    template <int kIndex, RowRole kRole>
    PULLBACK_DEVICE auto operator()(Slot<kIndex, kRole> /*input*/) const {
      const Packs& packs = fragment.inputs_[kIndex];
      if constexpr (kRole == RowRole::Weight) {
        return weights[kIndex][lane];
      } else if constexpr (kRole == RowRole::InputPairs) {
        return Pair{unpack<T>(packs, 2 * lane), unpack<T>(packs, 2 * lane + 1)};
      } else {
        return unpack<T, kStays>(packs, lane);
      }
    }

    PULLBACK_DEVICE void store(auto output, V value) const { give(output.kIndex, lane, value); }
    PULLBACK_DEVICE void store(auto output, Pair pair) const {
      give(output.kIndex, 2 * lane, pair.at[0]);
      give(output.kIndex, 2 * lane + 1, pair.at[1]);
    }
    PULLBACK_DEVICE void add(auto sums, Product term) const {
      V& run = staged.runs->values[sums.kIndex][lane];
      run = fma(term.a, term.b, run);
      staged.runs->given[sums.kIndex] = true;
    }

    PULLBACK_DEVICE V rounded(V value) const {
      if constexpr (std::is_same_v<T, Float16>) value = from_float16(to_halves<T>(value, 0));
      if constexpr (std::is_same_v<T, BFloat16>) {
        value = __builtin_bit_cast(float, to_halves<T>(0, value));
      }
      return value;
    }
    PULLBACK_DEVICE V where_label(V /*own*/, V others) const { return others; }

    PULLBACK_DEVICE void give(int slot, int index, V value) const {
      staged.values[slot][index] = value;
      staged.given[slot] = true;
    }
  };

  /// Starts the loads of the inputs. `first` is the first column.
  template <bool kAgain = false, class Row>
  PULLBACK_DEVICE void fetch(const RowStarts<Row>& starts, std::uint32_t first) {
    for_each_slot<F, RowRole::Input, RowRole::InputPairs>([&](auto input) PULLBACK_PASS {
      constexpr int kPacks = values_per_column(decltype(input)::kRole);
      const Words* from = starts.at(input, first, kPacks * sizeof(T));
      PULLBACK_UNROLLED
      for (int i = 0; i < kPacks; ++i) {
        inputs_[input.kIndex][i] = kAgain ? load_again(from + i) : from[i];
      }
    });
  }

  template <class Row>
  static PULLBACK_DEVICE Weights load_weights(const RowStarts<Row>& starts, std::uint32_t first) {
    Weights weights;
    for_each_slot<F, RowRole::Weight>([&](auto weight) PULLBACK_PASS {
      const int bytes = starts.row.port(weight).encoding.bytes;  // 0 if it is absent.
      auto& values = weights[weight.kIndex];
      if (bytes == sizeof(T)) {
        widen<T>({load_reused(starts.at(weight, first, sizeof(T)))}, values);
      } else if (sizeof(T) == 2 && bytes == sizeof(float)) {
        const Words* from = starts.at(weight, first, sizeof(float));
        widen<float>({load_reused(from), load_reused(from + 1)}, values);
      } else {
        widen<float>({}, values);
      }
    });
    return weights;
  }

  template <class ReduceOp, class Pass>
  PULLBACK_DEVICE auto reduce(const Weights& weights, const Pass& terms) const {
    Staged staged;
    const auto chain_from = [&](int head) PULLBACK_PASS {
      auto totals = multiplied(terms(At{*this, weights, staged, head}));
      PULLBACK_UNROLLED
      for (int i = 1; i < kChain; ++i)
        take<ReduceOp>(totals, terms(At{*this, weights, staged, head + i}));
      return totals;
    };
    auto totals = chain_from(0);
    if constexpr (kLanes > kChain) take<ReduceOp>(totals, chain_from(kChain));
    return totals;
  }

  /// Runs a pass that stores.
  template <class Row, class Pass>
  PULLBACK_DEVICE void apply(const RowStarts<Row>& starts, std::uint32_t first,
                             const Weights& weights, const Pass& visit,
                             Runs* runs = nullptr) const {
    Staged staged;
    staged.given = {};
    staged.runs = runs;
    PULLBACK_UNROLLED
    for (int lane = 0; lane < kLanes; ++lane) visit(At{*this, weights, staged, lane});

    for_each_slot<F, RowRole::Output, RowRole::OutputPairs>([&](auto output) PULLBACK_PASS {
      if (!staged.given[output.kIndex]) return;
      const int count = values_per_column(output.kRole);
      PULLBACK_UNROLLED
      for (int pack = 0; pack < count; ++pack) {
        const Words words = narrow(staged.values[output.kIndex], pack);
        if (starts.row.has(output)) starts.at(output, first, count * sizeof(T))[pack] = words;
      }
    });
  }

 private:
  template <class From>
  static PULLBACK_DEVICE void widen(const Packs& packs, std::array<V, kLanes>& values) {
    PULLBACK_UNROLLED
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = unpack<From>(packs, lane);
  }

  static PULLBACK_DEVICE Words narrow(const std::array<V, 2 * kLanes>& values, int pack) {
    Words narrowed;
    PULLBACK_UNROLLED
    for (int word = 0; word < 4; ++word) {
      const int index = pack * kLanes + word * kLanes / 4;
      if constexpr (sizeof(T) == 4) {
        narrowed.words[word] = to_bits(values[index]).value;
      } else {
        narrowed.words[word] = to_halves<T>(values[index], values[index + 1]);
      }
      // Or the wide values would be held until the branch that stores.
      narrowed.words[word] = opaque(narrowed.words[word]);
    }
    return narrowed;
  }

  std::array<Packs, kOperands> inputs_;
};

}  // namespace pullback::gpu
