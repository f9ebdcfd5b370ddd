#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "pullback/error.h"
#include "support/call.h"
#include "support/placement.h"
#include "support/random.h"
#include "support/row_calls.h"
#include "support/target.h"

namespace pullback::test {

/// The layouts of a call's operands. The last of each list goes for those after it too.
struct Placement {
  std::vector<Layout> inputs{Layout::Dense};
  std::vector<Layout> outputs{Layout::Dense};
  std::map<std::size_t, std::size_t> in_place{};  ///< From an output to the input it overwrites.
};

inline Placement everything(Layout layout) { return {{layout}, {layout}}; }
Placement random_placement(const Call& call, Random& random);

/// A call's operands on the target. Supplied outputs take their shapes from an abstract call.
class Operands {
 public:
  Operands(const Call& call, const Placement& placement);

  const std::vector<Tensor>& inputs() const { return inputs_; }
  std::vector<Tensor*> outputs();

  /// After the call. Fails the test if an input or a guard changed, or an output was laid out
  /// against the rule. Outputs that were not written are absent.
  std::vector<Array> results() const;
  bool untouched() const;

 private:
  void check_allocated(std::size_t output) const;

  std::string op_;
  Placement placement_;
  std::vector<Placed> read_;
  std::vector<Placed> written_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Tensor> predicted_;
};

std::vector<Array> run(const Call& call, const Placement& placement = {},
                       const Context& ctx = target().context);

/// Runs the call and holds its outputs to the reference. Returns them, or nothing if the call is
/// too large for the target or the test has already failed many times.
std::vector<Array> check(const Call& call, const Placement& placement = {});

/// The same for several placements, with one reference. Returns the outputs of the last.
std::vector<Array> check_each(const Call& call, const std::vector<Placement>& placements);

/// Checks a call and its backward on a random gradient.
void check_with_backward(const Call& call, const Placement& placement = {});

/// One step of a sweep: the same, with random layouts, wanted outputs and saved results. A slow
/// target runs only some.
void sweep(const Call& call, Random& random);

/// Whether the target runs this step of a sweep.
bool takes_step(Random& random);

testing::AssertionResult same_bits(const std::vector<Array>& a, const std::vector<Array>& b);

/// Against published values, which have six decimals: within those, or the dtype's last places.
testing::AssertionResult is_near(const Array& actual, const std::vector<Real>& values);

inline constexpr ErrorCode kArgument = ErrorCode::InvalidArgument;
inline constexpr ErrorCode kType = ErrorCode::InvalidType;

/// Passes if `action` throws an Error with this code, whose message holds each of `words`.
testing::AssertionResult throws(ErrorCode code, const std::vector<std::string>& words,
                                const std::function<void()>& action);

/// The same for a call, on the target and in an abstract context. The message must also start with
/// the op, and no output may have been set.
testing::AssertionResult refuses(const Call& call, ErrorCode code, std::vector<std::string> words);

}  // namespace pullback::test
