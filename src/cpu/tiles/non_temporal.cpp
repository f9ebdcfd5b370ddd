#include "cpu/tiles/non_temporal.h"

#include <bit>

#include "cpu/tiles/buffer.h"

namespace pullback::cpu {
namespace {

/// How far a store may linger, in lines.
constexpr int kReach = 7;

std::int64_t address_of(const std::byte* data) { return std::bit_cast<std::intptr_t>(data); }
int line_in_page(std::int64_t address) { return (address & (kPageBytes - 1)) / kLineBytes; }

/// The bits of the lines from `first` to `last` away from that of `address`.
std::uint64_t lines_near(std::int64_t address, int first, int last) {
  return std::rotl((2ULL << (last - first)) - 1, line_in_page(address) + first);
}

}  // namespace

bool worth_non_temporal(const Shape& extents, std::span<const Operand* const> operands) {
  std::int64_t total = 0;
  for (const Operand* operand : operands) {
    if (!*operand) continue;
    std::int64_t bytes = operand->element_bytes();
    for (int axis = 0; axis < extents.size(); ++axis) {
      if (operand->strides[axis] != 0) bytes *= extents[axis];
    }
    total += bytes;
  }
  return total >= kNonTemporalBytes;
}

void PageOffsets::add_input(const std::byte* input) { add_load(address_of(input)); }

void PageOffsets::add_load(std::int64_t address) {
  bad_for_stores_ |= lines_near(address, 1, kReach);
}

void PageOffsets::add_store(std::int64_t address) {
  bad_for_loads_ |= lines_near(address, -kReach, -1);
  bad_for_stores_ |= lines_near(address, -1, 1);
}

bool PageOffsets::add_if_direct(const std::byte* output) {
  const std::int64_t address = address_of(output);
  const bool is_first = bad_for_loads_ == 0;
  const bool is_clear = (bad_for_stores_ & lines_near(address, 0, 0)) == 0;
  if (address % kLineBytes != 0 || !(is_first || is_clear)) return false;
  add_store(address);
  return true;
}

NonTemporalStore PageOffsets::add_output(std::byte* output, std::byte* buffer) {
  const std::int64_t head = -address_of(output) & (kLineBytes - 1);
  const std::int64_t first_line = address_of(output) + head;
  std::int64_t lag = (kReach + 1) * kLineBytes;
  while (lag < kPageBytes && (bad_for_stores_ & lines_near(first_line - lag, 0, 0)) != 0) {
    lag += kLargestBlockBytes;
  }
  add_store(first_line - lag);

  const std::uint64_t bad = bad_for_stores_ | std::rotl(bad_for_loads_, int(lag / kLineBytes));
  buffer += (std::countr_one(bad) * kLineBytes - address_of(buffer)) & (kPageBytes - 1);
  add_store(address_of(buffer));
  add_load(address_of(buffer) - lag);
  return {buffer, output, head, lag};
}

}  // namespace pullback::cpu
