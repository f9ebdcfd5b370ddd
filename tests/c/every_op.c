// Calls every function of the C API from C99, on inputs whose results are known by hand.
#include <math.h>
#include <pullback/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TENSOR(data, code, bits, ndim, ...) \
  (&(DLTensor){data, {kDLCPU, 0}, ndim, {code, bits, 1}, (int64_t[]){__VA_ARGS__}, NULL, 0})
#define MATRIX(...) TENSOR(((float[4]){__VA_ARGS__}), kDLFloat, 32, 2, 2, 2)
#define COLUMN(...) TENSOR(((float[2]){__VA_ARGS__}), kDLFloat, 32, 2, 2, 1)
#define VECTOR(...) TENSOR(((float[2]){__VA_ARGS__}), kDLFloat, 32, 1, 2)
#define NUMBER(value) TENSOR(((float[1]){value}), kDLFloat, 32, 0, 0)

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) expect((call) == PULLBACK_OK, pullback_last_error(), __LINE__)
#define HOLDS(tensor, ...)                                                                         \
  expect(holds(tensor, (double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double)), \
         #tensor " should hold " #__VA_ARGS__, __LINE__)
#define REFUSED(call, status, words)                                                        \
  expect((call) == (status) && strstr(pullback_last_error(), words), pullback_last_error(), \
         __LINE__)

static int failures = 0;

static void expect(bool is_true, const char* message, int line) {
  if (!is_true) fprintf(stderr, "line %d: %s\n", line, message), ++failures;
}

static bool holds(const DLTensor* tensor, const double* expected, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    if (!(fabs(((float*)tensor->data)[i] - expected[i]) <= 1e-5)) return false;
  }
  return true;
}

static void helpers(void) {
  const DLTensor *x = MATRIX(1, 2, 3, 4), *row = VECTOR(10, 20);
  const DLTensor *out = MATRIX(0), *sums = VECTOR(0);
  OK(pullback_add(NULL, x, row, out));
  HOLDS(out, 11, 22, 13, 24);
  OK(pullback_subtract(NULL, x, row, out));
  HOLDS(out, -9, -18, -7, -16);
  OK(pullback_copy(NULL, x, out));
  HOLDS(out, 1, 2, 3, 4);
  OK(pullback_full(NULL, (PullbackScalar){.real = 0.5}, out));
  HOLDS(out, 0.5, 0.5, 0.5, 0.5);

  PullbackScaleOptions affine = pullback_scale_options();
  affine.scale.real = 2;
  affine.bias.integer = 1;
  OK(pullback_scale(NULL, x, &affine, out));
  HOLDS(out, 3, 5, 7, 9);

  PullbackSumOptions down = pullback_sum_options();
  down.axis = &(PullbackAxes){(int64_t[]){0}, 1};
  OK(pullback_sum(NULL, x, &down, sums));
  HOLDS(sums, 4, 6);

  OK(pullback_expand(NULL, row, out));
  HOLDS(out, 10, 20, 10, 20);
  OK(pullback_expand_as(NULL, COLUMN(1, 2), TENSOR(NULL, 0, 0, 2, 2, 2), out));
  HOLDS(out, 1, 1, 2, 2);
  OK(pullback_expand_grad(NULL, row, x, sums, PULLBACK_ADD_DX));
  HOLDS(sums, 8, 12);
  OK(pullback_expand_as_grad(NULL, row, x, sums, 0));
  HOLDS(sums, 4, 6);
}

static void triangles(void) {
  const DLTensor *x = MATRIX(1, 2, 3, 4), *out = MATRIX(0);
  PullbackTrilOptions below = pullback_tril_options();
  PullbackTriuOptions above = pullback_triu_options();
  PullbackTrilTriuOptions upper = pullback_tril_triu_options();
  below.diagonal = -1;
  above.diagonal = 1;
  upper.lower = false;
  OK(pullback_tril(NULL, x, NULL, out));
  HOLDS(out, 1, 0, 3, 4);
  OK(pullback_triu(NULL, x, &above, out));
  HOLDS(out, 0, 2, 0, 0);
  OK(pullback_tril_grad(NULL, x, &below, out, PULLBACK_ADD_DX));
  HOLDS(out, 0, 2, 3, 0);
  OK(pullback_triu_grad(NULL, x, NULL, out, 0));
  HOLDS(out, 1, 2, 0, 4);
  OK(pullback_tril_triu(NULL, x, NULL, out));
  HOLDS(out, 1, 0, 3, 4);
  OK(pullback_tril_triu_grad(NULL, x, &upper, out, 0));
  HOLDS(out, 1, 2, 0, 4);
}

static void activations(void) {
  const float ln3 = logf(3);  // Its sigmoid is 3/4.
  const DLTensor *x = VECTOR(0, ln3), *y = VECTOR(2, -4), *ones = VECTOR(1, 1);
  const DLTensor *out = VECTOR(0), *dx = VECTOR(0), *dy = VECTOR(0);
  OK(pullback_swiglu(NULL, x, y, out));
  HOLDS(out, 0, -3 * ln3);
  OK(pullback_swiglu_grad(NULL, x, y, ones, dx, dy, 0));
  HOLDS(dx, 1, -3 * (1 + ln3 / 4));
  HOLDS(dy, 0, 0.75 * ln3);

  PullbackGatedOptions clamped = pullback_gated_options();
  clamped.activation = "sigmoid";
  clamped.limit = &(double){3};
  OK(pullback_gated(NULL, x, y, &clamped, out));
  HOLDS(out, 1, -2.25);
  OK(pullback_gated_grad(NULL, x, y, ones, &clamped, NULL, dy, 0));
  HOLDS(dy, 0.5, 0);

  PullbackFusedElemwiseActivationOptions tripled = pullback_fused_elemwise_activation_options();
  tripled.scale = &(double){3};
  OK(pullback_fused_elemwise_activation(NULL, ones, y, "x + scale(y)", &tripled, out, NULL));
  HOLDS(out, 7, -11);
  OK(pullback_fused_elemwise_activation_grad(NULL, TENSOR(NULL, 0, 0, 1, 2), y, ones, NULL, NULL,
                                             "x + relu(y)", NULL, dx, dy, NULL, PULLBACK_ADD_DY));
  HOLDS(dx, 1, 1);
  HOLDS(dy, 1.5, 0);
}

static void distances(void) {
  const DLTensor *x = MATRIX(3, 4, 0, 1), *y = MATRIX(0, 0, 3, 5), *ones = VECTOR(1, 1);
  const DLTensor *norms = VECTOR(0), *dx = MATRIX(0), *dy = MATRIX(0), *pairs = MATRIX(0);
  PullbackPNormOptions rowwise = pullback_p_norm_options();
  rowwise.axis = &(PullbackAxes){(int64_t[]){-1}, 1};
  OK(pullback_p_norm(NULL, x, &rowwise, norms));
  HOLDS(norms, 5, 1);
  OK(pullback_p_norm_grad(NULL, x, ones, norms, &rowwise, dx, 0));
  HOLDS(dx, 0.6, 0.8, 0, 1);

  const DLTensor* total = NUMBER(0);
  PullbackDistOptions manhattan = pullback_dist_options();
  manhattan.p = 1;
  OK(pullback_dist(NULL, x, y, &manhattan, total));
  HOLDS(total, 14);
  OK(pullback_dist_grad(NULL, x, y, NUMBER(2), NULL, &manhattan, dx, dy, 0));
  HOLDS(dy, -2, -2, 2, 2);

  PullbackCdistOptions squared = pullback_cdist_options();
  squared.squared = true;
  OK(pullback_cdist(NULL, x, y, &squared, pairs));
  HOLDS(pairs, 25, 1, 1, 25);
  OK(pullback_cdist_grad(NULL, x, y, MATRIX(1, 0, 0, 0), NULL, &squared, dx, dy, 0));
  HOLDS(dx, 6, 8, 0, 0);

  int64_t rows[2];
  const DLTensor *indices = TENSOR(rows, kDLInt, 64, 2, 2, 1), *least = COLUMN(0);
  const PullbackNearestOptions usual = pullback_nearest_options();
  OK(pullback_nearest(NULL, x, y, NULL, NULL, &usual, least, indices));
  HOLDS(least, 1, 1);
  EXPECT(rows[0] == 1 && rows[1] == 0);
  OK(pullback_nearest_grad(NULL, x, y, indices, COLUMN(1, 2), &usual, dx, dy, 0));
  HOLDS(dx, 0, -1, 0, 2);
  HOLDS(dy, 0, -2, 0, 1);
}

static void rows(void) {
  const DLTensor *x = VECTOR(1, 7), *weight = VECTOR(1, 2), *grad = VECTOR(1, 0);  // Its RMS is 5.
  const DLTensor *out = VECTOR(0), *total = VECTOR(0), *dx = VECTOR(0), *dweight = VECTOR(0);
  PullbackRmsNormOptions offset = pullback_rms_norm_options();
  offset.offset = 1;
  OK(pullback_rms_norm(NULL, x, weight, &offset, out));
  HOLDS(out, 0.4, 4.2);
  OK(pullback_rms_norm_grad(NULL, x, weight, grad, NULL, dx, dweight, 0));
  HOLDS(dx, 0.196, -0.028);
  HOLDS(dweight, 0.2, 0);

  const PullbackAddRmsNormOptions usual = pullback_add_rms_norm_options();
  OK(pullback_add_rms_norm(NULL, VECTOR(0, 3), VECTOR(1, 4), NULL, &usual, out, total));
  HOLDS(out, 0.2, 1.4);
  OK(pullback_add_rms_norm_grad(NULL, total, weight, grad, weight, &usual, dx, NULL, 0));
  HOLDS(dx, 1.196, 1.972);

  PullbackLayerNormOptions softened = pullback_layer_norm_options();
  softened.eps = 16;  // With the variance of 9.
  OK(pullback_layer_norm(NULL, x, weight, grad, &softened, out));
  HOLDS(out, 0.4, 1.2);
  OK(pullback_layer_norm_grad(NULL, x, weight, grad, &softened, dx, NULL, out, 0));
  HOLDS(dx, 0.064, -0.064);
  HOLDS(out, 1, 0);

  const DLTensor* cos = TENSOR((float[]){0}, kDLFloat, 32, 1, 1);
  const DLTensor* sin = TENSOR((float[]){1}, kDLFloat, 32, 1, 1);
  const PullbackRopeOptions halves = pullback_rope_options();
  OK(pullback_rope(NULL, x, cos, sin, &halves, out));
  HOLDS(out, -7, 1);
  OK(pullback_rope_grad(NULL, out, cos, sin, &halves, out, 0));
  HOLDS(out, 1, 7);

  const DLTensor *logits = MATRIX(0, logf(3), 5, 5), *stats = MATRIX(0), *loss = NUMBER(0);
  const DLTensor* labels = TENSOR(((int32_t[]){0, 1}), kDLInt, 32, 1, 2);
  PullbackCrossEntropyOptions summed = pullback_cross_entropy_options();
  summed.reduction = "sum";
  OK(pullback_cross_entropy(NULL, logits, labels, NULL, &summed, loss, stats));
  HOLDS(loss, log(8));
  OK(pullback_cross_entropy_grad(NULL, logits, labels, NUMBER(1), NULL, stats, &summed, logits,
                                 NULL, 0));
  HOLDS(logits, -0.75, 0.75, 0.5, -0.5);
}

static void refusals(void) {
  const DLTensor *x = MATRIX(1, 2, 3, 4), *out = MATRIX(9, 9, 9, 9);
  const PullbackStatus bad = PULLBACK_INVALID_ARGUMENT;
  REFUSED(pullback_add(NULL, x, NULL, out), bad, "add: y must not be NULL");
  REFUSED(pullback_add(NULL, x, x, NULL), bad, "add: out must not be NULL");
  REFUSED(pullback_add(NULL, x, TENSOR(NULL, kDLFloat, 32, 1, 2), out), bad, "y: the data");
  REFUSED(pullback_copy(NULL, VECTOR(0), out), bad, "out must have shape (2,), got (2, 2)");
  REFUSED(pullback_add(NULL, x, TENSOR(x->data, kDLInt, 32, 1, 2), out), PULLBACK_INVALID_TYPE,
          "y must have the dtype of x, float32, got int32");
  REFUSED(pullback_rms_norm(NULL, x, NULL, &(PullbackRmsNormOptions){.offset = 1}, out), bad,
          "options must start as the result of pullback_rms_norm_options()");
  REFUSED(pullback_tril_grad(NULL, x, NULL, out, PULLBACK_ADD_DY), bad, "accumulate");
  REFUSED(pullback_full(NULL, (PullbackScalar){.real = 1, .integer = 2}, out), bad, "value.real");
  HOLDS(out, 9, 9, 9, 9);
}

static void settings(void) {
  int32_t count = -1;
  OK(pullback_set_num_threads(3));
  OK(pullback_get_num_threads(&count));
  EXPECT(count == 3);
  REFUSED(pullback_set_num_threads(0), PULLBACK_INVALID_ARGUMENT, "at least 1");
  REFUSED(pullback_gpu_count(NULL), PULLBACK_INVALID_ARGUMENT, "count must not be NULL");
  OK(pullback_gpu_count(&count));
  OK(pullback_release_cached_memory());
  printf("pullback %s, with %d GPUs\n", pullback_version(), (int)count);
}

int main(void) {
  helpers();
  triangles();
  activations();
  distances();
  rows();
  refusals();
  settings();
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
