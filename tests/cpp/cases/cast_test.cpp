// `copy` converts between the four floats, and rounds once.

#include <cmath>
#include <cstring>

#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

void expect_cast_of(const Array& x, const Array& actual) {
  for (Index i = 0; i < x.size(); ++i) {
    const Real expected = round_to(actual.dtype(), x[i]);
    const bool same = actual[i] == expected && std::signbit(actual[i]) == std::signbit(x[i]);
    ASSERT_TRUE(std::isnan(x[i]) ? std::isnan(actual[i]) : same)
        << name(x.dtype()) << " to " << name(actual.dtype()) << ", number " << i << ": "
        << std::hexfloat << x[i] << " became " << actual[i];
  }
}

void check_cast(const Array& x, DType dtype, Layout from = Layout::Dense,
                Layout to = Layout::Dense) {
  const Placed source(x, from);
  const Placed out(dtype, x.shape(), to);
  Tensor tensor = out.tensor();
  copy(target().context, source.tensor(), &tensor);
  expect_cast_of(x, read(tensor));
  EXPECT_TRUE(source.unchanged() && out.guards_intact());
}

Array every_value(DType half) {
  Array all(half, {1 << 16});
  for (Index i = 0; i < all.size(); ++i) {
    const auto bits = static_cast<std::uint16_t>(i);
    std::memcpy(&all.bytes()[2 * i], &bits, 2);
  }
  return all;
}

TEST(Cast, EverySixteenBitValue) {
  for (const DType half : {DType::Float16, DType::BFloat16}) {
    for (const DType dtype : kFloats) check_cast(every_value(half), dtype);
  }
}

/// By way of a float, a double next to a tie would become the tie.
TEST(Cast, TiesAndTheirNeighbours) {
  for (const DType to : {DType::Float16, DType::BFloat16, DType::Float32}) {
    const Format& format = format_of(to);
    std::vector<Real> below = Random().bits(to, {3000}).to_vector();
    for (int units = 0; units < 4; ++units) below.push_back(units * format.smallest_subnormal());
    below.push_back(format.smallest_normal - format.smallest_subnormal());
    below.push_back(format.largest);
    for (const DType from : {DType::Float32, DType::Float64}) {
      std::vector<Real> numbers;
      for (const Real value : below) {
        if (!std::isfinite(value)) continue;
        const Real tie =
            std::abs(value) + format.ulp(std::max(std::abs(value), format.smallest_normal)) / 2;
        const Real step = format_of(from).ulp(tie);
        numbers.insert(numbers.end(), {tie - step, tie, tie + step, step - tie, -tie, -tie - step});
      }
      check_cast(Array(from, {std::ssize(numbers)}, numbers), to);
    }
  }
}

TEST(Cast, ANanStaysOneWhateverItsPayload) {
  for (const DType from : {DType::Float32, DType::Float64}) {
    const int payload_bits = format_of(from).digits - 1;
    Array nans = Array::filled(from, {2 * payload_bits + 2}, kInf);
    for (Index i = 0; i < nans.size(); ++i) {
      if (i % 2 != 0) nans.set(i, -kInf);
      for (Index bit = 0; bit < payload_bits; ++bit) {
        if (bit != i / 2 && i / 2 != payload_bits) continue;  // One bit each, and then all.
        nans.bytes()[i * size_of(from) + bit / 8] |= std::byte(1 << bit % 8);
      }
    }
    for (const DType to : kFloats) check_cast(nans, to);
  }
}

TEST(Cast, AnyShapeAndLayout) {
  Random random;
  for (const DType from : kFloats) {
    for (const DType to : kFloats) {
      check_cast(Array(from, {3, 0}), to);
      check_cast(random.values(from, {5, 1}).broadcast_to({2, 5, 300}), to, Layout::Padded);
      for (int step = 0; step < 20; ++step) {
        const Shape shape = random.shape(0, 10'000);
        const Array x = step % 2 == 0 ? random.bits(from, shape) : random.values(from, shape);
        const Layout layout = random.pick(kLayouts);
        if (takes_step(random)) check_cast(x, to, layout, random.pick(kLayouts));
      }
    }
  }
}

TEST(Cast, BeyondTheCaches) {
  constexpr Index kPeriod = 1009;
  const Shape shape{4200, kPeriod};
  if (!fits_target(shape[0] * kPeriod)) GTEST_SKIP();
  const Context& ctx = target().context;
  for (const auto& [from, to] :
       {std::pair{DType::Float32, DType::BFloat16}, std::pair{DType::Float16, DType::Float64}}) {
    const Array row = Random().values(from, {kPeriod});
    const Placed out(to, shape, Layout::Unaligned);
    Tensor tensor = out.tensor();
    copy(ctx, expand(ctx, place(row), shape), &tensor);
    EXPECT_TRUE(read(tensor) == row.converted(to).broadcast_to(shape));
    EXPECT_TRUE(out.guards_intact());
  }
}

TEST(Cast, BetweenDevices) {
  if (on_cpu()) GTEST_SKIP();
  for (const DType from : kFloats) {
    for (const DType to : kFloats) {
      Array x = Random().bits(from, {7, 33});
      Tensor there = place(Array(to, x.shape()), Layout::Transposed);
      copy(target().context, Tensor::view(x.bytes().data(), from, x.shape()), &there);
      expect_cast_of(x, read(there));

      Array back(to, x.shape());
      Tensor here = Tensor::view(back.bytes().data(), to, x.shape());
      copy(target().context, place(x, Layout::Stepped), &here);
      expect_cast_of(x, back);
    }
  }
}

TEST(Cast, OnlyBetweenFloats) {
  for (const DType from : kAllDTypes) {
    for (const DType to : kAllDTypes) {
      if (from == to || (is_float(from) && is_float(to))) continue;
      const Placed out(to, {5});
      Tensor tensor = out.tensor();
      EXPECT_TRUE(throws(kType,
                         {"copy: out must be ", std::string(name(from)), std::string(name(to))},
                         [&] { copy(target().context, place(Array(from, {5})), &tensor); }));
      EXPECT_TRUE(out.unchanged());
    }
  }
}

}  // namespace
}  // namespace pullback::test
