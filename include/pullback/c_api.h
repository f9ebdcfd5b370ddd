// pullback's C API, in C99. Link libpullback_c: `pkg-config --cflags --libs pullback`.
//
// Every tensor is a DLTensor over the caller's memory, outputs too, and none is kept after a call.
// Any thread may call at any time. docs/c.md has the rules, and docs/ops.md the formulas.
#ifndef PULLBACK_C_API_H
#define PULLBACK_C_API_H

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

/// A call that is refused, or runs out of memory, has written nothing.
typedef enum PullbackStatus {
  PULLBACK_OK = 0,
  PULLBACK_INVALID_ARGUMENT = 1,  ///< A null pointer, or a bad shape, option, overlap or device.
  PULLBACK_INVALID_TYPE = 2,      ///< An unsupported dtype, or dtypes that differ.
  PULLBACK_OUT_OF_MEMORY = 3,
  PULLBACK_DEVICE_ERROR = 4,    ///< No GPU kernels in this build, no GPU, or its runtime failed.
  PULLBACK_INTERNAL_ERROR = 5,  ///< A callback threw an exception, or pullback has a bug.
} PullbackStatus;

/// Why this thread's last failed call failed. The text lasts until its next failure.
const char* pullback_last_error(void);

/// The source of scratch memory, on the call's device. A call frees all of it before it returns.
typedef struct PullbackAllocator {
  void* user;
  /// Memory that work queued on `stream` from now on may use, or NULL if there is none.
  void* (*allocate)(void* user, size_t bytes, size_t alignment, void* stream);
  /// Work that is already queued on `stream` may still be using the memory.
  void (*deallocate)(void* user, void* data, size_t bytes, size_t alignment, void* stream);
} PullbackAllocator;

typedef void (*PullbackTask)(void* closure, int32_t index);

/// The source of CPU threads.
typedef struct PullbackParallelFor {
  void* user;
  int32_t threads;  ///< How many tasks can run at once.
  /// Calls `task(closure, i)` for i from 0 to count - 1, in any order and on any threads, and
  /// returns when none is running. No task waits for another.
  void (*run)(void* user, int32_t count, PullbackTask task, void* closure);
} PullbackParallelFor;

/// A member that is NULL takes the library's default, and so does a NULL context.
typedef struct PullbackContext {
  void* stream;  ///< A cudaStream_t or a hipStream_t, for tensors on a GPU.
  const PullbackAllocator* allocator;
  const PullbackParallelFor* parallel_for;
} PullbackContext;

/// Such as "0.1.0".
const char* pullback_version(void);

/// The size of the library's own thread pool.
PullbackStatus pullback_set_num_threads(int32_t count);
PullbackStatus pullback_get_num_threads(int32_t* count);

/// How many GPUs this build can use: 0 without GPU kernels or without a driver.
PullbackStatus pullback_gpu_count(int32_t* count);

/// Gives the blocks that the default CPU allocator keeps for reuse back to the system.
PullbackStatus pullback_release_cached_memory(void);

/// Negative axes count from the end. A count of 0 means no axes.
typedef struct PullbackAxes {
  const int64_t* values;
  int32_t count;
} PullbackAxes;

/// A real or complex number. For an integer past 2^53, assign `(PullbackScalar){.integer = n}`.
typedef struct PullbackScalar {
  double real;
  double imag;
  int64_t integer;
} PullbackScalar;

// tools/c_api.py writes the rest from the ops' schemas.
//
// `options` is NULL for the defaults, which stand beside its members. To change some, start from
// what the function after the struct returns. Of several outputs, one that is NULL is not computed.
//
// Tensors have the dtype of the first input, unless they say otherwise. Its "wide type" is float32
// for a 16-bit float, and else itself. A gradient that is added to may have the wide type too.
// clang-format off

/// The bits of a backward's `accumulate`: the gradients to add to their outputs.
enum {
  PULLBACK_ADD_DLOGITS = 1,
  PULLBACK_ADD_DX = 1,
  PULLBACK_ADD_DX1 = 1,
  PULLBACK_ADD_DWEIGHT = 2,
  PULLBACK_ADD_DX2 = 2,
  PULLBACK_ADD_DY = 2,
  PULLBACK_ADD_DBIAS = 4,
  PULLBACK_ADD_DINTERMEDIATE = 4,
};

PullbackStatus pullback_add(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,
    const DLTensor* out);  ///< Written.

typedef struct PullbackAddRmsNormOptions {
  size_t struct_size;
  double eps;     ///< 1e-06
  double offset;  ///< 0
} PullbackAddRmsNormOptions;
PullbackAddRmsNormOptions pullback_add_rms_norm_options(void);

PullbackStatus pullback_add_rms_norm(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* residual,
    const DLTensor* weight,  ///< May be NULL. May have the wide type.
    const PullbackAddRmsNormOptions* options,
    const DLTensor* out,     ///< Written.
    const DLTensor* total);  ///< Written.

PullbackStatus pullback_add_rms_norm_grad(
    const PullbackContext* context,
    const DLTensor* total,
    const DLTensor* weight,      ///< May be NULL. May have the wide type.
    const DLTensor* grad,
    const DLTensor* grad_total,  ///< May be NULL.
    const PullbackAddRmsNormOptions* options,
    const DLTensor* dx,          ///< Written.
    const DLTensor* dweight,     ///< Written. May have the wide type.
    uint32_t accumulate);

typedef struct PullbackCdistOptions {
  size_t struct_size;
  double p;      ///< 2
  bool squared;  ///< false
} PullbackCdistOptions;
PullbackCdistOptions pullback_cdist_options(void);

PullbackStatus pullback_cdist(
    const PullbackContext* context,
    const DLTensor* x1,
    const DLTensor* x2,
    const PullbackCdistOptions* options,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_cdist_grad(
    const PullbackContext* context,
    const DLTensor* x1,
    const DLTensor* x2,
    const DLTensor* grad,    ///< May have the wide type.
    const DLTensor* result,  ///< May be NULL. May have the wide type.
    const PullbackCdistOptions* options,
    const DLTensor* dx1,     ///< Written.
    const DLTensor* dx2,     ///< Written.
    uint32_t accumulate);

PullbackStatus pullback_copy(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* out);  ///< Written.

typedef struct PullbackCrossEntropyOptions {
  size_t struct_size;
  const char* reduction;   ///< "mean"
  int64_t ignore_index;    ///< -100
  double label_smoothing;  ///< 0
  double z_loss;           ///< 0
  double scale;            ///< 1
  const double* softcap;   ///< NULL
} PullbackCrossEntropyOptions;
PullbackCrossEntropyOptions pullback_cross_entropy_options(void);

PullbackStatus pullback_cross_entropy(
    const PullbackContext* context,
    const DLTensor* logits,
    const DLTensor* labels,        ///< int32 or int64.
    const DLTensor* class_weight,  ///< May be NULL. May have the wide type.
    const PullbackCrossEntropyOptions* options,
    const DLTensor* out,           ///< Written. The wide type.
    const DLTensor* stats);        ///< Written. The wide type.

PullbackStatus pullback_cross_entropy_grad(
    const PullbackContext* context,
    const DLTensor* logits,
    const DLTensor* labels,        ///< int32 or int64.
    const DLTensor* grad,          ///< May have the wide type.
    const DLTensor* class_weight,  ///< May be NULL. May have the wide type.
    const DLTensor* stats,         ///< May be NULL. The wide type.
    const PullbackCrossEntropyOptions* options,
    const DLTensor* dlogits,       ///< Written.
    const DLTensor* loss,          ///< Written. The wide type.
    uint32_t accumulate);

typedef struct PullbackDistOptions {
  size_t struct_size;
  double p;                  ///< 2
  const PullbackAxes* axis;  ///< NULL
  bool keepdim;              ///< false
} PullbackDistOptions;
PullbackDistOptions pullback_dist_options(void);

PullbackStatus pullback_dist(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,
    const PullbackDistOptions* options,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_dist_grad(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,
    const DLTensor* grad,    ///< May have the wide type.
    const DLTensor* result,  ///< May be NULL. May have the wide type.
    const PullbackDistOptions* options,
    const DLTensor* dx,      ///< Written.
    const DLTensor* dy,      ///< Written.
    uint32_t accumulate);

PullbackStatus pullback_expand(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_expand_grad(
    const PullbackContext* context,
    const DLTensor* x,   ///< Only its shape is used.
    const DLTensor* grad,
    const DLTensor* dx,  ///< Written.
    uint32_t accumulate);

PullbackStatus pullback_expand_as(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,     ///< Only its shape is used.
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_expand_as_grad(
    const PullbackContext* context,
    const DLTensor* x,   ///< Only its shape is used.
    const DLTensor* grad,
    const DLTensor* dx,  ///< Written.
    uint32_t accumulate);

PullbackStatus pullback_full(
    const PullbackContext* context,
    PullbackScalar value,
    const DLTensor* out);  ///< Written.

typedef struct PullbackFusedElemwiseActivationOptions {
  size_t struct_size;
  const int64_t* axis;  ///< NULL
  const double* scale;  ///< NULL
} PullbackFusedElemwiseActivationOptions;
PullbackFusedElemwiseActivationOptions pullback_fused_elemwise_activation_options(void);

PullbackStatus pullback_fused_elemwise_activation(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,
    const char* functors,
    const PullbackFusedElemwiseActivationOptions* options,
    const DLTensor* out,            ///< Written.
    const DLTensor* intermediate);  ///< Written.

PullbackStatus pullback_fused_elemwise_activation_grad(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,
    const DLTensor* grad,
    const DLTensor* result,         ///< May be NULL.
    const DLTensor* intermediate,   ///< May be NULL.
    const char* functors,
    const PullbackFusedElemwiseActivationOptions* options,
    const DLTensor* dx,             ///< Written.
    const DLTensor* dy,             ///< Written.
    const DLTensor* dintermediate,  ///< Written.
    uint32_t accumulate);

typedef struct PullbackGatedOptions {
  size_t struct_size;
  const char* activation;  ///< "silu"
  bool interleaved;        ///< false
  const double* limit;     ///< NULL
  double alpha;            ///< 1
  double offset;           ///< 0
} PullbackGatedOptions;
PullbackGatedOptions pullback_gated_options(void);

PullbackStatus pullback_gated(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,     ///< May be NULL.
    const PullbackGatedOptions* options,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_gated_grad(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,   ///< May be NULL.
    const DLTensor* grad,
    const PullbackGatedOptions* options,
    const DLTensor* dx,  ///< Written.
    const DLTensor* dy,  ///< Written.
    uint32_t accumulate);

typedef struct PullbackLayerNormOptions {
  size_t struct_size;
  double eps;  ///< 1e-05
} PullbackLayerNormOptions;
PullbackLayerNormOptions pullback_layer_norm_options(void);

PullbackStatus pullback_layer_norm(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* weight,  ///< May be NULL. May have the wide type.
    const DLTensor* bias,    ///< May be NULL. May have the wide type.
    const PullbackLayerNormOptions* options,
    const DLTensor* out);    ///< Written.

PullbackStatus pullback_layer_norm_grad(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* weight,   ///< May be NULL. May have the wide type.
    const DLTensor* grad,
    const PullbackLayerNormOptions* options,
    const DLTensor* dx,       ///< Written.
    const DLTensor* dweight,  ///< Written. May have the wide type.
    const DLTensor* dbias,    ///< Written. May have the wide type.
    uint32_t accumulate);

typedef struct PullbackNearestOptions {
  size_t struct_size;
  double p;           ///< 2
  int64_t k;          ///< 1
  bool squared;       ///< false
  bool exclude_self;  ///< false
} PullbackNearestOptions;
PullbackNearestOptions pullback_nearest_options(void);

PullbackStatus pullback_nearest(
    const PullbackContext* context,
    const DLTensor* x1,
    const DLTensor* x2,
    const DLTensor* lengths1,   ///< May be NULL. int32 or int64.
    const DLTensor* lengths2,   ///< May be NULL. int32 or int64.
    const PullbackNearestOptions* options,
    const DLTensor* distances,  ///< Written.
    const DLTensor* indices);   ///< Written. int64.

PullbackStatus pullback_nearest_grad(
    const PullbackContext* context,
    const DLTensor* x1,
    const DLTensor* x2,
    const DLTensor* indices,  ///< int64.
    const DLTensor* grad,     ///< May have the wide type.
    const PullbackNearestOptions* options,
    const DLTensor* dx1,      ///< Written.
    const DLTensor* dx2,      ///< Written.
    uint32_t accumulate);

typedef struct PullbackPNormOptions {
  size_t struct_size;
  double p;                  ///< 2
  const PullbackAxes* axis;  ///< NULL
  bool keepdim;              ///< false
} PullbackPNormOptions;
PullbackPNormOptions pullback_p_norm_options(void);

PullbackStatus pullback_p_norm(
    const PullbackContext* context,
    const DLTensor* x,
    const PullbackPNormOptions* options,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_p_norm_grad(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* grad,    ///< May have the wide type.
    const DLTensor* result,  ///< May be NULL. May have the wide type.
    const PullbackPNormOptions* options,
    const DLTensor* dx,      ///< Written.
    uint32_t accumulate);

typedef struct PullbackRmsNormOptions {
  size_t struct_size;
  double eps;     ///< 1e-06
  double offset;  ///< 0
} PullbackRmsNormOptions;
PullbackRmsNormOptions pullback_rms_norm_options(void);

PullbackStatus pullback_rms_norm(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* weight,  ///< May be NULL. May have the wide type.
    const PullbackRmsNormOptions* options,
    const DLTensor* out);    ///< Written.

PullbackStatus pullback_rms_norm_grad(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* weight,   ///< May be NULL. May have the wide type.
    const DLTensor* grad,
    const PullbackRmsNormOptions* options,
    const DLTensor* dx,       ///< Written.
    const DLTensor* dweight,  ///< Written. May have the wide type.
    uint32_t accumulate);

typedef struct PullbackRopeOptions {
  size_t struct_size;
  bool interleaved;  ///< false
} PullbackRopeOptions;
PullbackRopeOptions pullback_rope_options(void);

PullbackStatus pullback_rope(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* cos,   ///< May have the wide type.
    const DLTensor* sin,   ///< May have the wide type.
    const PullbackRopeOptions* options,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_rope_grad(
    const PullbackContext* context,
    const DLTensor* grad,
    const DLTensor* cos,  ///< May have the wide type.
    const DLTensor* sin,  ///< May have the wide type.
    const PullbackRopeOptions* options,
    const DLTensor* dx,   ///< Written.
    uint32_t accumulate);

typedef struct PullbackScaleOptions {
  size_t struct_size;
  PullbackScalar scale;   ///< {1, 0, 0}
  PullbackScalar bias;    ///< {0, 0, 0}
  bool bias_after_scale;  ///< true
} PullbackScaleOptions;
PullbackScaleOptions pullback_scale_options(void);

PullbackStatus pullback_scale(
    const PullbackContext* context,
    const DLTensor* x,
    const PullbackScaleOptions* options,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_subtract(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,
    const DLTensor* out);  ///< Written.

typedef struct PullbackSumOptions {
  size_t struct_size;
  const PullbackAxes* axis;  ///< NULL
  bool keepdim;              ///< false
} PullbackSumOptions;
PullbackSumOptions pullback_sum_options(void);

PullbackStatus pullback_sum(
    const PullbackContext* context,
    const DLTensor* x,
    const PullbackSumOptions* options,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_swiglu(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,     ///< May be NULL.
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_swiglu_grad(
    const PullbackContext* context,
    const DLTensor* x,
    const DLTensor* y,   ///< May be NULL.
    const DLTensor* grad,
    const DLTensor* dx,  ///< Written.
    const DLTensor* dy,  ///< Written.
    uint32_t accumulate);

typedef struct PullbackTrilOptions {
  size_t struct_size;
  int64_t diagonal;  ///< 0
} PullbackTrilOptions;
PullbackTrilOptions pullback_tril_options(void);

PullbackStatus pullback_tril(
    const PullbackContext* context,
    const DLTensor* x,
    const PullbackTrilOptions* options,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_tril_grad(
    const PullbackContext* context,
    const DLTensor* grad,
    const PullbackTrilOptions* options,
    const DLTensor* dx,  ///< Written.
    uint32_t accumulate);

typedef struct PullbackTrilTriuOptions {
  size_t struct_size;
  int64_t diagonal;  ///< 0
  bool lower;        ///< true
} PullbackTrilTriuOptions;
PullbackTrilTriuOptions pullback_tril_triu_options(void);

PullbackStatus pullback_tril_triu(
    const PullbackContext* context,
    const DLTensor* x,
    const PullbackTrilTriuOptions* options,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_tril_triu_grad(
    const PullbackContext* context,
    const DLTensor* grad,
    const PullbackTrilTriuOptions* options,
    const DLTensor* dx,  ///< Written.
    uint32_t accumulate);

typedef struct PullbackTriuOptions {
  size_t struct_size;
  int64_t diagonal;  ///< 0
} PullbackTriuOptions;
PullbackTriuOptions pullback_triu_options(void);

PullbackStatus pullback_triu(
    const PullbackContext* context,
    const DLTensor* x,
    const PullbackTriuOptions* options,
    const DLTensor* out);  ///< Written.

PullbackStatus pullback_triu_grad(
    const PullbackContext* context,
    const DLTensor* grad,
    const PullbackTriuOptions* options,
    const DLTensor* dx,  ///< Written.
    uint32_t accumulate);

// clang-format on

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif

#endif
