#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "support/target.h"

namespace pullback::test {
namespace {

/// Keeps no blocks, so that a sanitizer sees each one's bounds, and fills them with NaN, so that
/// nothing can count on zeros or on an earlier call's results.
class PoisoningAllocator : public Allocator {
 public:
  void* allocate(std::size_t bytes, std::size_t alignment, Stream /*stream*/) override {
    return std::memset(::operator new(bytes, std::align_val_t(alignment)), 0xff, bytes);
  }
  void deallocate(void* data, std::size_t /*bytes*/, std::size_t alignment,
                  Stream /*stream*/) noexcept override {
    ::operator delete(data, std::align_val_t(alignment));
  }
};

std::shared_ptr<void> allocate_aligned(std::size_t bytes) {
  constexpr std::align_val_t kAlignment{64};
  return {::operator new(bytes, kAlignment),
          [](void* data) { ::operator delete(data, kAlignment); }};
}

std::shared_ptr<void> allocate_before_unmapped_page(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (bytes + page - 1) / page * page;
  void* start =
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  std::byte* end = static_cast<std::byte*>(start) + usable;
  mprotect(end, page, PROT_NONE);
  return {end - bytes, [=](void* /*data*/) { munmap(start, usable + page); }};
}

}  // namespace

Target cpu_target() {
  const bool guard_pages = std::getenv("PULLBACK_TEST_GUARD_PAGES") != nullptr;
  Target cpu{.name = std::string(instruction_set()),
             .context = Context::cpu().with_allocator(std::make_shared<PoisoningAllocator>()),
             .allocate = guard_pages ? allocate_before_unmapped_page : allocate_aligned,
             .upload = std::memcpy,
             .download = std::memcpy};
  if (const char* most = std::getenv("PULLBACK_TEST_MAX_ELEMENTS"))
    cpu.max_elements = std::stoll(most);
  if (const char* odds = std::getenv("PULLBACK_TEST_THINNING")) cpu.thinning = std::stoi(odds);
  return cpu;
}

}  // namespace pullback::test
