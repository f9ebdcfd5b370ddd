#pragma once

#include <cstdint>
#include <optional>

#include "pullback/context.h"
#include "pullback/tensor.h"

namespace pullback {

enum class LossReduction : std::uint8_t {
  None,
  Sum,
  Mean,  ///< Divides by the class weights of the rows that count. If none does, it is 0.
};

struct CrossEntropyOptions {
  LossReduction reduction = LossReduction::Mean;
  std::int64_t ignore_index = -100;  ///< Such a row's loss and gradient are 0, whatever it holds.
  double label_smoothing = 0;
  double z_loss = 0;  ///< Times the square of the row's logsumexp.
  double scale = 1;   ///< z = scale * logits, and then z = softcap * tanh(z / softcap).
  std::optional<double> softcap{};
  Tensor class_weight{};  ///< (V), in the logits' dtype or its wide type.
};

struct CrossEntropyOutputs {
  Tensor* loss = nullptr;
  Tensor* stats = nullptr;  ///< (..., 2), for the backward of this very call.
};

/// The loss of logits (..., V) with int32 or int64 labels (...). Both outputs have the wide type.
/// A label out of range is refused on the CPU. On a GPU its row's loss and gradient are NaN.
void cross_entropy(const Context& ctx, const Tensor& logits, const Tensor& labels,
                   const CrossEntropyOptions& options, const CrossEntropyOutputs& out);
Tensor cross_entropy(const Context& ctx, const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options = {});

struct CrossEntropySaved {
  Tensor logits{};
  Tensor labels{};
  Tensor stats{};  ///< Optional. It saves an exponential for each logit.
};
struct CrossEntropyGradients {
  Tensor* dlogits = nullptr;  ///< May be the logits.
  Tensor* loss = nullptr;     ///< With it, no forward is needed. It never accumulates.
  Accumulate accumulate{};
};

/// `grad` has the loss's shape, and the logits' dtype or its wide type.
void cross_entropy_grad(const Context& ctx, const CrossEntropySaved& saved, const Tensor& grad,
                        const CrossEntropyOptions& options, const CrossEntropyGradients& out);

}  // namespace pullback
