// swiglu, the fused op and their activations.
#include <cmath>
#include <cstring>

#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

constexpr Layout kNo = Layout::Unwanted;

/// The activation of `v`, as the outer and as the inner function, and its derivative.
void check_activation(const std::string& activation, const Array& v) {
  const Array ones = Array::filled(v.dtype(), v.shape(), 1);
  const Array zero(v.dtype(), {});
  for (const Call& call : {fused_call(activation + "(x + y)", v, zero),
                           fused_call("x * " + activation + "(y)", ones, v)}) {
    check(call, {.outputs = {Layout::Dense, kNo}});
    check(backward_of(call, ones), {.outputs = {Layout::Dense, Layout::Dense, kNo}});
  }
}

class Activations : public testing::TestWithParam<const char*> {};

TEST_P(Activations, OnEvery16BitInput) {
  constexpr int kChunk = 1 << 13;
  Random random;
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    for (int first = 0; first < 1 << 16; first += kChunk) {
      Array v(dtype, {kChunk});
      for (int i = 0; i < kChunk; ++i) {
        const auto bits = static_cast<std::uint16_t>(first + i);
        std::memcpy(&v.bytes()[i * sizeof bits], &bits, sizeof bits);
      }
      if (takes_step(random)) check_activation(GetParam(), v);
    }
  }
}

TEST_P(Activations, OnEveryExponent) {
  Random random;
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Format& format = format_of(dtype);
    std::vector<Real> values;
    for (int e = format.min_exponent - format.digits; e <= format.max_exponent; ++e) {
      // Densely where the functions bend, and out to where they underflow.
      for (int i = 0; i < (e >= -8 && e <= 9 ? 400 : 1); ++i) {
        values.push_back(std::ldexp(Real(1 + random.uniform()), e));
        values.push_back(-values.back());
      }
    }
    check_activation(GetParam(), Array(dtype, {std::ssize(values)}, values));
  }
}

/// Each special value against each other, in rows whose length puts them in every lane.
std::array<Array, 2> special_pairs(DType dtype) {
  const Format& format = format_of(dtype);
  std::vector<Real> values{kNan};
  for (const Real size : {0.0L, format.smallest_normal, 0.5L, 1.0L, 12.0L, 20.0L, 90.0L, 800.0L,
                          format.largest / 4, format.largest, Real(kInf)}) {
    values.insert(values.end(), {size, -size});
  }
  const Index count = std::ssize(values);
  return {Array(dtype, {count}, values).broadcast_to({count, count}),
          Array(dtype, {count, 1}, values).broadcast_to({count, count})};
}

TEST_P(Activations, OnZerosInfinitiesAndNan) {
  for (const DType dtype : kFloats) {
    const auto [x, y] = special_pairs(dtype);
    for (const std::string& formula : formulas(GetParam())) {
      check_with_backward(fused_call(formula, x, y));
      const Array tame = Random().values(dtype, x.shape());
      check(backward_of(fused_call(formula, tame, tame), x));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Activations, testing::ValuesIn(kActivations),
                         [](const auto& test) { return std::string(test.param); });

TEST(Swiglu, OnZerosInfinitiesAndNan) {
  for (const DType dtype : kFloats) {
    const auto [x, y] = special_pairs(dtype);
    check_with_backward({"swiglu", {x, y}});
  }
}

TEST(Swiglu, FarIntoBothTails) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Real spread : {1e-3, 5.0, 40.0, 400.0}) {
      check_with_backward(
          {"swiglu", {random.values(dtype, {2000}, spread), random.values(dtype, {2000}, 100)}});
    }
  }
}

TEST(Swiglu, PackedHasTheBitsOfTwoInputs) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Index half : {1, 3, 11, 16, 300}) {
      const Array packed = random.values(dtype, {9, 2 * half});
      const Array grad = random.values(dtype, {9, half});
      const auto halves = [&](const Array& array) {
        const Tensor whole = place(array);
        return std::vector{read(whole.slice(1, 0, half)), read(whole.slice(1, half, 2 * half))};
      };
      const Call two_inputs{"swiglu", halves(packed)};
      EXPECT_TRUE(same_bits(run({"swiglu", {packed}}), run(two_inputs)));
      EXPECT_TRUE(same_bits(halves(run(backward_of({"swiglu", {packed}}, grad)).at(0)),
                            run(backward_of(two_inputs, grad))));
    }
  }
}

TEST(Swiglu, PackedLeavesDyAlone) {
  const Tensor x = place(Random().values(DType::Float32, {3, 8}));
  const Placed dy(DType::Int8, {5});
  Tensor dx;
  Tensor supplied = dy.tensor();
  swiglu_grad(target().context, {x}, x.slice(1, 0, 4), {&dx, &supplied});
  EXPECT_EQ(dx.shape(), x.shape());
  EXPECT_TRUE(dy.unchanged());
}

TEST(Fused, GivesEverySubsetOfItsOutputs) {
  Random random;
  for (const std::string& formula : formulas()) {
    for (const Geometry& shapes : {Geometry{{5, 19}, {5, 19}}, Geometry{{5, 19}, {19}},
                                   Geometry{{5, 1}, {5, 19}}, Geometry{{5, 1}, {19}}}) {
      const DType dtype = random.pick(kFloats);
      const Call call =
          fused_call(formula, random.values(dtype, shapes.x), random.values(dtype, shapes.y));
      const Call backward = backward_of(call, random.values(dtype, {5, 19}));
      for (int wanted = 0; wanted < 8; ++wanted) {
        const auto output = [&](int i) { return (wanted >> i & 1) != 0 ? Layout::Dense : kNo; };
        const Placement placement{.outputs = {output(0), output(1), output(2)}};
        if (takes_step(random)) check(backward, placement);
        if (wanted < 4 && takes_step(random)) check(call, placement);
      }
    }
  }
}

/// The documented table of what each backward can work from.
bool is_enough(const std::string& formula, SavedValues has) {
  const auto is = [&](const char* part) { return formula.find(part) != std::string::npos; };
  const bool from_output = is("relu") || is("sigmoid") || (is("tanh") && !is("gelu"));
  if (is("scale") && is("+")) return true;
  if (is("(x + y)")) return (has.x && has.y) || has.intermediate || (from_output && has.result);
  if (is("(x * y)")) return has.x && has.y;
  const bool has_slope = has.y || ((from_output || is("scale")) && has.intermediate);
  return has_slope && (has.x || is("+"));
}

TEST(Fused, BackwardWorksFromEachSufficientSetOfValuesAndNoOther) {
  Random random;
  for (const std::string& formula : formulas()) {
    for (const DType dtype : kFloats) {
      if (!takes_step(random)) continue;
      const Array x = random.values(dtype, {4, 21});
      const Array y = random.values(dtype, random.one_in(2) ? Shape{21} : x.shape());
      const Call forward = fused_call(formula, x, y);
      const std::vector<Array> saved = run(forward);
      for (int set = 0; set < 16; ++set) {
        const SavedValues has{(set & 1) != 0, (set & 2) != 0, (set & 4) != 0, (set & 8) != 0};
        Call call = backward_of(forward, random.values(dtype, x.shape()));
        if (!has.x) call.inputs[0] = Array::shape_only(x.shape());
        if (!has.y) call.inputs[1] = Array::shape_only(y.shape());
        call.inputs.push_back(has.result ? saved.at(0) : Array());
        call.inputs.push_back(has.intermediate ? saved.at(1) : Array());
        if (is_enough(formula, has)) {
          check(call, random_placement(call, random));
        } else {
          EXPECT_TRUE(refuses(call, kArgument, {"y"}));
        }
      }
    }
  }
}

TEST(Fused, BackwardPrefersTheInputsToSavedValues) {
  Random random;
  for (const std::string& formula : formulas()) {
    const auto fresh = [&] { return random.values(DType::Float32, {40}); };
    Call call = backward_of(fused_call(formula, fresh(), fresh()), fresh());
    call.inputs.insert(call.inputs.end(), {fresh(), fresh()});
    check(call);
  }
}

TEST(Fused, PlacesTheSmallerOperandAtTheAxis) {
  struct Placing {
    Shape larger, smaller;
    Index axis;
  };
  Random random;
  for (const Placing& placing : std::vector<Placing>{{{2, 3, 4, 5}, {3, 4}, 1},
                                                     {{3, 3, 3}, {3}, 0},
                                                     {{3, 3, 3}, {3}, 1},
                                                     {{2, 3, 4}, {4, 1, 1}, 2},
                                                     {{2, 3, 4}, {1, 4}, 1},
                                                     {{2, 1, 4}, {3}, 1},
                                                     {{3, 3}, {3, 1}, 1},
                                                     {{2, 3}, {}, 1},
                                                     {{2, 3}, {2, 3}, 1},
                                                     {{2, 0, 4}, {2}, 0}}) {
    const Array larger = random.values(DType::Float32, placing.larger);
    const Array smaller = random.values(DType::Float32, placing.smaller);
    for (const std::string& formula : formulas("tanh")) {
      for (Call call :
           {fused_call(formula, larger, smaller), fused_call(formula, smaller, larger)}) {
        call.attributes["axis"] = Scalar(placing.axis);
        check_with_backward(call);
      }
    }
  }
}

TEST(Fused, ScalesInTheWideType) {
  const Array x = Array::filled(DType::Float16, {9}, 0x1p-10);
  for (const double scale : {0.0, 1e6, 1.0003}) {
    Call call = fused_call("scale(x * y)", x, Array::filled(DType::Float16, {9}, 3));
    call.attributes["scale"] = scale;
    check_with_backward(call);
  }
}

}  // namespace
}  // namespace pullback::test
