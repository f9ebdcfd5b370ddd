#pragma once

// Takes the place of src/gpu/runtime/platform.h, so that the host's compiler can build the real
// kernels and the code that launches them. Only for tests: it is no back end.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "emulator/cuda_runtime.h"
#include "emulator/grid.h"
#include "emulator/launch_log.h"
#include "emulator/sfu.h"
#include "pullback/dtype.h"

#define PULLBACK_DEVICE inline
#define PULLBACK_OUT_OF_LINE
#define PULLBACK_UNROLLED
#define PULLBACK_ROLLED
#define PULLBACK_KERNEL_OF(threads, resident)
#define PULLBACK_KERNEL(resident)
#define PULLBACK_ARGUMENT const
#define PULLBACK_SPECIAL_FUNCTIONS

namespace pullback::gpu {

template <class Args>
cudaError_t launch_kernel(void (*kernel)(Args), unsigned blocks, unsigned threads,
                          cudaStream_t stream, const Args& args) {
  static_assert(sizeof(Args) <= 4096, "the most that every GPU takes");
  if (emulator::launch_log != nullptr) emulator::launch_log->emplace_back(args);
  return emulator::enqueue(blocks, threads, stream, [kernel, args] { kernel(args); });
}

using emulator::barrier;
using emulator::block_index;
using emulator::block_size;
using emulator::driver_symbol;
using emulator::grid_size;
using emulator::sync_lanes;
using emulator::thread_index;
namespace sfu = emulator::sfu;

inline bool any_in_block(bool condition, int line = __builtin_LINE()) {
  static unsigned votes = 0;
  const unsigned before = votes;
  barrier(line);
  votes += condition ? 1 : 0;
  barrier(line);
  return votes != before;
}

template <class T>
T shuffle_xor(T value, int distance, int lanes, int line = __builtin_LINE()) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  const std::uint64_t other =
      emulator::shuffle_xor(std::bit_cast<Bits>(value), distance, lanes, line);
  return std::bit_cast<T>(static_cast<Bits>(other));
}

template <class T>
T& shared() {
  static const char identity = 0;
  return *static_cast<T*>(emulator::shared_memory(&identity, sizeof(T)));
}

inline std::uint32_t opaque(std::uint32_t value) { return value; }
template <class T>
T* settled(T* address) {
  return address;
}

template <class T>
T load_reused(const T* from) {
  return *from;
}
template <class T>
T load_again(const T* from) {
  return *from;
}

inline constexpr bool kMaxKeepsEitherNan = false;
inline float nan_propagating_max(float a, float low) { return a < low ? low : a; }
inline float nan_propagating_min(float a, float high) { return high < a ? high : a; }

inline float from_float16(std::uint16_t bits) { return static_cast<float>(Float16{bits}); }
inline std::uint32_t to_float16(float low, float high) {
  return std::uint32_t{Float16::from(high).bits} << 16 | Float16::from(low).bits;
}
inline std::uint32_t to_bfloat16(float low, float high) {
  return std::uint32_t{BFloat16::from(high).bits} << 16 | BFloat16::from(low).bits;
}

}  // namespace pullback::gpu
