// tools/c_api.py writes these functions from the ops' schemas.

#include "c_api/invocation.h"
#include "c_api/status.h"

using pullback::c_api::guarded;
using pullback::c_api::Invocation;

// clang-format off

PullbackStatus pullback_add(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y, const DLTensor* out) {
  return guarded([&] {
    Invocation call("add", {x, y}, {out});
    call.run(context);
  });
}

PullbackAddRmsNormOptions pullback_add_rms_norm_options() {
  return {sizeof(PullbackAddRmsNormOptions), 1e-06, 0};
}

PullbackStatus pullback_add_rms_norm(
    const PullbackContext* context, const DLTensor* x, const DLTensor* residual,
    const DLTensor* weight, const PullbackAddRmsNormOptions* options, const DLTensor* out,
    const DLTensor* total) {
  return guarded([&] {
    Invocation call("add_rms_norm", {x, residual, weight}, {out, total});
    if (call.has(options, "pullback_add_rms_norm_options")) {
      call.set("eps", options->eps);
      call.set("offset", options->offset);
    }
    call.run(context);
  });
}

PullbackStatus pullback_add_rms_norm_grad(
    const PullbackContext* context, const DLTensor* total, const DLTensor* weight,
    const DLTensor* grad, const DLTensor* grad_total, const PullbackAddRmsNormOptions* options,
    const DLTensor* dx, const DLTensor* dweight, uint32_t accumulate) {
  return guarded([&] {
    Invocation call("add_rms_norm_grad", {total, weight, grad, grad_total}, {dx, dweight});
    if (call.has(options, "pullback_add_rms_norm_options")) {
      call.set("eps", options->eps);
      call.set("offset", options->offset);
    }
    call.accumulate(accumulate, 2);
    call.run(context);
  });
}

PullbackCdistOptions pullback_cdist_options() {
  return {sizeof(PullbackCdistOptions), 2, false};
}

PullbackStatus pullback_cdist(
    const PullbackContext* context, const DLTensor* x1, const DLTensor* x2,
    const PullbackCdistOptions* options, const DLTensor* out) {
  return guarded([&] {
    Invocation call("cdist", {x1, x2}, {out});
    if (call.has(options, "pullback_cdist_options")) {
      call.set("p", options->p);
      call.set("squared", options->squared);
    }
    call.run(context);
  });
}

PullbackStatus pullback_cdist_grad(
    const PullbackContext* context, const DLTensor* x1, const DLTensor* x2, const DLTensor* grad,
    const DLTensor* result, const PullbackCdistOptions* options, const DLTensor* dx1,
    const DLTensor* dx2, uint32_t accumulate) {
  return guarded([&] {
    Invocation call("cdist_grad", {x1, x2, grad, result}, {dx1, dx2});
    if (call.has(options, "pullback_cdist_options")) {
      call.set("p", options->p);
      call.set("squared", options->squared);
    }
    call.accumulate(accumulate, 2);
    call.run(context);
  });
}

PullbackStatus pullback_copy(
    const PullbackContext* context, const DLTensor* x, const DLTensor* out) {
  return guarded([&] {
    Invocation call("copy", {x}, {out});
    call.run(context);
  });
}

PullbackCrossEntropyOptions pullback_cross_entropy_options() {
  return {sizeof(PullbackCrossEntropyOptions), "mean", -100, 0, 0, 1, nullptr};
}

PullbackStatus pullback_cross_entropy(
    const PullbackContext* context, const DLTensor* logits, const DLTensor* labels,
    const DLTensor* class_weight, const PullbackCrossEntropyOptions* options, const DLTensor* out,
    const DLTensor* stats) {
  return guarded([&] {
    Invocation call("cross_entropy", {logits, labels, class_weight}, {out, stats});
    if (call.has(options, "pullback_cross_entropy_options")) {
      call.set("reduction", options->reduction);
      call.set("ignore_index", options->ignore_index);
      call.set("label_smoothing", options->label_smoothing);
      call.set("z_loss", options->z_loss);
      call.set("scale", options->scale);
      call.set("softcap", options->softcap);
    }
    call.run(context);
  });
}

PullbackStatus pullback_cross_entropy_grad(
    const PullbackContext* context, const DLTensor* logits, const DLTensor* labels,
    const DLTensor* grad, const DLTensor* class_weight, const DLTensor* stats,
    const PullbackCrossEntropyOptions* options, const DLTensor* dlogits, const DLTensor* loss,
    uint32_t accumulate) {
  return guarded([&] {
    Invocation call(
        "cross_entropy_grad", {logits, labels, grad, class_weight, stats}, {dlogits, loss});
    if (call.has(options, "pullback_cross_entropy_options")) {
      call.set("reduction", options->reduction);
      call.set("ignore_index", options->ignore_index);
      call.set("label_smoothing", options->label_smoothing);
      call.set("z_loss", options->z_loss);
      call.set("scale", options->scale);
      call.set("softcap", options->softcap);
    }
    call.accumulate(accumulate, 1);
    call.run(context);
  });
}

PullbackDistOptions pullback_dist_options() {
  return {sizeof(PullbackDistOptions), 2, nullptr, false};
}

PullbackStatus pullback_dist(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y,
    const PullbackDistOptions* options, const DLTensor* out) {
  return guarded([&] {
    Invocation call("dist", {x, y}, {out});
    if (call.has(options, "pullback_dist_options")) {
      call.set("p", options->p);
      call.set("axis", options->axis);
      call.set("keepdim", options->keepdim);
    }
    call.run(context);
  });
}

PullbackStatus pullback_dist_grad(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y, const DLTensor* grad,
    const DLTensor* result, const PullbackDistOptions* options, const DLTensor* dx,
    const DLTensor* dy, uint32_t accumulate) {
  return guarded([&] {
    Invocation call("dist_grad", {x, y, grad, result}, {dx, dy});
    if (call.has(options, "pullback_dist_options")) {
      call.set("p", options->p);
      call.set("axis", options->axis);
      call.set("keepdim", options->keepdim);
    }
    call.accumulate(accumulate, 2);
    call.run(context);
  });
}

PullbackStatus pullback_expand(
    const PullbackContext* context, const DLTensor* x, const DLTensor* out) {
  return guarded([&] {
    Invocation call("expand", {x}, {out});
    call.run(context);
  });
}

PullbackStatus pullback_expand_grad(
    const PullbackContext* context, const DLTensor* x, const DLTensor* grad, const DLTensor* dx,
    uint32_t accumulate) {
  return guarded([&] {
    Invocation call("expand_grad", {x, grad}, {dx});
    call.accumulate(accumulate, 1);
    call.run(context);
  });
}

PullbackStatus pullback_expand_as(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y, const DLTensor* out) {
  return guarded([&] {
    Invocation call("expand_as", {x, y}, {out});
    call.run(context);
  });
}

PullbackStatus pullback_expand_as_grad(
    const PullbackContext* context, const DLTensor* x, const DLTensor* grad, const DLTensor* dx,
    uint32_t accumulate) {
  return guarded([&] {
    Invocation call("expand_as_grad", {x, grad}, {dx});
    call.accumulate(accumulate, 1);
    call.run(context);
  });
}

PullbackStatus pullback_full(
    const PullbackContext* context, PullbackScalar value, const DLTensor* out) {
  return guarded([&] {
    Invocation call("full", {}, {out});
    call.set("value", value);
    call.run(context);
  });
}

PullbackFusedElemwiseActivationOptions pullback_fused_elemwise_activation_options() {
  return {sizeof(PullbackFusedElemwiseActivationOptions), nullptr, nullptr};
}

PullbackStatus pullback_fused_elemwise_activation(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y, const char* functors,
    const PullbackFusedElemwiseActivationOptions* options, const DLTensor* out,
    const DLTensor* intermediate) {
  return guarded([&] {
    Invocation call("fused_elemwise_activation", {x, y}, {out, intermediate});
    call.set("functors", functors);
    if (call.has(options, "pullback_fused_elemwise_activation_options")) {
      call.set("axis", options->axis);
      call.set("scale", options->scale);
    }
    call.run(context);
  });
}

PullbackStatus pullback_fused_elemwise_activation_grad(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y, const DLTensor* grad,
    const DLTensor* result, const DLTensor* intermediate, const char* functors,
    const PullbackFusedElemwiseActivationOptions* options, const DLTensor* dx, const DLTensor* dy,
    const DLTensor* dintermediate, uint32_t accumulate) {
  return guarded([&] {
    Invocation call(
        "fused_elemwise_activation_grad", {x, y, grad, result, intermediate},
        {dx, dy, dintermediate});
    call.set("functors", functors);
    if (call.has(options, "pullback_fused_elemwise_activation_options")) {
      call.set("axis", options->axis);
      call.set("scale", options->scale);
    }
    call.accumulate(accumulate, 3);
    call.run(context);
  });
}

PullbackGatedOptions pullback_gated_options() {
  return {sizeof(PullbackGatedOptions), "silu", false, nullptr, 1, 0};
}

PullbackStatus pullback_gated(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y,
    const PullbackGatedOptions* options, const DLTensor* out) {
  return guarded([&] {
    Invocation call("gated", {x, y}, {out});
    if (call.has(options, "pullback_gated_options")) {
      call.set("activation", options->activation);
      call.set("interleaved", options->interleaved);
      call.set("limit", options->limit);
      call.set("alpha", options->alpha);
      call.set("offset", options->offset);
    }
    call.run(context);
  });
}

PullbackStatus pullback_gated_grad(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y, const DLTensor* grad,
    const PullbackGatedOptions* options, const DLTensor* dx, const DLTensor* dy,
    uint32_t accumulate) {
  return guarded([&] {
    Invocation call("gated_grad", {x, y, grad}, {dx, dy});
    if (call.has(options, "pullback_gated_options")) {
      call.set("activation", options->activation);
      call.set("interleaved", options->interleaved);
      call.set("limit", options->limit);
      call.set("alpha", options->alpha);
      call.set("offset", options->offset);
    }
    call.accumulate(accumulate, 2);
    call.run(context);
  });
}

PullbackLayerNormOptions pullback_layer_norm_options() {
  return {sizeof(PullbackLayerNormOptions), 1e-05};
}

PullbackStatus pullback_layer_norm(
    const PullbackContext* context, const DLTensor* x, const DLTensor* weight,
    const DLTensor* bias, const PullbackLayerNormOptions* options, const DLTensor* out) {
  return guarded([&] {
    Invocation call("layer_norm", {x, weight, bias}, {out});
    if (call.has(options, "pullback_layer_norm_options")) {
      call.set("eps", options->eps);
    }
    call.run(context);
  });
}

PullbackStatus pullback_layer_norm_grad(
    const PullbackContext* context, const DLTensor* x, const DLTensor* weight,
    const DLTensor* grad, const PullbackLayerNormOptions* options, const DLTensor* dx,
    const DLTensor* dweight, const DLTensor* dbias, uint32_t accumulate) {
  return guarded([&] {
    Invocation call("layer_norm_grad", {x, weight, grad}, {dx, dweight, dbias});
    if (call.has(options, "pullback_layer_norm_options")) {
      call.set("eps", options->eps);
    }
    call.accumulate(accumulate, 3);
    call.run(context);
  });
}

PullbackNearestOptions pullback_nearest_options() {
  return {sizeof(PullbackNearestOptions), 2, 1, false, false};
}

PullbackStatus pullback_nearest(
    const PullbackContext* context, const DLTensor* x1, const DLTensor* x2,
    const DLTensor* lengths1, const DLTensor* lengths2, const PullbackNearestOptions* options,
    const DLTensor* distances, const DLTensor* indices) {
  return guarded([&] {
    Invocation call("nearest", {x1, x2, lengths1, lengths2}, {distances, indices});
    if (call.has(options, "pullback_nearest_options")) {
      call.set("p", options->p);
      call.set("k", options->k);
      call.set("squared", options->squared);
      call.set("exclude_self", options->exclude_self);
    }
    call.run(context);
  });
}

PullbackStatus pullback_nearest_grad(
    const PullbackContext* context, const DLTensor* x1, const DLTensor* x2,
    const DLTensor* indices, const DLTensor* grad, const PullbackNearestOptions* options,
    const DLTensor* dx1, const DLTensor* dx2, uint32_t accumulate) {
  return guarded([&] {
    Invocation call("nearest_grad", {x1, x2, indices, grad}, {dx1, dx2});
    if (call.has(options, "pullback_nearest_options")) {
      call.set("p", options->p);
      call.set("squared", options->squared);
    }
    call.accumulate(accumulate, 2);
    call.run(context);
  });
}

PullbackPNormOptions pullback_p_norm_options() {
  return {sizeof(PullbackPNormOptions), 2, nullptr, false};
}

PullbackStatus pullback_p_norm(
    const PullbackContext* context, const DLTensor* x, const PullbackPNormOptions* options,
    const DLTensor* out) {
  return guarded([&] {
    Invocation call("p_norm", {x}, {out});
    if (call.has(options, "pullback_p_norm_options")) {
      call.set("p", options->p);
      call.set("axis", options->axis);
      call.set("keepdim", options->keepdim);
    }
    call.run(context);
  });
}

PullbackStatus pullback_p_norm_grad(
    const PullbackContext* context, const DLTensor* x, const DLTensor* grad,
    const DLTensor* result, const PullbackPNormOptions* options, const DLTensor* dx,
    uint32_t accumulate) {
  return guarded([&] {
    Invocation call("p_norm_grad", {x, grad, result}, {dx});
    if (call.has(options, "pullback_p_norm_options")) {
      call.set("p", options->p);
      call.set("axis", options->axis);
      call.set("keepdim", options->keepdim);
    }
    call.accumulate(accumulate, 1);
    call.run(context);
  });
}

PullbackRmsNormOptions pullback_rms_norm_options() {
  return {sizeof(PullbackRmsNormOptions), 1e-06, 0};
}

PullbackStatus pullback_rms_norm(
    const PullbackContext* context, const DLTensor* x, const DLTensor* weight,
    const PullbackRmsNormOptions* options, const DLTensor* out) {
  return guarded([&] {
    Invocation call("rms_norm", {x, weight}, {out});
    if (call.has(options, "pullback_rms_norm_options")) {
      call.set("eps", options->eps);
      call.set("offset", options->offset);
    }
    call.run(context);
  });
}

PullbackStatus pullback_rms_norm_grad(
    const PullbackContext* context, const DLTensor* x, const DLTensor* weight,
    const DLTensor* grad, const PullbackRmsNormOptions* options, const DLTensor* dx,
    const DLTensor* dweight, uint32_t accumulate) {
  return guarded([&] {
    Invocation call("rms_norm_grad", {x, weight, grad}, {dx, dweight});
    if (call.has(options, "pullback_rms_norm_options")) {
      call.set("eps", options->eps);
      call.set("offset", options->offset);
    }
    call.accumulate(accumulate, 2);
    call.run(context);
  });
}

PullbackRopeOptions pullback_rope_options() {
  return {sizeof(PullbackRopeOptions), false};
}

PullbackStatus pullback_rope(
    const PullbackContext* context, const DLTensor* x, const DLTensor* cos, const DLTensor* sin,
    const PullbackRopeOptions* options, const DLTensor* out) {
  return guarded([&] {
    Invocation call("rope", {x, cos, sin}, {out});
    if (call.has(options, "pullback_rope_options")) {
      call.set("interleaved", options->interleaved);
    }
    call.run(context);
  });
}

PullbackStatus pullback_rope_grad(
    const PullbackContext* context, const DLTensor* grad, const DLTensor* cos,
    const DLTensor* sin, const PullbackRopeOptions* options, const DLTensor* dx,
    uint32_t accumulate) {
  return guarded([&] {
    Invocation call("rope_grad", {grad, cos, sin}, {dx});
    if (call.has(options, "pullback_rope_options")) {
      call.set("interleaved", options->interleaved);
    }
    call.accumulate(accumulate, 1);
    call.run(context);
  });
}

PullbackScaleOptions pullback_scale_options() {
  return {sizeof(PullbackScaleOptions), {1, 0, 0}, {0, 0, 0}, true};
}

PullbackStatus pullback_scale(
    const PullbackContext* context, const DLTensor* x, const PullbackScaleOptions* options,
    const DLTensor* out) {
  return guarded([&] {
    Invocation call("scale", {x}, {out});
    if (call.has(options, "pullback_scale_options")) {
      call.set("scale", options->scale);
      call.set("bias", options->bias);
      call.set("bias_after_scale", options->bias_after_scale);
    }
    call.run(context);
  });
}

PullbackStatus pullback_subtract(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y, const DLTensor* out) {
  return guarded([&] {
    Invocation call("subtract", {x, y}, {out});
    call.run(context);
  });
}

PullbackSumOptions pullback_sum_options() {
  return {sizeof(PullbackSumOptions), nullptr, false};
}

PullbackStatus pullback_sum(
    const PullbackContext* context, const DLTensor* x, const PullbackSumOptions* options,
    const DLTensor* out) {
  return guarded([&] {
    Invocation call("sum", {x}, {out});
    if (call.has(options, "pullback_sum_options")) {
      call.set("axis", options->axis);
      call.set("keepdim", options->keepdim);
    }
    call.run(context);
  });
}

PullbackStatus pullback_swiglu(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y, const DLTensor* out) {
  return guarded([&] {
    Invocation call("swiglu", {x, y}, {out});
    call.run(context);
  });
}

PullbackStatus pullback_swiglu_grad(
    const PullbackContext* context, const DLTensor* x, const DLTensor* y, const DLTensor* grad,
    const DLTensor* dx, const DLTensor* dy, uint32_t accumulate) {
  return guarded([&] {
    Invocation call("swiglu_grad", {x, y, grad}, {dx, dy});
    call.accumulate(accumulate, 2);
    call.run(context);
  });
}

PullbackTrilOptions pullback_tril_options() {
  return {sizeof(PullbackTrilOptions), 0};
}

PullbackStatus pullback_tril(
    const PullbackContext* context, const DLTensor* x, const PullbackTrilOptions* options,
    const DLTensor* out) {
  return guarded([&] {
    Invocation call("tril", {x}, {out});
    if (call.has(options, "pullback_tril_options")) {
      call.set("diagonal", options->diagonal);
    }
    call.run(context);
  });
}

PullbackStatus pullback_tril_grad(
    const PullbackContext* context, const DLTensor* grad, const PullbackTrilOptions* options,
    const DLTensor* dx, uint32_t accumulate) {
  return guarded([&] {
    Invocation call("tril_grad", {grad}, {dx});
    if (call.has(options, "pullback_tril_options")) {
      call.set("diagonal", options->diagonal);
    }
    call.accumulate(accumulate, 1);
    call.run(context);
  });
}

PullbackTrilTriuOptions pullback_tril_triu_options() {
  return {sizeof(PullbackTrilTriuOptions), 0, true};
}

PullbackStatus pullback_tril_triu(
    const PullbackContext* context, const DLTensor* x, const PullbackTrilTriuOptions* options,
    const DLTensor* out) {
  return guarded([&] {
    Invocation call("tril_triu", {x}, {out});
    if (call.has(options, "pullback_tril_triu_options")) {
      call.set("diagonal", options->diagonal);
      call.set("lower", options->lower);
    }
    call.run(context);
  });
}

PullbackStatus pullback_tril_triu_grad(
    const PullbackContext* context, const DLTensor* grad, const PullbackTrilTriuOptions* options,
    const DLTensor* dx, uint32_t accumulate) {
  return guarded([&] {
    Invocation call("tril_triu_grad", {grad}, {dx});
    if (call.has(options, "pullback_tril_triu_options")) {
      call.set("diagonal", options->diagonal);
      call.set("lower", options->lower);
    }
    call.accumulate(accumulate, 1);
    call.run(context);
  });
}

PullbackTriuOptions pullback_triu_options() {
  return {sizeof(PullbackTriuOptions), 0};
}

PullbackStatus pullback_triu(
    const PullbackContext* context, const DLTensor* x, const PullbackTriuOptions* options,
    const DLTensor* out) {
  return guarded([&] {
    Invocation call("triu", {x}, {out});
    if (call.has(options, "pullback_triu_options")) {
      call.set("diagonal", options->diagonal);
    }
    call.run(context);
  });
}

PullbackStatus pullback_triu_grad(
    const PullbackContext* context, const DLTensor* grad, const PullbackTriuOptions* options,
    const DLTensor* dx, uint32_t accumulate) {
  return guarded([&] {
    Invocation call("triu_grad", {grad}, {dx});
    if (call.has(options, "pullback_triu_options")) {
      call.set("diagonal", options->diagonal);
    }
    call.accumulate(accumulate, 1);
    call.run(context);
  });
}

// clang-format on
