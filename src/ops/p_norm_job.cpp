#include "ops/p_norm_job.h"

#include <cmath>

#include "math/formulas.h"
#include "ops/scalars.h"
#include "ops/unit_axes.h"
#include "plan/axes.h"
#include "plan/overlap.h"
#include "plan/shared_cloud.h"

namespace pullback {
namespace {

template <class Norm>
constexpr int kPNorm = math::PNorms::index_of<Norm>();

struct PNormFacts {
  bool sums_powers;
  bool grad_uses_norm;
};

template <class... Norm>
constexpr auto p_norm_facts(math::List<Norm...> /*norms*/) {
  return std::array{PNormFacts{Norm::kSumsPowers, Norm::kGradUsesNorm}...};
}
constexpr auto kFacts = p_norm_facts(math::PNorms());

Tensor at_rank(const Tensor& tensor, int rank) {
  return with_unit_axes(tensor, padded(tensor.shape(), rank));
}

}  // namespace

int p_norm_for(const Call& call, double p) {
  if (std::isnan(p)) call.refuse("p must be a number, got nan");
  if (p == 0) return kPNorm<math::Count>;
  if (p == 1) return kPNorm<math::Manhattan>;
  if (p == 2) return kPNorm<math::Euclidean>;
  if (std::abs(p) >= math::kHugeExponent) return kPNorm<math::Extreme>;
  if (p < 0 || p > math::IntegerPower::kLargest) return kPNorm<math::AnyPower>;
  if (p == std::trunc(p)) return kPNorm<math::IntegerPower>;
  return p - std::trunc(p) == 0.5 ? kPNorm<math::HalfPower> : kPNorm<math::AnyPower>;
}

DType p_norm_dtype(const Call& call, DType input, std::optional<DType> asked) {
  const DType dtype = asked.value_or(input);
  if (dtype != input && dtype != wide_type(input)) {
    call.refuse_type("dtype must be that of the input, ", input,
                     input == wide_type(input) ? "" : ", or float32", ", got ", dtype);
  }
  return dtype;
}

PNormJob::PNormJob(Call& call, const Tensor& x, const Tensor& y, const Shape& shape, double p,
                   const Axes& axes, bool keepdim, bool squared)
    : call_(call),
      shape_(shape),
      size_(element_count(shape)),
      x_(at_rank(x, shape.size())),
      y_(at_rank(y, shape.size())),
      dtype_(y.defined() && size_of(y.dtype()) > size_of(x.dtype()) ? y.dtype() : x.dtype()),
      norm_(p_norm_for(call, p)),
      reduced_(call, shape, axes, keepdim),
      parameters_{.p = p, .terms = reduced_.terms, .squared = squared} {
  if (y.defined() && size_ > 0 && norm_ != kPNorm<math::Count>) {
    pair_loops_ = PairLoops::find(x_, y_, shape_, reduced_.kept, {norm_, dtype_, parameters_});
  }
}

void PNormJob::read_grad_and_result(const Tensor& grad, const Tensor& result) const {
  call_.read_wide_or_same("grad", grad);
  call_.expect_shape("grad", grad, reduced_.result);
  if (result.has_values()) call_.read_wide_or_same("result", result);
  if (result.defined()) call_.expect_shape("result", result, reduced_.result);
}

Work PNormJob::reduction(int formula) const {
  return {formula, dtype_, shape_, parameters_, /*always_reduces=*/true};
}

Tensor PNormJob::wide_scratch() const { return call_.scratch(reduced_.kept, wide_type(dtype_)); }

void PNormJob::forward(const Tensor& out) const {
  if (!out.defined()) return;
  if (measured_as_) {
    const Tensor matrix = with_unit_axes(out, reduced_.result);
    return call_.add_launch(
        with_clouds_joined(Distances{*measured_as_, operand_of(matrix, matrix.rank())}));
  }
  const Tensor norm = with_unit_axes(out, reduced_.kept);
  if (pair_loops_) return pair_loops_->distances(call_, norm);

  const Work plain = reduction(math::formula_for_p_norm<math::PlainPNorm>(norm_));
  if (!kFacts.at(norm_).sums_powers || size_ == 0) return call_.sweep(plain, {x_, y_}, {norm});
  if (call_.sweep_if_it_rescales(plain, {x_, y_}, norm)) return;
  rescale_where_nan(norm, sweep_watching_for_nan(plain, {x_, y_}, norm));
}

const std::int32_t* PNormJob::sweep_watching_for_nan(Work work, Tensors inputs,
                                                     const Tensor& out) const {
  const Tensor any_nan = call_.scratch({}, DType::Int32);
  call_.fill(any_nan);
  work.set_on_nan = any_nan.data<std::int32_t>();
  call_.sweep(work, inputs, {out});
  return work.set_on_nan;
}

PNormJob::Rescaled PNormJob::rescale(const Tensor& where_nan, const std::int32_t* run_if) const {
  Rescaled rescaled{wide_scratch(), wide_scratch()};
  Work work = reduction(math::kFormula<math::RescaledUnit>);
  work.run_if = run_if;
  call_.sweep(work, {x_, y_, where_nan}, {rescaled.unit});
  work.formula = math::kFormula<math::RescaledTotal>;
  call_.sweep(work, {x_, y_, rescaled.unit, where_nan}, {rescaled.total});
  return rescaled;
}

void PNormJob::rescale_where_nan(const Tensor& norm, const std::int32_t* any_nan) const {
  const auto [unit, total] = rescale(norm, any_nan);
  Work work{math::kFormula<math::RescaledPNorm>, unit.dtype(), reduced_.kept, parameters_};
  work.run_if = any_nan;
  call_.sweep(work, {total, unit, norm}, {norm});
}

void PNormJob::steep_backward(const Tensor& g, const Tensor& dx, const Tensor& dy) const {
  const Tensor nan = call_.scratch({}, wide_type(dtype_));
  call_.fill(nan, element_of(call_, "NaN", std::nan(""), nan.dtype()));
  const auto [unit, total] = rescale(nan);
  call_.sweep({math::kFormula<math::RescaledGain>, unit.dtype(), reduced_.kept, parameters_},
              {total, g}, {total});
  launch_grads(total, unit, dx, dy);
}

/// A wrong guess costs a second sweep, so the norms must be too few for chance to tie one. That
/// sweep needs the inputs again, and the first has no reduced output to spare for a gradient. What
/// was added to an output cannot be taken back.
bool PNormJob::worth_guessing_no_ties(const Tensor& dx, const Tensor& dy) const {
  // On a GPU, the launches that stand by for a wrong guess cost more than a small sweep does.
  constexpr std::int64_t kFewestOnAGpu = 1 << 20;
  if (call_.context().device().backend == Backend::Cuda && size_ < kFewestOnAGpu) return false;
  // Chance ties are common among 16-bit values, and rare among wider ones.
  const std::int64_t few = size_of(dtype_) == 2 ? 4 : 1 << 16;
  const auto is_plain = [&](const Tensor& out) {
    return !out.defined() || (out.size() == size_ && !call_.accumulates(out) &&
                              !may_overlap(out, x_) && !(y_.defined() && may_overlap(out, y_)));
  };
  return !pair_loops_ && reduced_.terms > 1 && element_count(reduced_.kept) <= few &&
         is_plain(dx) && is_plain(dy);
}

void PNormJob::extreme_backward(const Tensor& g, const Tensor& norm, const Tensor& dx,
                                const Tensor& dy) const {
  const Tensor ties = wide_scratch();
  const std::int32_t* any_tied = nullptr;
  if (worth_guessing_no_ties(dx, dy)) {
    call_.sweep({math::kFormula<math::UntiedGrad>, dtype_, shape_}, {x_, y_, norm, g},
                {dx, dy, ties});
    any_tied = sweep_watching_for_nan(
        {math::kFormula<math::AnyTied>, ties.dtype(), reduced_.kept, {}, /*always_reduces=*/true},
        {ties, norm}, call_.scratch({}, ties.dtype()));
  } else if (pair_loops_) {
    pair_loops_->distances(call_, ties, norm);
  } else {
    call_.sweep(reduction(math::kFormula<math::Ties>), {x_, y_, norm}, {ties});
  }
  Work split{math::kFormula<math::SplitAmongTies>, ties.dtype(), reduced_.kept};
  split.run_if = any_tied;
  call_.sweep(split, {g, ties}, {ties});
  launch_grads(ties, norm, dx, dy, any_tied);
}

void PNormJob::launch_grads(const Tensor& g, const Tensor& norm, Tensor dx, Tensor dy,
                            const std::int32_t* run_if) const {
  if (pair_loops_) {
    if (pair_loops_->both_gradients(call_, norm, g, dx, dy)) return;
    if (pair_loops_->gradient(call_, norm, g, dx)) dx = {};
    if (pair_loops_->swapped().gradient(call_, norm, g, dy)) dy = {};
  }
  Work work{math::formula_for_p_norm<math::PNormGrad>(norm_), dtype_, shape_, parameters_};
  work.run_if = run_if;
  call_.sweep(work, {x_, y_, norm, g}, {dx, dy});
}

void PNormJob::backward(const Tensor& grad, const Tensor& result, const Tensor& dx,
                        const Tensor& dy) const {
  if (size_ == 0 || norm_ == kPNorm<math::Count> || (!dx.defined() && !dy.defined())) {
    call_.fill(dx);
    call_.fill(dy);
    return;
  }

  const Tensor g = with_unit_axes(grad, reduced_.kept);
  const int rank = shape_.size();
  if (norm_ == kPNorm<math::AnyPower> && std::abs(parameters_.p) >= math::kSteepExponent) {
    return steep_backward(g, at_rank(dx, rank), at_rank(dy, rank));
  }

  Tensor norm;
  if (parameters_.squared) {
    norm = call_.scratch(padded({}, rank), wide_type(dtype_));
    call_.fill(norm, element_of(call_, "norm", math::Euclidean::kNormForSquare, norm.dtype()));
  } else if (kFacts.at(norm_).grad_uses_norm) {
    // A result that was rounded to 16 bits is too coarse to judge ties by, or to divide by.
    const bool usable = result.has_values() && result.dtype() == wide_type(dtype_);
    norm = usable ? with_unit_axes(result, reduced_.kept) : wide_scratch();
    if (!usable) forward(norm);
  }
  if (norm_ == kPNorm<math::Extreme>) {
    extreme_backward(g, norm, at_rank(dx, rank), at_rank(dy, rank));
  } else {
    launch_grads(g, norm, at_rank(dx, rank), at_rank(dy, rank));
  }
}

}  // namespace pullback
