// A call's bookkeeping comes from operator new, not from its context. That may fail too.
#include <atomic>
#include <cstdlib>
#include <new>

#include "support/check.h"

namespace {

std::atomic<long> live_blocks = 0;
std::atomic<long> blocks_until_failure = -1;  // It counts down through 0, which fails.

void* take_block(std::size_t bytes, std::size_t alignment) {
  void* data = nullptr;
  if (blocks_until_failure-- == 0 || posix_memalign(&data, alignment, bytes) != 0) {
    throw std::bad_alloc();
  }
  ++live_blocks;
  return data;
}

void release_block(void* data) {
  if (data != nullptr) --live_blocks;
  std::free(data);
}

}  // namespace

void* operator new(std::size_t bytes) { return take_block(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++live_blocks;
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return take_block(bytes, static_cast<std::size_t>(alignment));
}
void operator delete(void* data) noexcept { release_block(data); }
void operator delete(void* data, std::size_t /*bytes*/) noexcept { release_block(data); }
void operator delete(void* data, std::align_val_t /*alignment*/) noexcept { release_block(data); }

namespace pullback::test {
namespace {

/// Whether the call ran out of memory, when that was arranged for after this many blocks.
bool runs_out(const Call& call, Operands& operands, long blocks) {
  const std::vector<Tensor*> outputs = operands.outputs();
  bool ran_out = true;
  blocks_until_failure = blocks;
  try {
    invoke(target().context, call, operands.inputs(), outputs);
    ran_out = false;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::OutOfMemory) << error.what();
  } catch (const std::bad_alloc&) {
    // As from any C++ code. Python sees a MemoryError either way.
  }
  blocks_until_failure = -1;
  return ran_out;
}

TEST(Heap, AFailureAtAnyBlockWritesNothingAndLeaksNothing) {
  for (const Call& call : sample_calls(DType::BFloat16, 70'000)) {
    SCOPED_TRACE(describe(call));
    const std::vector<Array> expected = run(call);
    Operands operands(call, {.outputs = {Layout::Dense, Layout::Allocated}});
    long blocks = 0;
    for (const long before = live_blocks; runs_out(call, operands, blocks); ++blocks) {
      const long after = live_blocks;
      ASSERT_EQ(after, before) << "at block " << blocks;
      ASSERT_TRUE(operands.untouched()) << "at block " << blocks;
    }
    EXPECT_GT(blocks, 0);
    EXPECT_TRUE(same_bits(operands.results(), expected));
  }
}

}  // namespace
}  // namespace pullback::test
