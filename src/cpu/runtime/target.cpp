#include "cpu/runtime/target.h"

#include <algorithm>
#include <atomic>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "core/message.h"

namespace pullback {
namespace cpu {

// CMake defines PULLBACK_HAS_<NAME> for each target that it builds.
namespace avx512 {
extern const Target kTarget;
}
namespace avx2 {
extern const Target kTarget;
}
namespace sse4 {
extern const Target kTarget;
}
namespace neon {
extern const Target kTarget;
}
namespace portable {
extern const Target kTarget;
}

namespace {

#if defined(__x86_64__)
// Every feature that Highway's target attribute names, and those that the compilers take it to
// imply. A virtual machine may mask any one of them.

bool runs_sse4() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("sse3") && __builtin_cpu_supports("ssse3") &&
         __builtin_cpu_supports("sse4.1") && __builtin_cpu_supports("sse4.2") &&
         __builtin_cpu_supports("popcnt");
}

/// Clang's builtin does not know it.
bool has_f16c() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

bool runs_avx2() {
  return runs_sse4() && __builtin_cpu_supports("avx") && __builtin_cpu_supports("avx2") &&
         __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
         __builtin_cpu_supports("bmi2") && has_f16c();
}

[[maybe_unused]] bool runs_avx512() {
  return runs_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw");
}
#endif

std::vector<const Target*> usable_targets() {
  std::vector<const Target*> targets;
#if defined(PULLBACK_HAS_AVX512)
  if (runs_avx512()) targets.push_back(&avx512::kTarget);
#endif
#if defined(PULLBACK_HAS_AVX2)
  if (runs_avx2()) targets.push_back(&avx2::kTarget);
#endif
#if defined(PULLBACK_HAS_SSE4)
  if (runs_sse4()) targets.push_back(&sse4::kTarget);
#endif
#if defined(PULLBACK_HAS_NEON)
  targets.push_back(&neon::kTarget);
#endif
#if defined(PULLBACK_HAS_PORTABLE)
  targets.push_back(&portable::kTarget);
#endif
  return targets;
}

std::atomic<const Target*> chosen = nullptr;

}  // namespace

const Target& current_target() {
  if (chosen == nullptr) {
    const std::vector<const Target*> targets = usable_targets();
    if (targets.empty()) {
      fail(ErrorCode::Device, "this processor has none of the instruction sets of this build");
    }
    chosen = targets.front();
  }
  return *chosen;
}

const Target& narrower_than(const Target& target) {
#if defined(PULLBACK_HAS_AVX512) && defined(PULLBACK_HAS_AVX2)
  if (&target == &avx512::kTarget) return avx2::kTarget;
#endif
  return target;
}

}  // namespace cpu

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const cpu::Target* target : cpu::usable_targets()) names.push_back(target->name);
  return names;
}

std::string_view instruction_set() { return cpu::current_target().name; }

void set_instruction_set(std::string_view name) {
  const std::vector<const cpu::Target*> targets = cpu::usable_targets();
  const auto found = std::ranges::find(targets, name, &cpu::Target::name);
  if (found == targets.end()) {
    fail(ErrorCode::InvalidArgument, "set_instruction_set: name must be one of ",
         join(instruction_sets()), ", got ", quoted(name));
  }
  cpu::chosen = *found;
}

}  // namespace pullback
