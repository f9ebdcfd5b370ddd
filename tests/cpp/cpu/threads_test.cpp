// Results do not depend on the threads that compute them, or on the state of the one that calls.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <thread>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

/// Calls that are large enough to be shared among threads, and what one thread gives for them.
class Threads : public testing::Test {
 protected:
  void record(DType dtype, Index elements) {
    calls_ = sample_calls(dtype, elements);
    set_num_threads(1);
    expected_.clear();
    for (const Call& call : calls_) expected_.push_back(run(call));
    set_num_threads(3);
  }

  /// Of every `step`th call.
  testing::AssertionResult repeats(const Context& ctx, std::size_t first = 0,
                                   std::size_t step = 1) const {
    for (std::size_t i = first; i < calls_.size(); i += step) {
      testing::AssertionResult same =
          same_bits(run(calls_[i], {.outputs = {Layout::Allocated}}, ctx), expected_[i]);
      if (!same) return same << "\nfor " << describe(calls_[i]);
    }
    return testing::AssertionSuccess();
  }

  void TearDown() override { set_num_threads(threads_before_); }

 private:
  int threads_before_ = get_num_threads();
  std::vector<Call> calls_;
  std::vector<std::vector<Array>> expected_;
};

TEST_F(Threads, AnyNumberGivesTheSameBits) {
  for (const DType dtype : {DType::Float32, DType::BFloat16, DType::Float64, DType::Complex64}) {
    record(dtype, dtype == DType::Float32 ? 600'000 : 150'000);
    for (const int threads : {2, 3, 11}) {
      set_num_threads(threads);
      EXPECT_EQ(get_num_threads(), threads);
      EXPECT_TRUE(repeats(Context::cpu())) << threads << " threads";
    }
  }
}

TEST_F(Threads, EightMayCallAtOnce) {
  record(DType::Float32, 150'000);
  std::vector<std::jthread> callers;
  for (std::size_t i = 0; i < 8; ++i) {
    callers.emplace_back([this, i] { EXPECT_TRUE(repeats(Context::cpu(), i % 4, 4)); });
  }
  for (const int threads : {2, 5, 1, 3}) set_num_threads(threads);
}

TEST_F(Threads, AChildMayForkWhileAnotherThreadIsInAKernel) {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "ThreadSanitizer allows no new threads after such a fork";
#endif
  record(DType::Float32, 150'000);
  const Context ctx = Context::cpu();
  const Tensor x = full(ctx, {300'000}, 1);
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) p_norm(ctx, swiglu(ctx, x, x));
  });
  constexpr std::size_t kChildren = 6;
  for (std::size_t i = 0; i < kChildren; ++i) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(300);  // Ends a child that hangs.
      _exit(repeats(ctx, i, kChildren) ? 0 : 1);
    }
    int status = 0;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_EQ(status, 0);
  }
}

TEST_F(Threads, EightMayAddAndFindKernelsAtOnce) {
  const auto add_and_find = [](int thread) {
    for (const DType dtype : kAllDTypes) {
      const KernelKey key{"raced_" + std::to_string(thread) + target().name, Backend::Abstract,
                          dtype};
      register_kernel(key, find_kernel({"copy"}));
      EXPECT_TRUE(find_kernel(key));
    }
  };
  const std::size_t before = kernels().size();
  std::array<std::jthread, 8> callers;
  for (int thread = 0; std::jthread & caller : callers)
    caller = std::jthread(add_and_find, thread++);
  for (std::jthread& caller : callers) caller.join();
  EXPECT_EQ(kernels().size(), before + callers.size() * kAllDTypes.size());
}

/// Wakes the pool and takes blocks from the cache. Ends the process at once if the result is wrong.
void call_on_the_pool() {
  const Context ctx = Context::cpu();
  if (*p_norm(ctx, full(ctx, {500, 500}, 2)).data<float>() != 1000) _exit(1);
}

/// Leaves the pool alive, a caller at work, and one more call to be made during exit.
[[noreturn]] void exit_in_mid_call() {
  alarm(300);  // Ends a process that hangs.
  std::atexit(call_on_the_pool);
  set_num_threads(3);
  static std::atomic<bool> called = false;
  std::thread([] {
    while (true) {
      call_on_the_pool();
      called = true;
    }
  }).detach();
  while (!called) std::this_thread::yield();
  std::exit(7);
}

TEST(Exit, IsCleanWithThePoolAliveAndAtWork) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, in which nothing has run yet.
  EXPECT_EXIT(exit_in_mid_call(), testing::ExitedWithCode(7), "^$");
}

/// Claims many threads, and then either starts them or runs only the last task.
class OwnParallelFor : public ParallelFor {
 public:
  explicit OwnParallelFor(bool drops_tasks) : drops_tasks_(drops_tasks) {}

  int threads() const override { return 5; }
  void run(int count, const Task& task) override {
    ++runs;
    std::vector<std::jthread> workers;
    for (int i = drops_tasks_ ? count - 1 : 0; i < count; ++i) workers.emplace_back(task, i);
  }

  std::atomic<int> runs = 0;

 private:
  bool drops_tasks_;
};

TEST_F(Threads, TheCallersOwnGiveTheSameBits) {
  record(DType::Float32, 150'000);
  for (const bool drops_tasks : {false, true}) {
    const auto own = std::make_shared<OwnParallelFor>(drops_tasks);
    EXPECT_TRUE(repeats(Context::cpu().with_parallel_for(own)));
    EXPECT_GT(own->runs, 0);
  }
}

TEST_F(Threads, ASmallCallStaysOnItsOwn) {
  const auto own = std::make_shared<OwnParallelFor>(false);
  for (const Call& call : sample_calls(DType::Float32, 1))
    run(call, {}, Context::cpu().with_parallel_for(own));
  EXPECT_EQ(own->runs, 0);
}

TEST_F(Threads, TheirNumberIsAtLeastOne) {
  EXPECT_TRUE(throws(kArgument, {"set_num_threads", "0"}, [] { set_num_threads(0); }));
}

/// The rounding mode, with x86's flush-to-zero and exception masks.
std::pair<int, unsigned> float_mode() {
#ifdef __SSE2__
  return {std::fegetround(), _mm_getcsr() & ~_MM_EXCEPT_MASK};
#else
  return {std::fegetround(), 0};
#endif
}

void set_strange_mode(int rounding) {
  std::fesetround(rounding);
#ifdef __SSE2__
  constexpr unsigned kFlushToZero = 0x8040;
  constexpr unsigned kTraps = _MM_MASK_INVALID | _MM_MASK_DIV_ZERO | _MM_MASK_OVERFLOW;
  _mm_setcsr((_mm_getcsr() | kFlushToZero) & ~kTraps & ~_MM_EXCEPT_MASK);
#endif
}

TEST(FloatMode, ChangesNoResultAndIsKept) {
  for (const DType dtype :
       {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64, DType::Complex64}) {
    std::vector<Call> calls = sample_calls(dtype, dtype == DType::Float32 ? 100'000 : 500);
    const Real subnormal = format_of(dtype).smallest_normal / 4;
    const Array tiny = Random().values(dtype, {40}, subnormal);
    calls.push_back({"add", {tiny, tiny}});
    calls.push_back(
        {"full", {}, {{"shape", Dims{3}}, {"value", double(subnormal)}, {"dtype", dtype}}});
    if (is_float(dtype)) {
      calls.push_back({"p_norm", {tiny}, {{"p", 0.3}}});
      calls.push_back({"layer_norm", {tiny}, {{"eps", 0.0}}});
      calls.push_back({"rms_norm", {tiny}, {{"eps", 1e-40}}});
      calls.push_back({"gated", {tiny}, {{"alpha", 0.7}, {"limit", 0.1}, {"offset", 0.3}}});
    }

    for (const Call& call : calls) {
      const std::vector<Array> expected = run(call);
      for (const int rounding : {FE_UPWARD, FE_TOWARDZERO}) {
        Operands operands(call, {});
        std::fenv_t usual;
        std::fegetenv(&usual);
        set_strange_mode(rounding);
        const auto before = float_mode();
        invoke(target().context, call, operands.inputs(), operands.outputs());
        const auto after = float_mode();
        std::fesetenv(&usual);
        EXPECT_EQ(after, before) << describe(call);
        EXPECT_TRUE(same_bits(operands.results(), expected)) << describe(call);
      }
    }
  }
}

}  // namespace
}  // namespace pullback::test
