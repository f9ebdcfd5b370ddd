#pragma once

// Marks a function that is inlined into host code and device code alike.
#if defined(__CUDACC__) || defined(__HIP__)
#define PULLBACK_MATH __host__ __device__ __attribute__((always_inline)) inline
#else
#define PULLBACK_MATH __attribute__((always_inline)) inline
#endif

// The same for a row formula, which calls into its back end and so is never both.
#if defined(__CUDACC__) || defined(__HIP__)
#define PULLBACK_ROW __device__ __attribute__((always_inline)) inline
#else
#define PULLBACK_ROW PULLBACK_MATH
#endif

// Marks its lambdas. On the CPU, cpu/simd/highway.h adds the instruction set.
#ifndef PULLBACK_PASS
#define PULLBACK_PASS __attribute__((always_inline))
#endif
