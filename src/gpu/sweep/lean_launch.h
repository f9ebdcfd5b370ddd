#pragma once

#include <optional>

#include "gpu/sweep/lean_plan.h"
#include "gpu/sweep/partials.h"
#include "pullback/device.h"

namespace pullback::gpu {

/// A sweep's lean kernel. The choice rests on layouts: which axes are reduced, and how each operand
/// lies along the innermost.
class LeanLaunch {
 public:
  /// Nothing if the sweep needs the general kernel.
  static std::optional<LeanLaunch> find(const Sweep& sweep, const LeanFormula& formula);

  const Partials& partials() const { return partials_; }
  void enqueue(Stream stream, std::byte* scratch) const;

 private:
  enum class Walk : std::uint8_t { Map, Rows, Columns, Elements };

  LeanLaunch(const Sweep& sweep, const LeanFormula& formula)
      : sweep_(sweep), formula_(formula), partials_(sweep, 1) {}

  bool is_reduced(int axis) const;
  bool try_packs(const PackKernels& kernels, int bytes);
  bool reduces_long_runs_of_doubles() const;
  bool try_elements();
  bool lay_out(int movable, int lanes);
  bool fits(int in) const;
  void plan_rows();
  bool plan_columns();

  template <class W>
  MapArgs<W> map_args() const;
  template <class W>
  ReduceArgs<W> reduce_args(std::byte* scratch) const;
  template <class W>
  void start_rows(void (*kernel)(RowReduceArgs<W>), Stream stream, std::byte* scratch) const;

  const Sweep& sweep_;
  const LeanFormula& formula_;
  const PackKernels* kernels_ = nullptr;
  Walk walk_ = Walk::Map;
  int lanes_ = 1;
  LatticePlan plan_;
  std::array<LatticeOperand, kMaxInputs> inputs_{};
  std::array<LatticeOperand, kMaxOutputs> outputs_{};

  // As in ReduceArgs.
  std::int64_t sets_ = 1;
  std::int64_t terms_ = 1;
  int group_ = 1;  ///< The threads that share a total, and so the terms in a step.
  Partials partials_;
};

}  // namespace pullback::gpu
