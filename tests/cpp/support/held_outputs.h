#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "reference/reference.h"
#include "support/check.h"

namespace pullback::test {

/// The outputs of a backward, with contents.
struct HeldOutputs {
  /// Output i is added to if bit i of `flags` is set, and has the wide type if that of `wide` is
  /// too.
  HeldOutputs(Call backward, unsigned flags, unsigned wide = 0, const Placement& placement = {})
      : call(std::move(backward)), operands(call, placement), pointers(operands.outputs()) {
    Random random(7);
    Dims each;
    for (std::size_t i = 0; i < pointers.size(); ++i) {
      Array& contents = held.emplace_back();
      if (i >= call.gradient_count()) continue;
      each.push_back(flags >> i & 1);
      if (pointers[i] == nullptr || !pointers[i]->defined() || each.back() == 0) continue;
      if (placement.in_place.contains(i)) {
        contents = call.inputs[placement.in_place.at(i)];
        continue;
      }
      const DType dtype = pointers[i]->dtype();
      contents =
          random.values((wide >> i & 1) != 0 ? wide_type(dtype) : dtype, pointers[i]->shape());
      *pointers[i] =
          placed.emplace_back(contents, placement.outputs.back(), Placed::Access::Writable)
              .tensor();
    }
    call.attributes["accumulate"] = flags == kAll ? Attribute(Scalar(1)) : Attribute(each);
  }

  std::vector<Array> run() {
    invoke(target().context, call, operands.inputs(), pointers);
    for (const Placed& output : placed) EXPECT_TRUE(output.guards_intact());
    return operands.results();
  }

  void check() {
    const std::vector<Array> results = run();
    const std::vector<Expected> gradients = reference(call);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (pointers[i] == nullptr) continue;
      const Expected sum = held[i].defined() ? gradients[i].added_to(held[i]) : gradients[i];
      EXPECT_EQ(sum.fault_in(results[i]), "") << "output " << i << " of " << describe(call);
    }
  }

  bool untouched() const {
    return operands.untouched() && std::ranges::all_of(placed, &Placed::unchanged);
  }

  static constexpr unsigned kAll = ~0U;

  Call call;
  Operands operands;
  std::vector<Tensor*> pointers;
  std::vector<Array> held;
  std::vector<Placed> placed;
};

}  // namespace pullback::test
