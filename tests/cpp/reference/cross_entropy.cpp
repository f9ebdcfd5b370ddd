// With L = logsumexp(z) and p = softmax(z), the loss of a row whose label is y is
//   (1 - s) w[y] (L - z[y])  +  (s / V) sum_j w[j] (L - z[j])  +  z_loss L^2
// The class weights and the cap count as inputs.
#include <algorithm>

#include "reference/activations.h"
#include "reference/reference.h"
#include "support/indexing.h"
#include "support/row_calls.h"

namespace pullback::test {
namespace {

struct LossTerms {
  explicit LossTerms(const Call& call)
      : logits(call.input(0)),
        weights(call.input(call.is_backward() ? 3 : 2)),
        classes(logits.shape().back()),
        smoothing(call.number("label_smoothing", 0)),
        z_loss(call.number("z_loss", 0)),
        scale(call.number("scale", 1)),
        cap(call.number("softcap", 0)),
        largest(format_of(wide_type(logits.dtype())).largest),
        tiny(negligible(logits.dtype())) {}

  Real weight(Index j) const { return weights.defined() ? weights[j] : 1; }
  Real spread(Index j) const { return smoothing / classes * weight(j); }

  const Array& logits;
  const Array& weights;
  Index classes;
  Real smoothing;
  Real z_loss;
  Real scale;
  Real cap;  ///< 0 if there is none.
  Real largest;
  Real tiny;
};

struct Class {
  Class(Real logit, const LossTerms& c) : z(c.scale * logit), by_logit(z) {
    if (c.cap == 0) return;
    static const Activation tanh = activation_named("tanh");
    const Real t = z / c.cap;
    const Taylor at = tanh(t, 0);
    z = c.cap * at.value;
    slope = at.slope;
    by_logit = c.cap * times(t, slope);
    by_cap = z - by_logit;
    bend = 2 * std::abs(times(t, at.value));
  }

  Real z;
  Real by_logit;    ///< x dz/dx.
  Real by_cap = 0;  ///< cap dz/dcap.
  Real slope = 1;   ///< Of the cap.
  Real bend = 0;    ///< How much the slope moves with x, and with the cap, relative to itself.
  Real p = 0;
};

class LossRow {
 public:
  LossRow(const LossTerms& c, Index row, Index label) : c_(c), label_(label) {
    for (Index j = 0; j < c.classes; ++j) {
      const Real z = classes_.emplace_back(c.logits[row * c.classes + j], c).z;
      has_nan_ |= std::isnan(c.logits[row * c.classes + j]);
      is_open_ |= !(z <= c.largest);
      if (z > classes_[top_].z) top_ = j;
    }
    is_open_ |= classes_[top_].z < -c.largest;
    if (is_open_) return;

    Total below_top;
    for (Index j = 0; j < c.classes; ++j) {
      classes_[j].p = std::exp(classes_[j].z - classes_[top_].z);
      if (j != top_) below_top += classes_[j].p;
    }
    above_top_ = std::log1p(below_top.value());
    logsumexp_ = classes_[top_].z + above_top_;

    Total others;
    Total all_spread;
    for (Index j = 0; j < c.classes; ++j) {
      Class& one = classes_[j];
      one.p /= 1 + below_top.value();
      all_spread += c.spread(j);
      if (one.p < c.tiny) dropped_ += one.p;
      if (j == label) continue;
      others += one.p;
      others_by_logits_ += std::abs(times(one.p, one.by_logit));
      others_by_cap_ += one.p * one.by_cap;
    }
    others_ = others.value();
    of_label_ = (1 - c.smoothing) * c.weight(label);
    of_all_ = all_spread.value() + 2 * c.z_loss * logsumexp_;
    of_all_size_ = std::abs(all_spread.value()) + 2 * c.z_loss * std::abs(logsumexp_);
  }

  Bounded loss() const {
    if (is_open_) return has_nan_ ? Bounded{kNan} : kUnspecified;
    Total value;
    Real sensitivity = 0;
    Real by_cap = 0;
    for (Index j = 0; j < c_.classes; ++j) {
      const Class& one = classes_[j];
      sensitivity += std::abs(times(at_z(j), one.by_logit));
      by_cap += at_z(j) * one.by_cap;
      if (j != label_ && c_.smoothing == 0) continue;
      const Real surprise = (classes_[top_].z - one.z) + above_top_;
      const Real term = (c_.spread(j) + (j == label_ ? of_label_ : 0)) * surprise;
      const bool overflows = std::isfinite(one.z) && std::max(surprise, -one.z) > c_.largest;
      if (overflows || std::isnan(term)) return kUnspecified;
      value += term;
      if (c_.weights.defined()) sensitivity += std::abs(term);
    }
    value += c_.z_loss * logsumexp_ * logsumexp_;
    return {value.value(), sensitivity + std::abs(by_cap), dropped_ * gain_size()};
  }

  /// At logit j, if `g` is the gradient of this row's loss.
  Bounded gradient(Index j, Real g) const {
    const Class& one = classes_[j];
    const Class& label = classes_[label_];
    // A masked label's own gradient is both a masked class's and the formula's.
    if (is_open_ || std::isinf(g) || (j == label_ && std::isinf(one.z))) return kUnspecified;
    const Real gain = g * c_.scale * one.slope;
    const Real value = gain * at_z(j);
    if (std::isnan(g)) return {kNan};

    // p[j] moves with z[j] - L. Of that, L may be an input of its own for any class but the label.
    const Real by_logits = others_by_logits_ + std::abs(times(label.p, label.by_logit));
    const Real by_cap = others_by_cap_ + label.p * label.by_cap;
    const Real moves =
        j == label_ ? std::abs(others_ * one.by_logit) + others_by_logits_ +
                          std::abs(others_ * one.by_cap - others_by_cap_)
                    : std::max(std::abs(one.by_logit) + std::abs(one.by_cap) + std::abs(logsumexp_),
                               std::abs(one.by_logit) * (1 - 2 * one.p) + by_logits +
                                   std::abs(one.by_cap - by_cap));
    const Real through_p = times(one.p, std::abs(of_label_ + of_all_) * moves +
                                            2 * c_.z_loss * (by_logits + std::abs(by_cap)));
    const Real terms = std::abs(of_label_) * (j == label_ ? others_ : one.p) +
                       of_all_size_ * one.p + std::abs(c_.spread(j));

    const Real dropped = j == label_ ? dropped_ : one.p < c_.tiny ? one.p : 0;
    return {value,
            std::abs(gain) * std::max(4 * terms, through_p) + 2 * times(std::abs(value), one.bend),
            std::abs(gain) * dropped * gain_size() + (one.slope < c_.tiny ? std::abs(value) : 0)};
  }

 private:
  /// The derivative of the loss by z[j].
  Real at_z(Index j) const {
    const Real p = classes_[j].p;
    return of_all_ * p + of_label_ * (j == label_ ? -others_ : p) - c_.spread(j);
  }
  Real gain_size() const { return std::abs(of_label_) + of_all_size_; }

  const LossTerms& c_;
  Index label_;
  std::vector<Class> classes_;
  Index top_ = 0;
  bool has_nan_ = false;
  bool is_open_ = false;  ///< L is not a number of the wide type.
  Real above_top_ = 0;
  Real logsumexp_ = 0;
  Real dropped_ = 0;  ///< The probabilities that may be taken as 0.

  Real others_ = 0;  ///< 1 - p[y].
  Real others_by_logits_ = 0;
  Real others_by_cap_ = 0;

  Real of_label_ = 0;  ///< The loss's slope along L is the sum of these two.
  Real of_all_ = 0;
  Real of_all_size_ = 0;
};

}  // namespace

std::vector<Expected> cross_entropy_reference(const Call& call) {
  const LossTerms c(call);
  const Array& labels = call.input(1);
  const DType wide = wide_type(c.logits.dtype());
  const std::string reduction = call.text("reduction", "mean");
  const bool per_row = reduction == "none";
  const Index ignored = call.integer("ignore_index", kIgnored);
  const auto is_class = [&](Real label) { return label >= 0 && label < c.classes; };

  Total counted;
  for (const Real label : labels.to_vector()) {
    if (label != ignored && is_class(label)) counted += c.weight(static_cast<Index>(label));
  }
  const Real divisor = reduction == "mean" ? counted.value() : 1;
  const int inputs_of_divisor = reduction == "mean" && c.weights.defined() ? 1 : 0;

  Expected loss(wide, per_row ? labels.shape() : Shape());
  Expected dlogits(c.logits.dtype(), call.is_backward() ? c.logits.shape() : Shape());
  for (Index row = 0; row < labels.size(); ++row) {
    if (labels[row] == ignored) continue;
    const Index place = per_row ? row : 0;
    const Index gradients = call.is_backward() ? c.classes : 0;
    if (!is_class(labels[row]) || divisor == 0) {
      const Bounded lost = is_class(labels[row]) ? kUnspecified : Bounded{kNan};
      loss[place] += lost;
      for (Index j = 0; j < gradients; ++j) dlogits[row * c.classes + j] = lost;
      continue;
    }
    const LossRow one(c, row, static_cast<Index>(labels[row]));
    const Bounded own = one.loss();
    loss[place] += {own.value / divisor,
                    (own.sensitivity + inputs_of_divisor * std::abs(own.value)) / std::abs(divisor),
                    own.slack / std::abs(divisor)};
    for (Index j = 0; j < gradients; ++j) {
      dlogits[row * c.classes + j] = one.gradient(j, call.input(2)[place] / divisor);
    }
  }

  std::vector<Expected> out;
  if (call.is_backward()) out.push_back(std::move(dlogits));
  out.push_back(std::move(loss));
  if (call.is_backward()) return out;
  // The stats are held to account by the backward that reads them.
  Shape stats = labels.shape();
  stats.push_back(2);
  out.emplace_back(wide, stats);
  for (Index i = 0; i < product(stats); ++i) out[1][i] = kUnspecified;
  return out;
}

}  // namespace pullback::test
