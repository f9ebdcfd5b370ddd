#include "support/row_calls.h"

namespace pullback::test {
namespace {

DType same_or_wide(DType dtype, Random& random) {
  return random.one_in(2) ? dtype : wide_type(dtype);
}

Shape with_last_axis(Shape shape, Index extent) {
  shape.back() = extent;
  return shape;
}

/// Sets the attribute to one of the choices, or as often leaves it out.
void maybe_set(Call& call, const char* name, const std::vector<double>& choices, Random& random) {
  if (random.one_in(2)) call.attributes[name] = random.pick(choices);
}

Array class_weights(DType dtype, Index classes, Random& random) {
  Array weights(dtype, {classes});
  for (Index i = 0; i < classes; ++i) weights.set(i, 0.05 + 2 * random.uniform());
  return weights;
}

/// About one in five is ignored.
Array some_labels(DType dtype, const Shape& logits, Index ignored, Random& random) {
  const Index classes = logits.back();
  Array labels = random.integers(dtype, leading_axes(logits), 0, std::max<Index>(classes - 1, 0));
  for (Index i = 0; i < labels.size(); ++i) {
    const double dice = random.uniform();
    if (dice > 0.85) labels.set(i, dice > 0.9 ? classes - 1 : 0);
    if ((dice < 0.2 && i > 0) || classes == 0) labels.set(i, ignored);
  }
  return labels;
}

Call random_normalization(const std::string& op, DType dtype, const Shape& shape, Random& random) {
  const auto weight = [&] {
    return random.one_in(4) ? Array() : random.operand(same_or_wide(dtype, random), {shape.back()});
  };
  Array x = random.operand(dtype, shape);
  if (random.one_in(4)) {
    const Real mean = random.pick(std::array{0.7, -5.0, 300.0});
    for (Index i = 0; i < x.size(); ++i) x.set(i, x[i] + mean);
  }
  Call call{op, {x}};
  if (op == "add_rms_norm") call.inputs.push_back(random.operand(dtype, shape));
  call.inputs.push_back(weight());
  if (op == "layer_norm") {
    call.inputs.push_back(weight());
  } else {
    maybe_set(call, "offset", {1, -0.3}, random);
  }
  maybe_set(call, "eps", {0, 1e-12, 0.3}, random);
  return call;
}

Call random_gated(DType dtype, const Shape& shape, Random& random) {
  Call call{"gated", {}, {{"activation", std::string(random.pick(kGates))}}};
  if (random.one_in(3)) {
    call.inputs = {random.operand(dtype, shape), random.operand(dtype, shape)};
  } else {
    call.inputs = {random.operand(dtype, with_last_axis(shape, 2 * shape.back()))};
    call.attributes["interleaved"] = Scalar(!random.one_in(3));
  }
  maybe_set(call, "limit", {1, 0.7, 2, kInf}, random);
  maybe_set(call, "alpha", {1.702, 0.25, 9}, random);
  maybe_set(call, "offset", {1, -0.3}, random);
  return call;
}

Call random_rope(DType dtype, const Shape& shape, Random& random) {
  Shape table = random.part_of(leading_axes(shape));
  table.push_back(random.one_in(3) ? random.between(0, shape.back() / 2) : shape.back() / 2);
  return {"rope",
          {random.operand(dtype, shape), random.operand(same_or_wide(dtype, random), table),
           random.operand(same_or_wide(dtype, random), table)},
          {{"interleaved", Scalar(random.one_in(2))}}};
}

Call random_cross_entropy(DType dtype, const Shape& shape, Random& random) {
  const Index ignored = random.one_in(3) ? random.between(-1, shape.back()) : kIgnored;
  Call call{"cross_entropy",
            {random.one_in(2) ? random.operand(dtype, shape)
                              : random.values(dtype, shape, random.pick(std::array{0.01, 5., 40.})),
             some_labels(random.one_in(2) ? DType::Int32 : DType::Int64, shape, ignored, random)},
            {{"reduction", std::string(random.pick(std::array{"none", "sum", "mean"}))}}};
  if (ignored != kIgnored) call.attributes["ignore_index"] = Scalar(ignored);
  if (random.one_in(3)) {
    call.inputs.push_back(class_weights(same_or_wide(dtype, random), shape.back(), random));
  }
  if (random.one_in(4)) return call;
  maybe_set(call, "label_smoothing", {0.1, 0.1, 1e-4, 1}, random);
  maybe_set(call, "z_loss", {1e-4, 0.5}, random);
  maybe_set(call, "scale", {0.125, 1.3, -0.7}, random);
  maybe_set(call, "softcap", {30, 50, 1.5}, random);
  return call;
}

}  // namespace

Shape leading_axes(Shape shape) {
  shape.erase(shape.size() - 1);
  return shape;
}

Call normalization_call(const std::string& op, const Array& x, double eps) {
  Random random(5);
  const auto weight = [&] { return random.values(wide_type(x.dtype()), {x.shape().back()}); };
  Call call{op, {x}, {{"eps", eps}}};
  if (op == "add_rms_norm") call.inputs.emplace_back(x.dtype(), x.shape());
  call.inputs.push_back(weight());
  if (op == "layer_norm") call.inputs.push_back(weight());
  return call;
}

Call random_row_call(const std::string& op, DType dtype, const Shape& shape, Random& random) {
  if (op == "gated") return random_gated(dtype, shape, random);
  if (op == "rope") return random_rope(dtype, shape, random);
  if (op == "cross_entropy") return random_cross_entropy(dtype, shape, random);
  return random_normalization(op, dtype, shape, random);
}

std::vector<Call> row_samples(DType dtype, const Shape& shape, Random& random) {
  const Index width = shape.back();
  const Array x = random.values(dtype, shape);
  const Array y = random.values(dtype, shape);
  const Array pairs = random.values(dtype, with_last_axis(shape, 2 * width));
  const Array weight = random.values(dtype, {width});
  const Array wide = class_weights(wide_type(dtype), width, random);
  const Array labels = some_labels(DType::Int64, shape, kIgnored, random);
  const Shape part = with_last_axis(shape, width / 3);
  const Attributes clamps{{"limit", 2.0}, {"alpha", 1.702}, {"offset", 1.0}};
  Attributes interleaved = clamps;
  interleaved["interleaved"] = Scalar(true);
  return {
      {"rms_norm", {x, wide}},
      {"add_rms_norm", {x, y, weight}, {{"offset", 1.0}}},
      {"layer_norm", {y, weight, wide}},
      {"gated", {x, y}, clamps},
      {"gated", {pairs}, interleaved},
      {"rope", {x, random.values(dtype, part), random.values(dtype, part)}},
      {"rope", {pairs, wide, wide}, {{"interleaved", Scalar(true)}}},
      {"cross_entropy", {x, labels, wide}, {{"label_smoothing", 0.1}}},
      {"cross_entropy",
       {y, labels.converted(DType::Int32)},
       {{"reduction", std::string("none")}, {"softcap", 3.0}, {"z_loss", 1e-3}}},
  };
}

}  // namespace pullback::test
