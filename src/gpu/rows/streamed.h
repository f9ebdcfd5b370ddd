#pragma once

#include "gpu/rows/fragment.h"

namespace pullback::gpu {

/// The walk for a vocabulary: a contiguous row with a label and no weights, which starts anywhere.
/// Each pass streams its aligned packs, a few for each thread at a time.
///
/// The columns before the first pack and after the last go one by one. So do those of the label's
/// pack, so that no other lane has to ask whether it is the label's.
template <class F, class T>
class Streamed : public RowElements<F, float, LeanPlace<kLeanAxes>> {
  using Base = RowElements<F, float, LeanPlace<kLeanAxes>>;
  using Fragment = RowFragment<F, T, /*kStays=*/false>;
  static constexpr std::uint32_t kLanes = Fragment::kLanes;
  static constexpr int kPacks = 4;  ///< In a step.

 public:
  using typename Base::Carried;
  using typename Base::Index;

  static constexpr int kMostThreads = kLargestGroup;
  static constexpr bool kTakesManyRows = false;
  static constexpr int kRoundings = Fragment::kRoundings + kPacks - 1 + 2;

  PULLBACK_DEVICE Streamed(const RowArgs& args, Index group_index, Index row, Carried& /*carried*/)
      : Base(args, group_index, row) {
    const auto address = reinterpret_cast<std::uintptr_t>(this->start(Slot<1, RowRole::Input>()));
    head_ = -address % kPackBytes / sizeof(T);
    packs_ = (static_cast<std::uint32_t>(args.width) - head_) / kLanes;
    label_pack_ = (static_cast<std::uint32_t>(this->label_column) - head_) / kLanes;
  }

  template <int kIndex, RowRole kRole>
  PULLBACK_DEVICE bool has(Slot<kIndex, kRole> operand) const {
    return kRole != RowRole::Weight && Base::has(operand);
  }

  template <class ReduceOp, class Pass>
  PULLBACK_DEVICE auto reduce_own(const Pass& terms) const {
    using Reducer = Reducing<ReduceOp, decltype(terms(Column<Base>(*this, 0)))>;
    typename Reducer::Totals totals;
    auto step = Reducer::identity();
    const RowStarts<Streamed> starts(*this);
    stream</*kBackwards=*/false>(
        starts,
        [&](const Fragment& fragment, std::uint32_t /*first*/) PULLBACK_PASS {
          step = Reducer::combine(step, fragment.template reduce<ReduceOp>(/*weights=*/{}, terms));
        },
        [&]() PULLBACK_PASS {
          totals.add(step);
          step = Reducer::identity();
        });
    for_each_edge([&](Column<Base> at) PULLBACK_PASS { totals.add(terms(at)); });
    return totals.value();
  }

  /// Backwards, since the end of a row that has just been reduced is likeliest to be in the cache.
  template <class Pass>
  PULLBACK_DEVICE void visit_own(const Pass& visit) const {
    for_each_edge(visit);
    const RowStarts<Streamed> starts(*this);
    stream</*kBackwards=*/true>(
        starts,
        [&](const Fragment& fragment, std::uint32_t first)
            PULLBACK_PASS { fragment.apply(starts, first, /*weights=*/{}, visit); },
        []() PULLBACK_PASS {});
  }

 private:
  template <bool kBackwards, class Visitor, class Ending>
  PULLBACK_DEVICE void stream(const RowStarts<Streamed>& starts, const Visitor& visit,
                              const Ending& end_step) const {
    const std::uint32_t size = this->group.size;
    const auto for_each_pack = [&](std::uint32_t from, const auto& take) PULLBACK_PASS {
      PULLBACK_UNROLLED
      for (int i = 0; i < kPacks; ++i, from += size) {
        const std::uint32_t pack = kBackwards ? packs_ - 1 - from : from;
        if (pack < packs_ && pack != label_pack_) take(i, head_ + pack * kLanes);
      }
    };
    const bool is_read = this->label() == math::Label::Class;
    PULLBACK_ROLLED
    for (std::uint32_t from = this->group.rank; from < packs_; from += kPacks * size) {
      std::array<Fragment, kPacks> loaded;
      for_each_pack(from, [&](int i, std::uint32_t first) PULLBACK_PASS {
        if (is_read) loaded[i].fetch(starts, first);
      });
      for_each_pack(from,
                    [&](int i, std::uint32_t first) PULLBACK_PASS { visit(loaded[i], first); });
      end_step();
    }
  }

  template <class Visitor>
  PULLBACK_DEVICE void for_each_edge(const Visitor& visit) const {
    PULLBACK_ROLLED
    for (std::uint32_t edge = this->group.rank; edge < 3 * kLanes; edge += this->group.size) {
      const bool is_head = edge < kLanes;
      const bool is_tail = edge >= 2 * kLanes;
      const std::uint32_t column =
          is_head ? edge : head_ + (is_tail ? packs_ : label_pack_) * kLanes + edge % kLanes;
      if (is_head ? column < head_ : is_tail ? column < this->args.width : label_pack_ < packs_) {
        visit(Column<Base>(*this, column));
      }
    }
  }

  std::uint32_t head_;  ///< The columns before the first pack.
  std::uint32_t packs_;
  std::uint32_t label_pack_;  ///< Any number, if the label lies in none.
};

}  // namespace pullback::gpu
