#pragma once

#include "cpu/simd/highway.h"

// What the SIMD sources provide for Target, which documents each.
namespace pullback::cpu::PULLBACK_TARGET {

void gather(const MatrixView& from, std::int64_t rows, std::int64_t columns, std::byte* to);
void scatter(const std::byte* from, std::int64_t pitch, std::int64_t rows, std::int64_t columns,
             const MatrixView& to);
void copy_band(const MatrixView& from, std::int64_t rows, std::int64_t bytes, const Windows& kept,
               const MatrixView& to);
void copy_row_non_temporal(const std::byte* from, std::byte* to, std::int64_t bytes,
                           std::int64_t begin, std::int64_t end);
void store_fence();
void widen(DType from, const std::byte* narrow, std::byte* wide, std::int64_t count);
void narrow(DType to, const std::byte* wide, std::byte* narrow, std::int64_t count);
void add_row(const MatrixView& from, std::int64_t count, const MatrixView& to);
void cast_row(const MatrixView& from, std::int64_t count, const MatrixView& to, bool non_temporal);

void distances(const Context& ctx, const Distances& launch);
void distances_grad(const Context& ctx, const DistancesGrad& launch);
void both_grads(const Context& ctx, const DistancesGrad& launch);  ///< With `other_sums`.
void nearest(const Context& ctx, const Nearest& launch, std::byte* scratch);
void nearest_grad(const Context& ctx, const NearestGrad& launch, std::byte* scratch);

}  // namespace pullback::cpu::PULLBACK_TARGET
