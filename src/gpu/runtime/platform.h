#pragma once

// The names and instructions that are CUDA's or HIP's own. The rest of gpu/ is written against this
// header and the part of the CUDA runtime that it renames for HIP. The tests put a stand-in for it
// on the include path.

#include <algorithm>
#include <cstdint>

#if defined(__HIP__)
#include <hip/hip_bfloat16.h>
#include <hip/hip_runtime.h>

#define cudaDeviceCanAccessPeer hipDeviceCanAccessPeer
#define cudaErrorMemoryAllocation hipErrorOutOfMemory
#define cudaError_t hipError_t
#define cudaFreeAsync hipFreeAsync
#define cudaGetDevice hipGetDevice
#define cudaGetDeviceCount hipGetDeviceCount
#define cudaGetErrorString hipGetErrorString
#define cudaGetLastError hipGetLastError
#define cudaLaunchKernel hipLaunchKernel
#define cudaMallocFromPoolAsync hipMallocFromPoolAsync
#define cudaMemAccessDesc hipMemAccessDesc
#define cudaMemAccessFlagsProtReadWrite hipMemAccessFlagsProtReadWrite
#define cudaMemAllocationTypePinned hipMemAllocationTypePinned
#define cudaMemLocationTypeDevice hipMemLocationTypeDevice
#define cudaMemPoolAttrReleaseThreshold hipMemPoolAttrReleaseThreshold
#define cudaMemPoolCreate hipMemPoolCreate
#define cudaMemPoolProps hipMemPoolProps
#define cudaMemPoolSetAccess hipMemPoolSetAccess
#define cudaMemPoolSetAttribute hipMemPoolSetAttribute
#define cudaMemPool_t hipMemPool_t
#define cudaMemcpyAsync hipMemcpyAsync
#define cudaMemcpyDeviceToDevice hipMemcpyDeviceToDevice
#define cudaMemcpyDeviceToHost hipMemcpyDeviceToHost
#define cudaMemcpyHostToDevice hipMemcpyHostToDevice
#define cudaMemcpyPeerAsync hipMemcpyPeerAsync
#define cudaStreamCaptureMode hipStreamCaptureMode
#define cudaStreamCaptureModeRelaxed hipStreamCaptureModeRelaxed
#define cudaStreamCaptureStatus hipStreamCaptureStatus
#define cudaStreamCaptureStatusNone hipStreamCaptureStatusNone
#define cudaStreamIsCapturing hipStreamIsCapturing
#define cudaStreamLegacy nullptr
#define cudaStreamPerThread hipStreamPerThread
#define cudaStreamSynchronize hipStreamSynchronize
#define cudaStream_t hipStream_t
#define cudaSuccess hipSuccess
#define cudaThreadExchangeStreamCaptureMode hipThreadExchangeStreamCaptureMode
#else
#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#endif

// Since sm_80 each conversion is one instruction, which spares the build these long headers.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace pullback::gpu {

#if !defined(__HIP__)
/// From the driver that the runtime has loaded, or null. A library that linked to the driver would
/// not load without one.
inline void* driver_symbol(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return driver != nullptr ? dlsym(driver, name) : nullptr;
}
#endif

template <class Args>
cudaError_t launch_kernel(void (*kernel)(Args), unsigned blocks, unsigned threads,
                          cudaStream_t stream, const Args& args) {
  void* argument = const_cast<Args*>(&args);
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), dim3(blocks), dim3(threads),
                          &argument, 0, stream);
}

}  // namespace pullback::gpu

#if defined(__CUDACC__) || defined(__HIP__)

#define PULLBACK_DEVICE __device__ __attribute__((always_inline)) inline
#define PULLBACK_OUT_OF_LINE __device__ __attribute__((noinline))
#define PULLBACK_UNROLLED _Pragma("unroll")
#define PULLBACK_ROLLED _Pragma("unroll 1")

// A kernel is compiled to use so few registers that `resident` blocks of `threads` share a
// multiprocessor. Its one argument stays in constant memory, even where its address is taken.
#if defined(__HIP__)
#define PULLBACK_KERNEL_OF(threads, resident) __global__ __launch_bounds__(threads)
#define PULLBACK_ARGUMENT const
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800  // Turing's holds only 1,024 threads.
#define PULLBACK_KERNEL_OF(threads, resident) \
  __global__ __launch_bounds__(threads, std::min(resident, 1024 / (threads)))
#define PULLBACK_ARGUMENT const __grid_constant__
#else
#define PULLBACK_KERNEL_OF(threads, resident) __global__ __launch_bounds__(threads, resident)
#define PULLBACK_ARGUMENT const __grid_constant__
#endif
#define PULLBACK_KERNEL(resident) PULLBACK_KERNEL_OF(kThreads, resident)

namespace pullback::gpu {

PULLBACK_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
PULLBACK_DEVICE int block_size() { return static_cast<int>(blockDim.x); }
PULLBACK_DEVICE std::uint32_t block_index() { return blockIdx.x; }
PULLBACK_DEVICE std::uint32_t grid_size() { return gridDim.x; }
PULLBACK_DEVICE void barrier() { __syncthreads(); }
/// A barrier that tells whether the condition holds in any thread.
PULLBACK_DEVICE bool any_in_block(bool condition) { return __syncthreads_or(condition) != 0; }

// These two join an aligned run of `lanes` threads, a power of two up to 32, which lies in one warp
// of either size. The rest of the warp may be anywhere else.
#if defined(__HIP__)
template <class T>
PULLBACK_DEVICE T shuffle_xor(T value, int distance, int /*lanes*/) {
  return __shfl_xor(value, distance);
}
PULLBACK_DEVICE void sync_lanes(int /*lanes*/) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
#else
PULLBACK_DEVICE unsigned lane_mask(int lanes) {
  return ~0U >> (32 - lanes) << (threadIdx.x & (32 - lanes));
}
template <class T>
PULLBACK_DEVICE T shuffle_xor(T value, int distance, int lanes) {
  return __shfl_xor_sync(lane_mask(lanes), value, distance);
}
PULLBACK_DEVICE void sync_lanes(int lanes) { __syncwarp(lane_mask(lanes)); }
#endif

/// The block's one T, uninitialised.
template <class T>
PULLBACK_DEVICE T& shared() {
  __shared__ T memory;
  return memory;
}

/// Hides a value from the optimiser, so that what follows from it is not hoisted out of a loop and
/// held in registers.
PULLBACK_DEVICE std::uint32_t opaque(std::uint32_t value) {
#if defined(__HIP__)
  asm volatile("" : "+v"(value));
#else
  asm volatile("" : "+r"(value));
#endif
  return value;
}

/// Makes the optimiser keep an address in global memory, and not work it out again at each use.
template <class T>
PULLBACK_DEVICE T* settled(T* address) {
#if !defined(__HIP__)
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

// Two loads of 16 bytes that should find them in the cache: of what many threads read, and of what
// this one has read before. `./run gpu-inspect` does not count them as bytes moved.
#if defined(__HIP__)
template <class T>
PULLBACK_DEVICE T load_reused(const T* from) {
  return *from;
}
template <class T>
PULLBACK_DEVICE T load_again(const T* from) {
  return *from;
}
#else
template <class T>
PULLBACK_DEVICE T load_reused(const T* from) {
  uint4 words;
  asm volatile("ld.global.L1::evict_last.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(from));
  return __builtin_bit_cast(T, words);
}
template <class T>
PULLBACK_DEVICE T load_again(const T* from) {
  return __builtin_bit_cast(T, __ldlu(reinterpret_cast<const uint4*>(from)));
}
#endif

// A NaN in `a` stays. Since sm_80 each is one instruction, which keeps a NaN in the limit too.
#if __CUDA_ARCH__ >= 800
inline constexpr bool kMaxKeepsEitherNan = true;
#else
inline constexpr bool kMaxKeepsEitherNan = false;
#endif
__host__ __device__ inline float nan_propagating_max(float a, float low) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(low));
  return a;
#else
  return a < low ? low : a;
#endif
}
__host__ __device__ inline float nan_propagating_min(float a, float high) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(high));
  return a;
#else
  return high < a ? high : a;
#endif
}

// NVIDIA's special-function unit, whose errors math/lanes.h gives. AMD's lanes keep the exact
// forms.
#if defined(__CUDA_ARCH__)
#define PULLBACK_SPECIAL_FUNCTIONS
namespace sfu {
PULLBACK_DEVICE float flushing_exp2(float a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}
PULLBACK_DEVICE float flushing_reciprocal(float a) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}
PULLBACK_DEVICE float flushing_sqrt(float a) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}
// These three keep subnormals, for a few more instructions.
PULLBACK_DEVICE float sqrt(float a) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(a));
  return a;
}
PULLBACK_DEVICE float reciprocal_root(float a) {
  asm("rsqrt.approx.f32 %0, %0;" : "+f"(a));
  return a;
}
PULLBACK_DEVICE float divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
}  // namespace sfu
#endif

// The narrowing conversions round to nearest even, and put `low` in the lower half of the word.
#if defined(__HIP__)
PULLBACK_DEVICE float from_float16(std::uint16_t bits) {
  return __builtin_bit_cast(_Float16, bits);
}
PULLBACK_DEVICE std::uint32_t to_float16(float low, float high) {
  const std::uint32_t upper = __builtin_bit_cast(std::uint16_t, static_cast<_Float16>(high));
  return upper << 16 | __builtin_bit_cast(std::uint16_t, static_cast<_Float16>(low));
}
PULLBACK_DEVICE std::uint32_t to_bfloat16(float low, float high) {
  return std::uint32_t{hip_bfloat16(high).data} << 16 | hip_bfloat16(low).data;
}
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
PULLBACK_DEVICE float from_float16(std::uint16_t bits) {
  return __half2float(__ushort_as_half(bits));
}
PULLBACK_DEVICE std::uint32_t to_float16(float low, float high) {
  return __builtin_bit_cast(std::uint32_t, __half2_raw(__floats2half2_rn(low, high)));
}
PULLBACK_DEVICE std::uint32_t to_bfloat16(float low, float high) {
  return __builtin_bit_cast(std::uint32_t, __nv_bfloat162_raw(__floats2bfloat162_rn(low, high)));
}
#else
PULLBACK_DEVICE float from_float16(std::uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
PULLBACK_DEVICE std::uint32_t to_float16(float low, float high) {
  std::uint32_t word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
PULLBACK_DEVICE std::uint32_t to_bfloat16(float low, float high) {
  std::uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
#endif

}  // namespace pullback::gpu

#else  // The host's compiler sees the plans that kernels read, and no kernel.

#define PULLBACK_UNROLLED
#define PULLBACK_ROLLED

#endif
