#pragma once

#include <cfenv>
#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace pullback {

enum class Subnormals : std::uint8_t { Kept, Flushed };

/// While it lives, this thread rounds to nearest and traps nothing, whatever the caller had set.
/// Loops flush subnormals, each of which can cost a hundred cycles.
class FloatMode {
 public:
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

#if defined(__x86_64__)
  explicit FloatMode(Subnormals subnormals) : saved_(_mm_getcsr()) {
    constexpr unsigned kFlushInputsAndResults = 0x8040;
    _mm_setcsr(_MM_MASK_MASK | (subnormals == Subnormals::Flushed ? kFlushInputsAndResults : 0));
  }
  ~FloatMode() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#else
  /// Other processors take subnormals at full speed.
  explicit FloatMode(Subnormals /*subnormals*/) {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~FloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace pullback
