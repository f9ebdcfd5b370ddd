// An interrupt check ends a call soon, whichever loop it is in.
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

struct Stop {};

/// One value over a whole shape, so that hours of work take no memory.
template <class T>
Tensor repeated(const T& value, const Shape& shape) {
  return Tensor::view(&value, shape, Strides::filled(shape.size(), 0));
}

/// Output memory that costs nothing until it is written.
Tensor untouched(const Shape& shape) {
  const std::shared_ptr<void> block(std::malloc(element_count(shape) * sizeof(float)), std::free);
  return Tensor::view(block.get(), DType::Float32, shape, {.owner = block});
}

constexpr float kOne = 1;
constexpr float kTwo = 2;
constexpr Index kLastRow = 1;
constexpr Index kMany = Index{1} << 20;
constexpr Index kEndless = Index{1} << 40;

Tensor ones(const Shape& shape) { return repeated(kOne, shape); }
Tensor twos(const Shape& shape) { return repeated(kTwo, shape); }

std::map<std::string, std::function<void(const Context&)>> long_calls() {
  return {
      {"a map",
       [](const Context& ctx) {
         Tensor out = untouched({1 << 29});
         swiglu(ctx, ones(out.shape()), twos(out.shape()), &out);
       }},
      {"a move",
       [](const Context& ctx) {
         Tensor out = untouched({1 << 15, 1 << 14});
         expand_as(ctx, ones({1}), out, &out);
       }},
      {"one total", [](const Context& ctx) { p_norm(ctx, ones({kEndless})); }},
      {"many totals",
       [](const Context& ctx) {
         p_norm(ctx, ones({kMany, kMany}), {.p = 3, .axes = {0}});
       }},
      {"cdist of long points",
       [](const Context& ctx) {
         cdist(ctx, ones({128, kEndless}), twos({128, kEndless}));
       }},
      {"cdist_grad",
       [](const Context& ctx) {
         Tensor dx;
         cdist_grad(ctx, {ones({4096, 32}), twos({kEndless, 32})}, ones({4096, kEndless}), {.p = 1},
                    {.dx1 = &dx});
       }},
      {"nearest among many",
       [](const Context& ctx) {
         nearest(ctx, ones({9, 3}), twos({kEndless, 3}));
       }},
      {"nearest of long points",
       [](const Context& ctx) {
         nearest(ctx, ones({9, kEndless}), twos({2, kEndless}));
       }},
      {"a norm of many rows",
       [](const Context& ctx) {
         Tensor dbias;
         layer_norm_grad(ctx, {ones({kEndless, 64})}, twos({kEndless, 64}), {}, {.dbias = &dbias});
       }},
      {"the loss of one long row",
       [](const Context& ctx) { cross_entropy(ctx, ones({kEndless}), repeated(kLastRow, {})); }},
      {"the loss of many rows",
       [](const Context& ctx) {
         cross_entropy(ctx, ones({kMany, kMany}), repeated(kLastRow, {kMany}));
       }},
      // All the work falls to the last thread, so the caller is left waiting.
      {"nearest_grad",
       [](const Context& ctx) {
         Tensor dx;
         nearest_grad(ctx, {ones({kMany, kMany}), twos({2, kMany}), repeated(kLastRow, {kMany, 1})},
                      ones({kMany, 1}), {}, {.dx2 = &dx});
       }},
  };
}

class Interrupts : public testing::Test {
 protected:
  void SetUp() override { alarm(600); }  // Ends a call that goes on.
  void TearDown() override {
    alarm(0);
    set_num_threads(threads_before_);
  }

 private:
  int threads_before_ = get_num_threads();
};

TEST_F(Interrupts, EndEveryLoopFromTheCallingThread) {
  const std::thread::id caller = std::this_thread::get_id();
  const Context ctx = target().context.with_interrupt_check([&] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    throw Stop();
  });
  for (const int threads : {1, 2, 3}) {
    set_num_threads(threads);
    for (const auto& [name, call] : long_calls()) {
      SCOPED_TRACE(name + " on " + std::to_string(threads) + " threads");
      const auto start = std::chrono::steady_clock::now();
      EXPECT_THROW(call(ctx), Stop);
      EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(20));
      EXPECT_EQ(*p_norm(target().context, twos({500, 500})).data<float>(), 1000);
    }
  }
}

TEST_F(Interrupts, AreNotPolledByASmallCall) {
  int polls = 0;
  const Context ctx = target().context.with_interrupt_check([&] { ++polls; });
  for (const Call& call : sample_calls(DType::Float32, 500)) run(call, {}, ctx);
  EXPECT_EQ(polls, 0);
}

TEST_F(Interrupts, OutliveOtherChangesToTheContext) {
  const Context cpu = Context::cpu();
  const Context ctx = cpu.with_interrupt_check([] { throw Stop(); })
                          .with_allocator(cpu.allocator())
                          .with_parallel_for(cpu.parallel_for());
  EXPECT_THROW(p_norm(ctx, ones({kEndless})), Stop);
  EXPECT_FALSE(ctx.with_interrupt_check({}).interrupt_check());
}

TEST_F(Interrupts, MayCallTheLibrary) {
  const Context plain = target().context;
  const Tensor few = place(Random().values(DType::Float32, {300, 200}));
  const std::vector<Array> inner{read(cdist(plain, few, few))};
  int polls = 0;
  const Context ctx = plain.with_interrupt_check([&] {
    ++polls;
    EXPECT_TRUE(same_bits({read(cdist(plain, few, few))}, inner));
  });
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    polls = 0;
    Index copies = 1;
    while (polls == 0) {
      const Tensor many = few.as_strided({copies, 300, 200}, {0, 200, 1});
      EXPECT_TRUE(same_bits({read(nearest(ctx, many, few, {.k = 2}).distances)},
                            {read(nearest(plain, many, few, {.k = 2}).distances)}));
      copies *= 2;
    }
  }
}

}  // namespace
}  // namespace pullback::test
