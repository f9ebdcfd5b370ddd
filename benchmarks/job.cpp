#include "job.h"

#include <memory>
#include <numbers>
#include <random>
#include <stdexcept>
#include <vector>

namespace pullback::bench {
namespace {

/// Normal values, as the scaled sum of two from a table, which is much faster than drawing each.
template <class T, class Convert>
void fill_normal(const Tensor& dense, Convert convert) {
  constexpr int kTableBits = 15;
  static std::minstd_rand dice;  // NOLINT(cert-msc32-c,cert-msc51-cpp): runs are to repeat
  std::normal_distribution<double> normal(0, 1 / std::numbers::sqrt2);
  std::vector<double> table(1 << kTableBits);
  for (double& value : table) value = normal(dice);

  T* data = dense.data<T>();
  for (std::int64_t i = 0; i < dense.size(); ++i) {
    const auto bits = dice();
    data[i] = convert(table[bits % table.size()] + table[(bits >> kTableBits) % table.size()]);
  }
}

Tensor random_tensor(const Shape& shape, const Strides& strides, DType dtype) {
  Tensor tensor = Tensor::empty(Context::cpu(), shape, dtype, strides);
  if (dtype == DType::Float16) fill_normal<Float16>(tensor, Float16::from);
  if (dtype == DType::BFloat16) fill_normal<BFloat16>(tensor, BFloat16::from);
  if (dtype == DType::Float32) fill_normal<float>(tensor, [](double v) { return float(v); });
  if (dtype == DType::Float64) fill_normal<double>(tensor, std::identity());
  return tensor;
}

Tensor random_operand(const Operand& operand, DType dtype) {
  Strides strides = row_major_strides(operand.shape);
  std::int64_t stride = element_count(operand.shape);
  for (const std::int64_t axis : operand.order) {
    strides[static_cast<int>(axis)] = stride /= operand.shape[static_cast<int>(axis)];
  }
  return random_tensor(operand.shape, strides, dtype);
}

struct Tensors {
  Tensor x, y, result, indices, grad, dx, dy;
};

/// An op's two calls, and which inputs its backward must read besides the gradient.
struct Passes {
  std::function<void(const Context&, Tensors&)> forward;
  std::function<void(const Context&, Tensors&)> backward;
  SavedValues needs{.x = true, .y = true};
};

Passes passes_of(const Workload& workload) {
  using Ctx = const Context&;
  const std::string& op = workload.op;
  // A norm keeps its result in the wide type, as a training loop does to spare the backward a
  // sweep.
  const NormOptions norm{
      .p = workload.p, .axes = workload.axes, .dtype = wide_type(workload.dtype)};

  if (op == "swiglu") {
    return {[](Ctx c, Tensors& t) { swiglu(c, t.x, t.y, &t.result); },
            [](Ctx c, Tensors& t) {
              swiglu_grad(c, {t.x, t.y}, t.grad, {&t.dx, &t.dy});
            }};
  }
  if (op == "fused_elemwise_activation" && workload.fused) {
    const FusedOptions o = *workload.fused;
    return {[o](Ctx c, Tensors& t) { fused_elemwise_activation(c, t.x, t.y, o, {&t.result}); },
            [o](Ctx c, Tensors& t) {
              fused_elemwise_activation_grad(c, {t.x, t.y}, t.grad, o, {&t.dx, &t.dy});
            },
            o.functors.backward_needs().front()};
  }
  if (op == "p_norm") {
    return {[norm](Ctx c, Tensors& t) { p_norm(c, t.x, norm, &t.result); },
            [norm](Ctx c, Tensors& t) {
              p_norm_grad(c, {t.x, t.result}, t.grad, norm, {&t.dx});
            }};
  }
  if (op == "dist") {
    return {[norm](Ctx c, Tensors& t) { dist(c, t.x, t.y, norm, &t.result); },
            [norm](Ctx c, Tensors& t) {
              dist_grad(c, {t.x, t.y, t.result}, t.grad, norm, {&t.dx, &t.dy});
            }};
  }
  if (op == "cdist") {
    const CdistOptions o{norm.p, norm.dtype};
    return {[o](Ctx c, Tensors& t) { cdist(c, t.x, t.y, o, &t.result); },
            [o](Ctx c, Tensors& t) {
              cdist_grad(c, {t.x, t.y, t.result}, t.grad, o, {&t.dx, &t.dy});
            }};
  }
  if (op == "nearest") {
    const NearestOptions o{workload.p, workload.k};
    return {[o](Ctx c, Tensors& t) {
              nearest(c, t.x, t.y, o, {&t.result, &t.indices});
            },
            [o](Ctx c, Tensors& t) {
              nearest_grad(c, {t.x, t.y, t.indices}, t.grad, o, {&t.dx, &t.dy});
            }};
  }
  if (op == "tril" || op == "triu") {
    const TrilTriuOptions o{workload.diagonal, op == "tril"};
    return {[o](Ctx c, Tensors& t) { tril_triu(c, t.x, o, &t.result); },
            [o](Ctx c, Tensors& t) { tril_triu_grad(c, t.grad, o, {&t.dx}); },
            {}};
  }
  if (op == "expand_grad") {
    // Frameworks expand with a view, so there is no forward to time. The second operand is g.
    return {[](Ctx /*c*/, Tensors& /*t*/) {},
            [](Ctx c, Tensors& t) { expand_as_grad(c, {t.x}, t.y, {&t.dx}); },
            {.y = true}};
  }
  throw std::invalid_argument("cannot time the op " + op + " with these attributes");
}

}  // namespace

Job make_job(const Workload& workload) {
  const Passes passes = passes_of(workload);
  const Context ctx = Context::cpu();
  const auto t = std::make_shared<Tensors>();
  t->x = random_operand(workload.operands.at(0), workload.dtype);
  if (workload.operands.size() > 1) t->y = random_operand(workload.operands[1], workload.dtype);

  Job job{[=] { passes.forward(ctx, *t); }, [=] { passes.backward(ctx, *t); }};
  job.forward();
  const bool has_forward = t->result.defined();
  if (has_forward) t->grad = random_tensor(t->result.shape(), t->result.strides(), workload.dtype);
  job.backward();

  const std::int64_t forward = has_forward ? t->x.size() + t->y.size() + t->result.size() : 0;
  const std::int64_t backward = (passes.needs.x ? t->x.size() : 0) +
                                (passes.needs.y ? t->y.size() : 0) + t->grad.size() + t->dx.size() +
                                t->dy.size();
  job.bytes = (forward + backward) * static_cast<std::int64_t>(size_of(workload.dtype)) +
              2 * t->indices.size() * static_cast<std::int64_t>(size_of(DType::Int64));
  return job;
}

}  // namespace pullback::bench
