#pragma once

#include "math/row_formula.h"
#include "math/softmax.h"

// With L = logsumexp(z), a row whose label is y has the loss
//   (1 - s) w[y] (L - z[y])  +  (s / V) sum_j w[j] (L - z[j])  +  z_loss L^2
namespace pullback::math {

struct Classification {
  template <class W>
  struct Attributes {
    W scale;
    W softcap;
    W rate;    ///< scale, or scale / softcap.
    W kept;    ///< 1 - s.
    W spread;  ///< s / V.
    W z_loss;
  };

  /// w[y].
  template <class Row>
  static PULLBACK_ROW ScalarOf<Row> label_weight(Row& row, auto weight) {
    return row.has(weight) ? row.at_label(weight) : 1;
  }
};

/// What a mean divides by.
struct LabelWeight : Classification {
  using Operands = Roles<RowRole::Labels, RowRole::Weight, RowRole::RowOutput>;

  static PULLBACK_ROW void run(auto& row, const auto& /*c*/, auto /*labels*/, auto weight,
                               auto count) {
    row.store(count, row.label() == Label::Class ? label_weight(row, weight) : 0);
  }
};

/// A row whose label is a class. The label's term is kept apart from the sum of the others, so
/// that a confident row keeps its digits. Under a z-loss so is the largest term, since the
/// logsumexp of a row that is confident of another class may be near 0 too.
template <class Row, bool kCapped, class Logits, class Weight>
class LabelledRow {
  using V = LanesOf<Row>;
  using S = ScalarOf<Row>;
  using Attributes = Classification::Attributes<typename S::Element>;

 public:
  /// With the label, the first two are all that the backward needs.
  struct Stats {
    S anchor;
    S others;
    S shortfall = 0;  ///< (s / V) sum_j w[j] (anchor - z[j]).
  };

  /// The label's logit is a good enough anchor unless the loss is above 40, so one pass does.
  /// Smoothing needs the largest logit, or its terms would cancel. So does a label near the lower
  /// cap, or the logits far above it would be rounded to the cap's last place.
  static PULLBACK_ROW Stats measure(Row& row, const Attributes& c) {
    const bool needs_largest = c.spread != 0 || c.z_loss != 0;
    if (const S anchor = row.at_label(Logits()) * c.rate;
        !needs_largest && !(kCapped && all(anchor < -0.5))) {
      Softmax<S, kCapped> softmax(c.rate, c.softcap, anchor);
      auto sums = row.sum([&](auto at) PULLBACK_PASS {
        return values(at.where_label(0, softmax.term(softmax.shifted(at(Logits())))));
      });
      if (all(sums.at[0] < softmax.kLargestTotal)) return {anchor, sums.at[0]};
    }
    PULLBACK_OFF_MAIN_PATH;
    const S anchor = row.max([&](auto at) PULLBACK_PASS { return at(Logits()) * c.rate; });
    Softmax<S, kCapped> softmax(c.rate, c.softcap, anchor);
    auto sums = row.sum([&](auto at) PULLBACK_PASS {
      V z = softmax.shifted(at(Logits()));
      V term = at.where_label(0, softmax.term(z));
      V largest = c.z_loss != 0 ? keep_where(at(Logits()) * c.rate == anchor, term) : 0;
      return values(term - largest, largest,
                    (softmax.shifted_anchor() - z) * smoothing(row, at, c));
    });
    return {anchor, sums.at[0] + (sums.at[1] - kept_apart(row, c, softmax, anchor)), sums.at[2]};
  }

  /// `all_weights` is the sum of w.
  PULLBACK_ROW LabelledRow(Row& row, const Attributes& c, Stats stats, S all_weights)
      : softmax_(c.rate, c.softcap, stats.anchor),
        stats_(stats),
        own_logit_(softmax_.shifted(row.at_label(Logits()))),
        own_(softmax_.term(own_logit_)),
        apart_(kept_apart(row, c, softmax_, stats.anchor)),
        weight_(Classification::label_weight(row, Weight())),
        all_smoothing_(all_weights * c.spread) {}

  PULLBACK_ROW S loss(const Attributes& c) const {
    const bool has_ratio = all(others() < own_ * kTwoTo<Format<S>::kBias / 2>);
    const S surprise =
        has_ratio ? log_one_plus(others() / own_) : softmax_.log(own_ + others()) - own_logit_;
    S loss = c.kept == 0 ? 0 : weight_ * c.kept * surprise;
    if (c.spread != 0) {
      loss = loss + fma(all_smoothing_, log_one_plus(beside_anchor()), stats_.shortfall);
    }
    if (c.z_loss != 0) loss = fma(logsumexp() * c.z_loss, logsumexp(), loss);
    return loss;
  }

  PULLBACK_ROW void store_grad(Row& row, const Attributes& c, S g, auto dlogits) const {
    // The loss is (of_label + of_all) L, less terms that are linear in z.
    const S of_label = weight_ * c.kept;
    const S of_all =
        c.z_loss != 0 ? fma(logsumexp(), 2 * c.z_loss, all_smoothing_) : all_smoothing_;
    const S total = own_ + others();
    const S gain = g * c.scale;
    const S own_grad =
        (of_all * (own_ / total) - of_label * (others() / total) - weight_ * c.spread) * gain;

    Softmax<S, kCapped> softmax = softmax_;
    const S term_gain = (of_label + of_all) * gain / softmax.normalize(total);
    const bool smooths = c.spread != 0;
    row.each([&](auto at) PULLBACK_PASS {
      V x = at(Logits());
      V grad = softmax.finite_term(softmax.shifted(x)) * term_gain;
      if (smooths) [[unlikely]]
        grad = fma(smoothing(row, at, c), -gain, grad);
      grad = at.where_label(own_grad, grad);
      if constexpr (kCapped) grad = grad * Tanh::slope(Tanh::start(x * c.rate, Precision::Full));
      at.store(dlogits, grad);
    });
  }

 private:
  /// The term that Stats::others lacks, besides the label's.
  static PULLBACK_ROW S kept_apart(Row& row, const Attributes& c,
                                   const Softmax<S, kCapped>& softmax, S anchor) {
    if (c.z_loss == 0 || all(row.at_label(Logits()) * c.rate == anchor)) return 0;
    return softmax.term(softmax.shifted_anchor());
  }
  PULLBACK_ROW S others() const { return stats_.others + apart_; }

  /// (s / V) w[j].
  static PULLBACK_ROW V smoothing(const Row& row, auto at, const Attributes& c) {
    if (row.has(Weight())) return at(Weight()) * c.spread;
    return c.spread;
  }

  /// The sum of the other terms, over the anchor's.
  PULLBACK_ROW S beside_anchor() const {
    const S top = softmax_.term(softmax_.shifted_anchor());
    return ((own_ - (top - apart_)) + stats_.others) / top;
  }

  /// Near 0, where a z-loss drives it, the logarithm of the total would lose its digits.
  PULLBACK_ROW S logsumexp() const {
    const S beside = beside_anchor();
    return softmax_.shift() + (all(beside < 1) ? softmax_.shifted_anchor() + log_one_plus(beside)
                                               : softmax_.log(own_ + others()));
  }

  Softmax<S, kCapped> softmax_;
  Stats stats_;
  S own_logit_;
  S own_;
  S apart_;
  S weight_;
  S all_smoothing_;
};

/// The forward writes `anchor` and `others`. The backward reads them if they are there, and then
/// has no loss to give.
template <bool kCapped, bool kBackward>
struct CrossEntropy : Classification {
  static constexpr RowRole kStats = kBackward ? RowRole::RowInput : RowRole::RowOutput;
  using Operands =
      Roles<RowRole::Labels, RowRole::Input, RowRole::Weight, RowRole::RowInput, RowRole::RowInput,
            kStats, kStats, RowRole::RowOutput, RowRole::RowInput, RowRole::Output>;

  template <class Row, class Logits, class Weight>
  static PULLBACK_ROW void run(Row& row, const auto& c, auto /*labels*/, Logits /*logits*/,
                               Weight /*weight*/, auto all_weights, auto count, auto anchor,
                               auto others, auto loss, auto g, auto dlogits) {
    using S = ScalarOf<Row>;
    using Labelled = LabelledRow<Row, kCapped, Logits, Weight>;
    if (row.label() != Label::Class) {
      const S nothing = row.label() == Label::Ignored ? 0 : Format<S>::kNan;
      row.store(loss, nothing);
      if constexpr (kBackward) {
        row.each([&](auto at) PULLBACK_PASS { at.store(dlogits, nothing); });
      } else {
        row.store(anchor, nothing);
        row.store(others, nothing);
      }
      return;
    }

    const auto stats = [&]() PULLBACK_PASS -> typename Labelled::Stats {
      if constexpr (kBackward) {
        if (row.has(anchor)) return {row(anchor), row(others)};
      }
      return Labelled::measure(row, c);
    }();
    const Labelled labelled(row, c, stats, row.has(all_weights) ? row(all_weights) : row.width());
    const S divisor = row.has(count) ? row(count) : 1;
    if (row.has(loss)) row.store(loss, labelled.loss(c) / divisor);
    if constexpr (kBackward) {
      labelled.store_grad(row, c, row(g) / divisor, dlogits);
    } else {
      row.store(anchor, stats.anchor);
      row.store(others, stats.others);
    }
  }
};

namespace row_families {
using cross_entropy = List<LabelWeight, CrossEntropy<false, false>, CrossEntropy<false, true>,
                           CrossEntropy<true, false>, CrossEntropy<true, true>>;
}

}  // namespace pullback::math
