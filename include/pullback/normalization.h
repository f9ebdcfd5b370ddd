#pragma once

#include "pullback/context.h"
#include "pullback/tensor.h"

// Norms over the last axis. A weight or bias has that axis's length, and x's dtype or its wide
// type. It may be undefined, and then a weight's gradient is left alone. Their gradients may be
// supplied in either dtype.
namespace pullback {

struct RmsNormOptions {
  double eps = 1e-6;
  double offset = 0;  ///< Added to the weight, if there is one.
};

/// x / sqrt(mean(x^2) + eps) * (weight + offset).
void rms_norm(const Context& ctx, const Tensor& x, const Tensor& weight,
              const RmsNormOptions& options, Tensor* out);
Tensor rms_norm(const Context& ctx, const Tensor& x, const Tensor& weight = {},
                const RmsNormOptions& options = {});

struct RmsNormSaved {
  Tensor x{};
  Tensor weight{};
};
struct RmsNormGradients {
  Tensor* dx = nullptr;
  Tensor* dweight = nullptr;
  Accumulate accumulate{};
};

void rms_norm_grad(const Context& ctx, const RmsNormSaved& saved, const Tensor& grad,
                   const RmsNormOptions& options, const RmsNormGradients& out);

struct NormalizedSum {
  Tensor result{};
  Tensor total{};
};
struct AddRmsNormOutputs {
  Tensor* result = nullptr;
  Tensor* total = nullptr;
};

/// total = x + residual, rounded to the dtype, and result = rms_norm(total).
void add_rms_norm(const Context& ctx, const Tensor& x, const Tensor& residual, const Tensor& weight,
                  const RmsNormOptions& options, const AddRmsNormOutputs& out);
NormalizedSum add_rms_norm(const Context& ctx, const Tensor& x, const Tensor& residual,
                           const Tensor& weight = {}, const RmsNormOptions& options = {});

struct AddRmsNormSaved {
  Tensor total{};
  Tensor weight{};
};

/// dx is the gradient of both x and residual. `grad_total` may be undefined.
void add_rms_norm_grad(const Context& ctx, const AddRmsNormSaved& saved, const Tensor& grad,
                       const Tensor& grad_total, const RmsNormOptions& options,
                       const RmsNormGradients& out);

struct LayerNormOptions {
  double eps = 1e-5;
};

/// (x - mean(x)) / sqrt(variance(x) + eps) * weight + bias.
void layer_norm(const Context& ctx, const Tensor& x, const Tensor& weight, const Tensor& bias,
                const LayerNormOptions& options, Tensor* out);
Tensor layer_norm(const Context& ctx, const Tensor& x, const Tensor& weight = {},
                  const Tensor& bias = {}, const LayerNormOptions& options = {});

struct LayerNormSaved {
  Tensor x{};
  Tensor weight{};
};
struct LayerNormGradients {
  Tensor* dx = nullptr;
  Tensor* dweight = nullptr;
  Tensor* dbias = nullptr;  ///< If allocated, it has the weight's dtype, or without one x's.
  Accumulate accumulate{};
};

void layer_norm_grad(const Context& ctx, const LayerNormSaved& saved, const Tensor& grad,
                     const LayerNormOptions& options, const LayerNormGradients& out);

}  // namespace pullback
