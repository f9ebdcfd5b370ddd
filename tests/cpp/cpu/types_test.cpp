// Dims, Scalar, the 16-bit floats, Tensor and Context.
#include <sys/mman.h>

#include <cmath>
#include <cstring>

#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

constexpr Index kHuge = Index(1) << 62;

TEST(Dims, BehaveLikeAShortVector) {
  Dims dims{4, 7};
  dims.insert(1, 5);
  dims.push_back(2);
  dims.erase(0);
  EXPECT_EQ(to_string(dims), "(5, 7, 2)");
  EXPECT_EQ(to_string(Dims{5}), "(5,)");
  EXPECT_EQ(to_string(Dims()), "()");
  EXPECT_EQ(dims, Dims(std::vector<int>{5, 7, 2}));
  EXPECT_EQ(Dims::filled(2, 3), (Dims{3, 3}));
  EXPECT_EQ(row_major_strides(dims), (Dims{14, 2, 1}));
  EXPECT_EQ(element_count(dims), 70);
  EXPECT_EQ(element_count({}), 1);
}

TEST(Dims, RefuseWhatCannotBeAShape) {
  EXPECT_TRUE(throws(kArgument, {"16", "17"}, [] { return Dims(std::vector<int>(17, 1)); }));
  EXPECT_TRUE(throws(kArgument, {"(2, -1)"}, [] { element_count({2, -1}); }));
  EXPECT_TRUE(throws(kArgument, {"overflow"}, [] { element_count({kHuge, 4}); }));
  EXPECT_TRUE(throws(kArgument, {"16"}, [] {
    copy(Context::abstract(), Tensor::abstract(Dims::filled(16, 1), DType::Float32).unsqueeze(0));
  }));
}

TEST(Axes, LiteralBracesMeanAllAndAnEmptyContainerNone) {
  const Tensor x = Tensor::abstract({2, 3}, DType::Float32);
  const auto shape = [&](const Axes& axes) {
    return sum(Context::abstract(), x, {.axes = axes}).shape();
  };
  EXPECT_EQ(shape({}), Shape());
  EXPECT_EQ(shape(std::vector<int>()), (Shape{2, 3}));
  EXPECT_EQ(shape(Axes::none()), (Shape{2, 3}));
  EXPECT_EQ(shape(0), Shape{3});
  EXPECT_EQ(shape({0}), Shape{3});
  EXPECT_EQ(shape({-1, 0}), Shape());
}

TEST(Scalar, HoldsItsValueExactly) {
  EXPECT_EQ(std::get<Index>(Scalar(kHuge + 1).value()), kHuge + 1);
  EXPECT_EQ(std::get<double>(Scalar(0.1).value()), 0.1);
  EXPECT_EQ(std::get<double>(Scalar(std::uint64_t(1) << 63).value()), 0x1p63);
  EXPECT_EQ(std::get<std::complex<double>>(Scalar(std::complex(1.5F, 2.0F)).value()),
            std::complex(1.5, 2.0));
  EXPECT_EQ(to_string(Scalar(kHuge + 1)), "4611686018427387905");
  EXPECT_EQ(std::stod(to_string(Scalar(1 + 0x1p-52))), 1 + 0x1p-52);
}

template <class Half>
void check_conversions() {
  constexpr DType kDtype = dtype_of<Half>();
  Array one(kDtype, {});
  for (int pattern = 0; pattern < 1 << 16; ++pattern) {
    const Half half{static_cast<std::uint16_t>(pattern)};
    std::memcpy(one.bytes().data(), &half, sizeof half);
    const auto value = static_cast<double>(one[0]);
    if (std::isnan(value)) {
      ASSERT_TRUE(std::isnan(float(half)) && std::isnan(float(Half::from(value)))) << pattern;
      continue;
    }
    ASSERT_EQ(float(half), value);
    ASSERT_EQ(Half::from(value).bits, half.bits);
    const auto halfway =
        static_cast<double>(value + std::copysign(format_of(kDtype).ulp(value) / 2, value));
    for (const double near :
         {std::nextafter(halfway, 0.0), halfway, std::nextafter(halfway, 2 * halfway)}) {
      ASSERT_EQ(float(Half::from(near)), round_to(kDtype, near)) << std::hexfloat << near;
    }
  }
}

TEST(SixteenBitFloats, ConvertExactlyAndRoundOnceToEven) {
  check_conversions<Float16>();
  check_conversions<BFloat16>();
  EXPECT_EQ(Float16::from(1).bits, 0x3c00);
  EXPECT_EQ(BFloat16::from(-2).bits, 0xc000);
  EXPECT_EQ(Float16::from(1e300).bits, 0x7c00);
  EXPECT_EQ(BFloat16::from(-1e-300).bits, 0x8000);
}

TEST(Tensor, ViewsShareTheCallersMemory) {
  std::array<std::int32_t, 6> data{0, 1, 2, 3, 4, 5};
  const Tensor x = Tensor::view(data.data(), {2, 3});
  EXPECT_EQ(x.dtype(), DType::Int32);
  EXPECT_EQ(x.data<std::int32_t>(), data.data());
  EXPECT_EQ(read(x.transpose(0, -1)).to_vector(), (std::vector<Real>{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(read(x.slice(-1, 1, 3)).to_vector(), (std::vector<Real>{1, 2, 4, 5}));
  EXPECT_EQ(read(x.as_strided({3}, {-2}, 5)).to_vector(), (std::vector<Real>{5, 3, 1}));
  EXPECT_EQ(x.unsqueeze(-1).shape(), (Shape{2, 3, 1}));
  EXPECT_EQ(x.unsqueeze(0).shape(), (Shape{1, 2, 3}));
}

TEST(Tensor, RefusesBadViewsAndAccess) {
  const std::array<float, 6> data{};
  const Tensor x = Tensor::view(data.data(), {2, 3});
  EXPECT_TRUE(x.slice(0, 0, 1).read_only());
  EXPECT_TRUE(throws(kArgument, {"read-only"}, [&] { x.data<float>(); }));
  EXPECT_TRUE(throws(kType, {"float32"}, [&] { x.data<const double>(); }));
  EXPECT_TRUE(throws(kArgument, {"4"}, [&] { x.slice(1, 0, 4); }));
  EXPECT_TRUE(throws(kArgument, {"2"}, [&] { x.transpose(0, 2); }));
  EXPECT_TRUE(throws(kArgument, {"3"}, [&] { x.unsqueeze(3); }));
  EXPECT_TRUE(throws(kArgument, {"strides"}, [&] {
    Tensor::view(data.data(), {2, 3}, Strides{1});
  }));
  EXPECT_TRUE(throws(kArgument, {}, [&] { Tensor::view(data.data(), {3, 3}, Strides{kHuge, 1}); }));
  EXPECT_TRUE(throws(kArgument, {"null"}, [] { Tensor::view(nullptr, DType::Float32, {2}); }));
  EXPECT_TRUE(throws(kArgument, {"align"}, [&] {
    Tensor::view(static_cast<std::byte*>(x.raw_data()) + 1, DType::Float32, {2});
  }));
  EXPECT_TRUE(throws(kArgument, {"strides"}, [] {
    Tensor::empty(Context::cpu(), {2, 3}, DType::Float32, Strides{-3, 1});
  }));
}

TEST(Tensor, KnowsWhatItHolds) {
  EXPECT_FALSE(Tensor().defined());
  EXPECT_TRUE(Tensor::shape_only({2}).defined());
  EXPECT_FALSE(Tensor::shape_only({2}).has_values());
  EXPECT_EQ(copy(Context::cpu(), Tensor::view(nullptr, DType::Float32, {0, 2})).size(), 0);

  auto memory = std::make_shared<float>(3);
  const std::weak_ptr<float> watcher = memory;
  Tensor view = Tensor::view(memory.get(), DType::Float32, {}, {.owner = memory}).unsqueeze(0);
  memory.reset();
  EXPECT_FALSE(watcher.expired());
  view = {};
  EXPECT_TRUE(watcher.expired());
}

TEST(Tensor, TakesStridesPast32Bits) {
  // Only the touched pages take memory.
  constexpr Index kStride = (Index(1) << 32) + 1024;
  constexpr std::size_t kBytes = (kStride + 1024) * sizeof(BFloat16);
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  const std::shared_ptr<void> owner(memory, [](void* data) { munmap(data, kBytes); });

  const Context& ctx = target().context;
  Tensor far = Tensor::view(memory, DType::BFloat16, {3, 2}, {.strides = Strides{1, kStride}});
  copy(ctx, place(Array(DType::BFloat16, {3, 2}, {3, 4, 6, 8, 5, 12})), &far);
  EXPECT_EQ(float(static_cast<BFloat16*>(memory)[kStride + 2]), 12);
  EXPECT_EQ(read(p_norm(ctx, far, {.axes = 1})).to_vector(), (std::vector<Real>{5, 10, 13}));
}

TEST(Tensor, AnEmptyOneMayHaveAnyStrides) {
  constexpr Index kLowest = std::numeric_limits<Index>::min();
  const Tensor x = Tensor::view<float>(nullptr, {0, 8}, Strides{kLowest, kLowest});
  EXPECT_EQ(x.slice(1, 4, 8).shape(), (Shape{0, 4}));
  EXPECT_EQ(swiglu(target().context, x).shape(), (Shape{0, 4}));
  const Tensor points = x.transpose(0, 1);  // Eight of them, without coordinates.
  EXPECT_EQ(read(nearest(target().context, points, points).distances).to_vector(),
            std::vector<Real>(8));
}

TEST(Context, AbstractCallsTouchNoMemory) {
  const Index side = Index(1) << 20;
  const Tensor x = Tensor::abstract({side, 1, side}, DType::BFloat16);
  const Tensor y = Tensor::abstract({7, side}, DType::BFloat16);
  const Tensor d = dist(Context::abstract(), x, y, {.axes = -1, .dtype = DType::Float32});
  EXPECT_EQ(d.shape(), (Shape{side, 7}));
  EXPECT_EQ(d.dtype(), DType::Float32);
  EXPECT_EQ(d.device(), Device::abstract());
}

TEST(Context, ARequestThatCannotBeMetSaysSo) {
  EXPECT_TRUE(throws(kArgument, {"mmx", std::string(instruction_set())},
                     [] { set_instruction_set("mmx"); }));
  EXPECT_TRUE(throws(ErrorCode::Device, {}, [] { Context::cuda(gpu_count()); }));
  EXPECT_TRUE(throws(kArgument, {"null"}, [] { Context::cpu().with_allocator(nullptr); }));
  EXPECT_TRUE(throws(kArgument, {"null"}, [] { Context::cpu().with_parallel_for(nullptr); }));
}

TEST(Context, TheDefaultAllocatorGivesLiveTensorsTheirOwnMemory) {
  const Context ctx = Context::cpu();
  Random random;
  std::vector<Tensor> live(8);
  for (int step = 0; step < 200; ++step) {
    const Index slot = random.between(0, 7);
    live[slot] = full(ctx, {Index(1) << random.between(0, 22)}, slot, {DType::Int8});
    if (step % 50 == 0) release_cached_memory();
    for (Index i = 0; i < 8; ++i) {
      if (!live[i].defined()) continue;
      ASSERT_EQ(live[i].data<std::int8_t>()[0], i);
      ASSERT_EQ(live[i].data<std::int8_t>()[live[i].size() - 1], i);
    }
  }
}

}  // namespace
}  // namespace pullback::test
