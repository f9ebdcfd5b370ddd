// gated. Past a limit, the limit is the input.
#include <algorithm>

#include "reference/traced.h"
#include "support/indexing.h"

namespace pullback::test {
namespace {

class Gate {
 public:
  Gate(const Call& call, DType dtype)
      : math_(dtype),
        activation_(activation_named(call.text("activation", "silu"))),
        is_relu_(call.text("activation", "silu") == "relu"),
        limit_(round_to(wide_type(dtype), call.number("limit", kInf))),
        alpha_(call.number("alpha", 1)),
        offset_(math_.input(call.number("offset", 0), kOffset)) {}

  Bounded forward(Real x, Real y) const {
    return math_.product(activate(x).first, {1 / alpha_}, factor(y)).bounded();
  }

  /// dx and dy.
  std::array<Bounded, 2> backward(Real x, Real y, Real g_value) const {
    if (std::isnan(x) || std::isnan(y)) return {kUnspecified, kUnspecified};
    const Traced g = math_.input(g_value, kGrad);
    const auto [u, slope] = activate(x);
    const bool clamps = std::isfinite(limit_);
    return {
        clamps && x >= limit_ ? Bounded{} : math_.through(g, slope, factor(y), is_relu_),
        clamps && std::abs(y) >= limit_ ? Bounded{} : math_.product(u, {1 / alpha_}, g).bounded()};
  }

 private:
  std::pair<Traced, Traced> activate(Real x) const {
    const Traced v = math_.product(math_.input(x > limit_ ? limit_ : x, kX), {alpha_});
    return math_.activated(activation_(v.value, 0), v, is_relu_);
  }
  Traced factor(Real y) const {
    return math_.sum(math_.input(std::abs(y) > limit_ ? std::copysign(limit_, y) : y, kY), offset_);
  }

  Arithmetic math_;
  Activation activation_;
  bool is_relu_;
  Real limit_;
  Real alpha_;
  Traced offset_;
};

}  // namespace

std::vector<Expected> gated_unit_reference(const Call& call) {
  const Array& x = call.input(0);
  const bool packed = !call.input(1).defined();
  const bool interleaved = call.integer("interleaved", 0) != 0;
  const Array& y = packed ? x : call.input(1);
  Shape shape = broadcast(x.shape(), y.shape());
  if (packed) shape.back() /= 2;
  const Index apart = interleaved ? 1 : packed ? shape.back() : 0;
  const Gate unit(call, x.dtype());

  std::vector<Expected> out;
  out.emplace_back(x.dtype(), call.is_backward() ? x.shape() : shape);
  if (call.is_backward()) out.push_back(packed ? Expected() : Expected(x.dtype(), y.shape()));
  for (Index i = 0, count = product(shape); i < count; ++i) {
    const Index gate = packed ? i + i / apart * apart : i;
    if (!call.is_backward()) {
      out[0][i] = unit.forward(x[gate], y[gate + apart]);
      continue;
    }
    const auto [dx, dy] = unit.backward(x[gate], y[gate + apart], call.input(2)[i]);
    out[0][gate] = dx;
    out[packed ? 0 : 1][gate + apart] = dy;
  }
  return out;
}

}  // namespace pullback::test
