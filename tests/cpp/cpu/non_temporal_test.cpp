// Outputs too large for the caches are stored at a lag that depends on their page offsets, to avoid
// 4K aliasing.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "pullback/pullback.h"

namespace pullback::test {
namespace {

/// x * relu(y) has exact gradients for small integers, in any float type.
template <class T, class Convert>
void check_every_lag(std::int64_t columns, std::int64_t pitch, Convert convert) {
  constexpr std::int64_t kPage = 4096 / sizeof(T);
  const std::int64_t rows = (5 << 20) / std::int64_t{sizeof(T)} / columns + 1;
  const std::int64_t span = (rows * pitch / kPage + 3) * kPage;
  const T untouched = convert(77);
  const auto g_at = [](std::int64_t i) { return i % 7 + 1; };
  const auto x_at = [](std::int64_t i) { return i % 11 + 1; };
  const auto y_at = [](std::int64_t i) { return i % 13 + 1; };

  // From the start of a line, so that some outputs are streamed directly.
  std::vector<T> storage(5 * span + kPage, untouched);
  const std::span<T> memory = std::span(storage).subspan(
      -reinterpret_cast<std::uintptr_t>(storage.data()) % 64 / sizeof(T));
  std::vector<T> expected_dx(span - kPage, untouched);
  std::vector<T> expected_dy = expected_dx;
  for (std::int64_t i = 0; i < rows * pitch; ++i) {
    memory[i] = convert(g_at(i));
    memory[span + i] = convert(x_at(i));
    memory[2 * span + i] = convert(y_at(i));
    if (i % pitch >= columns) continue;
    expected_dx[i] = convert(g_at(i) * y_at(i));
    expected_dy[i] = convert(g_at(i) * x_at(i));
  }
  const auto view = [&](std::int64_t at) {
    return Tensor::view(memory.data() + at, {rows, columns}, Strides{pitch, 1});
  };
  const auto holds = [&](std::int64_t at, const std::vector<T>& expected) {
    return std::ranges::equal(std::as_bytes(std::span(&memory[at - 1], 1)),
                              std::as_bytes(std::span(&untouched, 1))) &&
           std::memcmp(&memory[at], expected.data(), expected.size() * sizeof(T)) == 0;
  };

  for (const std::int64_t bytes : {0, 4, 16, 32, 64, 200, 448, 576, 2000}) {
    const std::int64_t shift = bytes / std::int64_t{sizeof(T)};
    std::fill(memory.begin() + 3 * span, memory.end(), untouched);
    Tensor dx = view(3 * span + shift);
    Tensor dy = view(4 * span + 2 * shift);
    fused_elemwise_activation_grad(Context::cpu(), {view(span), view(2 * span)}, view(0),
                                   {.functors = "x * relu(y)"}, {&dx, &dy});
    EXPECT_TRUE(holds(3 * span + shift, expected_dx)) << columns << " columns, shift " << bytes;
    EXPECT_TRUE(holds(4 * span + 2 * shift, expected_dy)) << columns << " columns, shift " << bytes;
  }
}

TEST(NonTemporalStores, WritesEachElementAndNoOtherWhereverTheOutputsLie) {
  for (const auto& [columns, pitch] :
       {std::pair{5003, 5003}, {264, 272}, {1000, 1008}, {2501, 2507}}) {
    check_every_lag<float>(columns, pitch, [](std::int64_t n) { return static_cast<float>(n); });
    check_every_lag<BFloat16>(
        columns, pitch, [](std::int64_t n) { return BFloat16::from(static_cast<double>(n)); });
  }
}

/// A call on all the rows bypasses the cache, and one on a few does not.
template <class Op>
void expect_bits_of_small_calls(DType dtype, std::int64_t width, std::int64_t shift, const Op& op) {
  const Context ctx = Context::cpu();
  const auto size = static_cast<std::int64_t>(size_of(dtype));
  const std::int64_t rows = (13 << 20) / size / width + 1;
  std::vector<float> values(rows + 3 * width);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = float(i * i % 61) / 16 - 2;
  Tensor x = Tensor::empty(ctx, {rows, width}, dtype);
  copy(ctx, Tensor::view(values.data(), {rows, width}, Strides{1, 3}), &x);

  std::array<Tensor, 2> memory;
  for (const std::int64_t step : {rows, rows / 5}) {
    Tensor& whole = memory.at(step == rows ? 0 : 1) = full(ctx, {x.size() + 64}, 77, {dtype});
    const Tensor out = whole.as_strided(x.shape(), x.strides(), shift);
    for (std::int64_t row = 0; row < rows; row += step) {
      Tensor part = out.slice(0, row, std::min(row + step, rows));
      op(ctx, x.slice(0, row, std::min(row + step, rows)), x.slice(0, 0, 1), &part);
    }
  }
  EXPECT_EQ(std::memcmp(memory[0].raw_data(), memory[1].raw_data(), memory[0].size() * size), 0)
      << name(dtype) << ", width " << width << ", shift " << shift;
}

TEST(NonTemporalStores, GiveRowsTheSameBits) {
  using In = const Tensor&;
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    for (const auto& [width, shift] : {std::pair{80, 0}, {80, 1}, {256, 0}, {8202, 0}, {8192, 3}}) {
      const auto check = [&, width = width, shift = shift](const auto& op) {
        expect_bits_of_small_calls(dtype, width, shift, op);
      };
      const std::int64_t half = width / 2;
      check([](const Context& ctx, In x, In, Tensor* out) { layer_norm(ctx, x, {}, {}, {}, out); });
      check([](const Context& ctx, In x, In, Tensor* out) {
        rms_norm_grad(ctx, {x}, x, {.eps = 1}, {out});
      });
      for (const std::int64_t pairs : {half, std::int64_t{16}}) {
        check([&](const Context& ctx, In x, In first, Tensor* out) {
          rope(ctx, x, first.slice(1, 0, pairs), first.slice(1, half, half + pairs), {}, out);
        });
      }
      check([&](const Context& ctx, In x, In, Tensor* out) {
        gated_grad(ctx, {x}, x.slice(1, 0, half), {.interleaved = true}, {out});
      });
      check([](const Context& ctx, In x, In, Tensor* out) {
        const Tensor labels = full(ctx, {x.shape()[0]}, 2, {DType::Int32});
        cross_entropy_grad(ctx, {x, labels}, full(ctx, {}, 1), {.reduction = LossReduction::Sum},
                           {out});
      });
    }
  }
}

}  // namespace
}  // namespace pullback::test
