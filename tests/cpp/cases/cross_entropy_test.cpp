#include <cmath>

#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

const Attribute kPerRow = std::string("none");

Array labels_of(const std::vector<Real>& labels) {
  return {DType::Int64, {std::ssize(labels)}, labels};
}

/// The loss, and its gradient.
std::pair<Array, Array> loss_and_gradient(const Call& call) {
  const Array loss = run(call).at(0);
  return {loss, run(backward_of(call, Array::filled(loss.dtype(), loss.shape(), 1))).at(0)};
}

TEST(CrossEntropy, GivesThePublishedValues) {
  for (const DType dtype : kFloats) {
    const auto of_row = [&](const std::vector<Real>& row, Real label, const Attributes& options) {
      const Array logits(dtype, {1, std::ssize(row)}, row);
      return loss_and_gradient({"cross_entropy", {logits, labels_of({label})}, options});
    };
    // Liger-Kernel#272 overwrote the logits, which run() would see.
    EXPECT_TRUE(is_near(of_row({1, 2, 3}, 2, {}).first, {0.407606}));
    EXPECT_TRUE(is_near(of_row({1, 2, 3}, 2, {}).second, {0.090031, 0.244728, -0.334759}));
    EXPECT_TRUE(is_near(of_row({1, 2, 3}, 2, {{"label_smoothing", 0.1}}).first, {0.507606}));
    // unsloth#10616 and unsloth-zoo#593.
    EXPECT_TRUE(is_near(of_row({-30, -30, -30}, 0, {{"softcap", 30.0}}).first, {1.098612}));
    EXPECT_TRUE(is_near(of_row({60, 0, -60}, 1, {{"softcap", 30.0}}).first, {28.920827}));
    EXPECT_TRUE(is_near(of_row({60, 0, -60}, 1, {{"softcap", 30.0}}).second, {0.070651, -1, 0}));

    const auto [confident, slopes] = of_row({20, 0}, 0, {});
    EXPECT_NEAR(confident[0], 2.061154e-9, 1e-14);
    EXPECT_NEAR(slopes[0], round_to(dtype, -2.061154e-9), 1e-14);
    EXPECT_NEAR(slopes[1], round_to(dtype, 2.061154e-9), 1e-14);

    // TransformerEngine#2476 counted ignored rows, and #2139 took one g for all.
    const Array zeros(dtype, {2, 2});
    EXPECT_TRUE(
        is_near(run({"cross_entropy", {zeros, labels_of({0, kIgnored})}}).at(0), {0.693147}));
    const Call second_row{"cross_entropy_grad",
                          {zeros, labels_of({0, 1}), Array(dtype, {2}, {0, 1})},
                          {{"reduction", kPerRow}}};
    EXPECT_TRUE(is_near(run(second_row).at(0), {0, 0, 0.5, -0.5}));

    if (size_of(dtype) == 2) continue;
    const Array logits(dtype, {2, 2}, {0, 0, 0, std::log(3.0L)});
    const Call weighted{"cross_entropy", {logits, labels_of({0, 1}), Array(dtype, {2}, {1, 3})}};
    EXPECT_TRUE(is_near(run(weighted).at(0), {0.389048}));
  }
}

class Logits : public testing::TestWithParam<DType> {
 protected:
  /// `value(row, is_label)` gives each logit. Row r has the label r, or wraps round.
  static Call call_on(Index rows, Index classes, const std::function<Real(Index, bool)>& value) {
    Array logits(GetParam(), {rows, classes});
    Array labels(DType::Int32, {rows});
    for (Index row = 0; row < rows; ++row) {
      labels.set(row, row % classes);
      for (Index j = 0; j < classes; ++j)
        logits.set(row * classes + j, value(row, j == row % classes));
    }
    return {"cross_entropy", {logits, labels}, {{"reduction", kPerRow}}};
  }

  /// Plain, with each option alone, and with all of them.
  void check_with_each_option(const Call& plain) {
    const Attributes options{
        {"label_smoothing", 0.1}, {"z_loss", 1e-4}, {"scale", 0.7}, {"softcap", 30.0}};
    std::vector<Call> calls{plain, plain};
    calls.back().attributes.insert(options.begin(), options.end());
    for (const auto& option : options) calls.emplace_back(plain).attributes.insert(option);
    for (const Call& call : calls) {
      const Layout layout = random_.one_in(3) ? random_.pick(kLayouts) : Layout::Dense;
      if (takes_step(random_)) check_with_backward(call, everything(layout));
    }
  }

  Real noise() { return 4 * random_.uniform() - 2; }

  const Format& format_ = format_of(GetParam());
  Random random_;
};

TEST_P(Logits, ThatAreEqualGiveTheLogOfTheirNumber) {
  const std::vector<Real> levels{0, -30, 77, -3000, 5000, format_.largest, -format_.largest};
  for (const Index classes : {1, 2, 3, 17, 65, 1001}) {
    Call call = call_on(7, classes, [&](Index row, bool) { return levels[row]; });
    check_with_each_option(call);
    for (const bool capped : {false, true}) {
      if (capped) call.attributes["softcap"] = 30.0;
      EXPECT_TRUE(is_near(run(call).at(0), std::vector(7, std::log(Real(classes)))))
          << describe(call);
    }
  }
}

TEST_P(Logits, WithTheLabelAnyDistanceAboveOrBelowTheRest) {
  const Real step = GetParam() == DType::Float64 ? 7.3 : 0.97;
  for (const Index classes : {2, 37}) {
    check_with_each_option(call_on(260, classes, [&](Index row, bool is_label) {
      return is_label ? (row - 130) * step : noise();
    }));
  }
}

TEST_P(Logits, WithOnlyTheLabelNearEitherCap) {
  for (const double cap : {30.0, 80.0, 140.0}) {
    Call call = call_on(60, 3, [&](Index row, bool is_label) {
      return is_label ? (row - 30) * cap / 40 : noise() / 8;
    });
    call.attributes["softcap"] = cap;
    if (takes_step(random_)) check_with_backward(call);
  }
}

TEST_P(Logits, OfEveryExponent) {
  const int lowest = format_.min_exponent - format_.digits + 1;
  const int stride = GetParam() == DType::Float64 ? 7 : 1;
  const Index rows = (format_.max_exponent - lowest) / stride + 1;
  const auto size = [&](Index row) {
    return std::ldexp(0.9L, format_.max_exponent - static_cast<int>(row) * stride);
  };
  check_with_each_option(call_on(rows, 5, [&](Index row, bool) { return noise() * size(row); }));
  check_with_each_option(call_on(
      rows, 9, [&](Index row, bool) { return noise() + (row % 2 == 0 ? size(row) : -size(row)); }));
}

TEST_P(Logits, ThatAreMaskedAnywhereHaveNoGradient) {
  for (const Real mask : {Real(-kInf), -format_.largest}) {
    for (const Index classes : {2, 37, 450}) {
      // From none of the other classes to all of them.
      const Call call = call_on(12, classes, [&](Index row, bool is_label) {
        return !is_label && 10 * random_.uniform() < row ? mask : 30 * noise();
      });
      check_with_each_option(call);
      const Array gradient = loss_and_gradient(call).second;
      for (Index i = 0; i < gradient.size(); ++i) {
        ASSERT_TRUE(call.inputs[0][i] != mask || gradient[i] == 0) << i << " has " << gradient[i];
      }
    }
    check_with_each_option(
        call_on(5, 19, [&](Index, bool is_label) { return is_label ? mask : noise(); }));
  }
}

// flash-attention#1930.
TEST_P(Logits, ThatAreAllMaskedButTheLabelGiveZero) {
  const Index classes = std::min<Index>(100'000, target().max_elements);
  for (const Index label : {Index{0}, classes / 2, classes - 1}) {
    if (!takes_step(random_)) continue;
    Array logits = Array::filled(GetParam(), {1, classes}, -kInf);
    logits.set(label, 10);
    const auto [loss, gradient] =
        loss_and_gradient({"cross_entropy", {logits, labels_of({Real(label)})}});
    EXPECT_EQ(loss[0], 0);
    EXPECT_TRUE(gradient.to_vector() == std::vector<Real>(classes));
  }
}

TEST_P(Logits, KeepNanAndInfinityToTheirRow) {
  for (const Index classes : {3, 70}) {
    Call call = call_on(9, classes, [&](Index, bool) { return noise(); });
    call.inputs[0].set(classes + 1, kNan);
    call.inputs[0].set(4 * classes - 1, kNan);
    call.inputs[0].set(5 * classes, kInf);
    for (Index j = 0; j < classes; ++j) call.inputs[0].set(7 * classes + j, -kInf);
    check_with_each_option(call);
  }
}

TEST_P(Logits, OfAnIgnoredRowAndItsGradientMayHoldAnything) {
  for (const Index ignored : {kIgnored, Index{1}, Index{1} << 40}) {
    for (const std::string reduction : {"none", "sum", "mean"}) {
      Call call = call_on(4, 70, [&](Index row, bool) { return row % 2 == 1 ? kNan : noise(); });
      call.inputs[1] = labels_of({0, Real(ignored), 69, Real(ignored)});
      call.attributes = {{"ignore_index", Scalar(ignored)}, {"reduction", reduction}};
      check_with_each_option(call);

      const Shape shape = reduction == "none" ? Shape{4} : Shape();
      const Array dlogits = run(backward_of(call, Array::filled(GetParam(), shape, kNan))).at(0);
      for (Index j = 0; j < 70; ++j) ASSERT_TRUE(dlogits[70 + j] == 0 && dlogits[210 + j] == 0);

      call.inputs[1] = Array::filled(DType::Int64, {4}, ignored);
      const auto [loss, gradient] = loss_and_gradient(call);
      EXPECT_EQ(loss.to_vector(), std::vector<Real>(loss.size()));
      EXPECT_EQ(gradient.to_vector(), std::vector<Real>(gradient.size()));
    }
  }
}

TEST_P(Logits, WithClassesOfNoWeight) {
  for (const std::string reduction : {"none", "mean"}) {
    Call call = call_on(20, 19, [&](Index, bool) { return noise(); });
    call.inputs.push_back(random_.integers(GetParam(), {19}, 0, 2));
    call.attributes["reduction"] = reduction;
    check_with_each_option(call);
  }
}

// That is where a z-loss drives it, and in a confident row it is most of the loss.
TEST_P(Logits, WithALogsumexpNearZero) {
  for (const Index classes : {1, 2, 19}) {
    for (const Real weight : {1.0L, 0.05L, 0.0L}) {
      Call call = call_on(40, classes, [&](Index, bool) { return noise() - 20; });
      for (Index row = 0; row < 40; ++row) {
        call.inputs[0].set(row * classes, std::ldexp(noise(), -static_cast<int>(row / 2)));
      }
      call.inputs.push_back(Array::filled(GetParam(), {classes}, weight));
      call.attributes["z_loss"] = 0.5;
      check_with_each_option(call);
    }
  }
}

TEST_P(Logits, UnderAnyScaleAndCap) {
  for (const double scale : {0.0, 1e-20, -3.0, 1000.0}) {
    for (const double cap : {0.0, 1e-3, 1.0, 500.0, 1e12}) {
      Call call = call_on(6, 21, [&](Index row, bool) { return noise() * (1 + 9 * row); });
      call.attributes["scale"] = scale;
      if (cap != 0) call.attributes["softcap"] = cap;
      if (random_.one_in(2)) call.attributes["label_smoothing"] = 0.2;
      if (takes_step(random_)) check_with_backward(call);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Logits, testing::ValuesIn(kFloats),
                         [](const auto& test) { return std::string(name(test.param)); });

TEST(CrossEntropy, SumsManyRowsAndClassesAccurately) {
  for (const Shape& shape : {Shape{60'001, 2}, Shape{1, 120'001}}) {
    const Array logits = Array::filled(DType::Float32, shape, 0.1);
    const Array weights = Array::filled(DType::Float32, {shape[1]}, 0.1);
    check_with_backward({"cross_entropy",
                         {logits, Array(DType::Int32, {shape[0]}), weights},
                         {{"label_smoothing", 0.3}}});
  }
}

TEST(CrossEntropy, ALabelOutOfRangeIsRefusedOrGivesNan) {
  const Array logits = Random().values(DType::Float32, {3, 5});
  for (const Index label : {Index{5}, Index{-1}, Index{1} << 32, -(Index{1} << 62)}) {
    const Call forward{
        "cross_entropy", {logits, labels_of({0, Real(label), 4})}, {{"reduction", kPerRow}}};
    for (const Call& call :
         {forward, backward_of(forward, Array::filled(DType::Float32, {3}, 1))}) {
      if (!on_cpu()) {
        check(call);
        continue;
      }
      Operands operands(call, {});
      EXPECT_TRUE(throws(kArgument, {call.op + ": ", "labels", std::to_string(label)}, [&] {
        invoke(target().context, call, operands.inputs(), operands.outputs());
      }));
      EXPECT_TRUE(operands.untouched());
    }
  }
}

}  // namespace
}  // namespace pullback::test
