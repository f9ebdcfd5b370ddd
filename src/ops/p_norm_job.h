#pragma once

#include <optional>

#include "ops/pair_loops.h"
#include "ops/reduction.h"

namespace pullback {

/// Which of math::PNorms computes the p-norm. Refuses NaN.
int p_norm_for(const Call& call, double p);

/// The dtype of a norm's result.
DType p_norm_dtype(const Call& call, DType input, std::optional<DType> asked);

/// The launches for a norm of x - y and for its gradients. For p_norm, y is undefined. Every other
/// tensor has the shape of the result or of an input, give or take axes of extent 1.
class PNormJob {
 public:
  PNormJob(Call& call, const Tensor& x, const Tensor& y, const Shape& shape, double p,
           const Axes& axes, bool keepdim, bool squared = false);

  /// x's, unless y's is wider.
  DType dtype() const { return dtype_; }

  const Shape& result_shape() const { return reduced_.result; }
  std::int64_t size() const { return size_; }

  /// Declares the backward's `grad` and optional `result` to the call.
  void read_grad_and_result(const Tensor& grad, const Tensor& result) const;

  /// For cdist: the norms come from these pairs, in the backward too.
  void measure_as(const Pairs& pairs) { measured_as_ = pairs; }

  void forward(const Tensor& out) const;
  void backward(const Tensor& grad, const Tensor& result, const Tensor& dx, const Tensor& dy) const;

 private:
  /// As in math::Rescaled.
  struct Rescaled {
    Tensor unit;
    Tensor total;
  };

  Work reduction(int formula) const;
  Tensor wide_scratch() const;
  const std::int32_t* sweep_watching_for_nan(Work work, Tensors inputs, const Tensor& out) const;
  Rescaled rescale(const Tensor& where_nan, const std::int32_t* run_if = nullptr) const;
  void rescale_where_nan(const Tensor& norm, const std::int32_t* any_nan) const;
  void steep_backward(const Tensor& g, const Tensor& dx, const Tensor& dy) const;
  bool worth_guessing_no_ties(const Tensor& dx, const Tensor& dy) const;
  void extreme_backward(const Tensor& g, const Tensor& norm, const Tensor& dx,
                        const Tensor& dy) const;
  void launch_grads(const Tensor& g, const Tensor& norm, Tensor dx, Tensor dy,
                    const std::int32_t* run_if = nullptr) const;

  Call& call_;
  Shape shape_;
  std::int64_t size_;
  Tensor x_;
  Tensor y_;
  DType dtype_;
  int norm_;
  Reduced reduced_;
  math::Parameters parameters_;
  std::optional<PairLoops> pair_loops_;
  std::optional<Pairs> measured_as_;
};

}  // namespace pullback
