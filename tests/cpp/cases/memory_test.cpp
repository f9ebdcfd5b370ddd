#include <algorithm>
#include <mutex>
#include <new>
#include <set>

#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

/// Passes requests on to the target's allocator, and can fail one of them.
class CountingAllocator : public Allocator {
 public:
  void* allocate(std::size_t bytes, std::size_t alignment, Stream stream) override {
    const std::lock_guard lock(mutex_);
    EXPECT_EQ(stream, target().context.stream());
    if (requests++ == request_to_fail) {
      if (fail_by_throwing) throw std::bad_alloc();
      return nullptr;
    }
    void* data = inner_->allocate(bytes, alignment, stream);
    blocks[data] = {bytes, alignment};
    live += bytes;
    peak = std::max(peak, live);
    return data;
  }

  void deallocate(void* data, std::size_t bytes, std::size_t alignment,
                  Stream stream) noexcept override {
    const std::lock_guard lock(mutex_);
    EXPECT_EQ(blocks[data], std::pair(bytes, alignment));
    blocks.erase(data);
    live -= bytes;
    inner_->deallocate(data, bytes, alignment, stream);
  }

  int requests = 0;
  int request_to_fail = -1;
  bool fail_by_throwing = false;
  std::size_t live = 0;
  std::size_t peak = 0;
  std::map<void*, std::pair<std::size_t, std::size_t>> blocks;

 private:
  std::shared_ptr<Allocator> inner_ = target().context.allocator();
  std::mutex mutex_;
};

class Memory : public testing::Test {
 protected:
  static Tensor filled(const Shape& shape, double value, DType dtype = DType::Float32) {
    return full(target().context, shape, value, {dtype});
  }

  /// `action` supplies its outputs. `reduced` counts their reduced elements and a norm's result.
  void expect_little_scratch(Index reduced, const std::function<void()>& action) const {
    constexpr std::size_t kMiB = 1 << 20;
    counter->peak = 0;
    action();
    const std::size_t threads = on_cpu() ? get_num_threads() : 0;
    EXPECT_LE(counter->peak, (16 + threads) * kMiB + 4 * sizeof(float) * reduced);
    EXPECT_EQ(counter->live, 0);
  }

  /// Fails each of the call's allocations in turn, with null and with an exception by turns.
  void expect_clean_failures(const Call& call, const Placement& placement) const {
    counter->requests = 0;
    counter->request_to_fail = -1;
    run(call, placement, ctx);

    Operands operands(call, placement);
    for (int request = 0, count = counter->requests; request < count; ++request) {
      counter->requests = 0;
      counter->request_to_fail = request;
      counter->fail_by_throwing = !counter->fail_by_throwing;
      EXPECT_TRUE(throws(ErrorCode::OutOfMemory, {call.op + ": "},
                         [&] { invoke(ctx, call, operands.inputs(), operands.outputs()); }));
      EXPECT_TRUE(operands.untouched()) << "at allocation " << request;
      ASSERT_EQ(counter->live, 0) << "at allocation " << request;
    }
  }

  std::shared_ptr<CountingAllocator> counter = std::make_shared<CountingAllocator>();
  const Context ctx = target().context.with_allocator(counter);
};

TEST_F(Memory, AnOutputLivesAsLongAsAnyViewOfIt) {
  Tensor view = full(ctx, {100}, 3).slice(0, 90, 100);
  EXPECT_GE(counter->live, 400);
  EXPECT_EQ(read(view)[9], 3);
  view = {};
  EXPECT_EQ(counter->live, 0);
}

/// Every op, and each way of working that takes scratch memory of its own.
std::vector<Call> allocating_calls() {
  constexpr DType kDType = DType::BFloat16;
  std::vector<Call> calls =
      sample_calls(kDType, std::min<Index>(40'000, target().max_elements / 2));
  Random random;
  const Array matrix = random.values(kDType, {600, 9});
  const Call hoisted = fused_call("x * tanh(y)", matrix, random.values(kDType, {9}));
  const Call in_runs{"cdist", {random.values(kDType, {8, 9}), matrix}, {{"p", kInf}}};
  calls.insert(calls.end(), {hoisted,
                             backward_of(hoisted, matrix),
                             backward_of(in_runs, random.values(kDType, {8, 600})),
                             {"tril", {matrix.reshaped({600, 3, 3})}}});
  return calls;
}

TEST_F(Memory, AFailureAtAnyAllocationWritesNothingAndLeaksNothing) {
  Random random;
  std::set<std::string> ops;
  for (const Call& call : allocating_calls()) {
    ops.insert(call.op);
    if (!takes_step(random)) continue;
    SCOPED_TRACE(describe(call));
    expect_clean_failures(call, {.outputs = {Layout::Allocated}});
    expect_clean_failures(call, {.outputs = {Layout::Dense, Layout::Allocated}});
  }
  for (const KernelKey& key : kernels()) {
    const bool is_tried = key.backend == Backend::Cpu && key.dtype == DType::BFloat16;
    EXPECT_TRUE(!is_tried || ops.contains(key.name)) << key.name;
  }
}

TEST_F(Memory, PairwiseOpsStoreNoDifferences) {
  constexpr Index kN = 200, kM = 230, kWidth = 300;
  if (!fits_target(kN * kM * kWidth)) GTEST_SKIP() << "too large for " << target().name;
  const Tensor x = filled({kN, 1, kWidth}, 1);
  const Tensor y = filled({1, kM, kWidth}, 2);
  Tensor d = filled({kN, kM}, 0), dx = filled(x.shape(), 0), dy = filled(y.shape(), 0);
  for (const double p : {2.0, kInf}) {
    const NormOptions options{.p = p, .axes = -1};
    expect_little_scratch(d.size(), [&] { dist(ctx, x, y, options, &d); });
    expect_little_scratch(d.size() + dx.size() + dy.size(), [&] {
      dist_grad(ctx, {x, y}, d, options, {&dx, &dy});
    });
  }
}

TEST_F(Memory, NearestStoresNoMatrix) {
  constexpr Index kPoints = 4000;
  if (!fits_target(kPoints * kPoints * 3)) GTEST_SKIP() << "too large for " << target().name;
  const Tensor x = place(Random().values(DType::Float32, {kPoints, 3}));
  Tensor d = filled({kPoints, 2}, 0), indices = filled({kPoints, 2}, 0, DType::Int64);
  Tensor dx1 = filled(x.shape(), 0), dx2 = filled(x.shape(), 0);
  expect_little_scratch(d.size(), [&] { nearest(ctx, x, x, {.k = 2}, {&d, &indices}); });
  expect_little_scratch(d.size() + 2 * x.size(), [&] {
    nearest_grad(ctx, {x, x, indices}, d, {}, {&dx1, &dx2});
  });
}

TEST_F(Memory, ASearchCopiesNoWidePointsAndBuildsOneTreeForAWholeBatch) {
  constexpr Index kPoints = 200'000;
  if (!on_cpu() || !fits_target(kPoints * 1000)) GTEST_SKIP() << "not for " << target().name;
  const Tensor wide = filled({kPoints, 64}, 1, DType::BFloat16);
  const Tensor queries = filled({20, 64}, 2);
  expect_little_scratch(0, [&] { nearest(ctx, queries, wide, {.k = 5}); });

  const Tensor cloud = place(Random().values(DType::Float32, {kPoints, 3}));
  const Tensor batch = place(Random().values(DType::Float32, {16, 200, 3}));
  expect_little_scratch(0, [&] { nearest(ctx, batch, cloud); });
}

TEST_F(Memory, StridedInputsAreNotCopiedAndSummedGradientsNotStored) {
  constexpr Index kSide = 2600;
  if (!fits_target(kSide * kSide)) GTEST_SKIP() << "too large for " << target().name;
  const Tensor x = filled({kSide, kSide}, 1).transpose(0, 1);
  const Tensor row = filled({kSide}, 1);
  const Tensor column = filled({kSide, 1}, 1);
  Tensor out = filled(x.shape(), 0), d_row = filled(row.shape(), 0),
         d_column = filled(column.shape(), 0);
  expect_little_scratch(0, [&] { swiglu(ctx, x, x, &out); });
  expect_little_scratch(0, [&] { tril(ctx, x, {}, &out); });
  expect_little_scratch(kSide, [&] { sum(ctx, x, {.axes = 1}, &d_row); });
  expect_little_scratch(kSide, [&] { p_norm_grad(ctx, {x}, row, {.p = 3, .axes = 0}, {&out}); });
  expect_little_scratch(2 * kSide, [&] {
    fused_elemwise_activation_grad(ctx, {column, row}, x, {"tanh(x * y)"}, {&d_column, &d_row});
  });
}

TEST_F(Memory, RowsAreNotCopiedAndTheirSumsTakeLittle) {
  for (const Shape& shape : {Shape{2600, 2600}, Shape{60, 120'000}, Shape{2'500'000, 2}}) {
    if (!fits_target(element_count(shape))) GTEST_SKIP() << "too large for " << target().name;
    const Tensor x = filled({shape[1], shape[0]}, 1, DType::Float16).transpose(0, 1);
    const Tensor row = filled({shape[1]}, 1);
    const Tensor labels = filled({shape[0]}, 1, DType::Int32);
    const Tensor one = filled({}, 1);
    Tensor out = filled(shape, 0, DType::Float16), loss = filled({}, 0);
    Tensor dweight = filled(row.shape(), 0), dbias = filled(row.shape(), 0);
    expect_little_scratch(2 * row.size(), [&] {
      layer_norm_grad(ctx, {x, row}, x, {}, {&out, &dweight, &dbias, true});
    });
    expect_little_scratch(1, [&] {
      cross_entropy_grad(ctx, {x, labels}, one, {.class_weight = row}, {&out, &loss});
    });
  }
}

}  // namespace
}  // namespace pullback::test
