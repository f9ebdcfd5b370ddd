// Any op and its backward, on views that may overlap in any way. What the rules forbid must be
// refused with nothing written, and what is accepted must give the reference's values.
#include <algorithm>
#include <map>
#include <utility>

#include "forward.h"
#include "pullback/functors.h"
#include "reference/reference.h"
#include "rules.h"
#include "scene.h"
#include "support/indexing.h"
#include "support/placement.h"
#include "support/row_calls.h"
#include "support/target.h"
#include "trials.h"

namespace pullback::test {
namespace {

using Operand = Scene::Operand;

/// In rising order of strictness.
enum class Verdict { Allowed, Open, Forbidden };

Verdict on_sharing(const Operand& a, const Operand& b) {
  if (a.block != b.block || a.view.is_clear_of(b.view)) return Verdict::Allowed;
  return a.view.overlaps(b.view) ? Verdict::Forbidden : Verdict::Open;
}

Tensor unplaced(const Array& input) {
  if (input.has_values()) return Tensor::abstract(input.shape(), input.dtype());
  return input.defined() ? Tensor::shape_only(input.shape()) : Tensor();
}

/// The outputs without their data, or the refusal.
std::optional<std::string> predict(const Call& call, std::vector<Tensor>& outputs) {
  std::vector<Tensor> inputs(call.inputs.size());
  std::transform(call.inputs.begin(), call.inputs.end(), inputs.begin(), unplaced);
  outputs.resize(3);
  return refusal_of([&] {
    invoke(Context::abstract(), call, inputs, {outputs.data(), &outputs[1], &outputs[2]});
  });
}

void expect_refusal(const Call& call) {
  std::vector<Tensor> outputs;
  const auto refusal = predict(call, outputs);
  if (!refusal || !refusal->starts_with(call.op + ": ")) {
    report(describe(call), " gave ", refusal.value_or("no error"));
  }
}

/// A valid call, with its operands in a scene.
class PlacedCall {
 public:
  PlacedCall(Call call, Index walked, Random& random)
      : call_(std::move(call)), walked_(walked), scene_(random) {
    if (const auto refusal = predict(call_, outputs_)) fail("was refused: ", *refusal);
    for (std::size_t i = 0; i < call_.inputs.size(); ++i) {
      inputs_.push_back(unplaced(call_.inputs[i]));
      if (call_.inputs[i].has_values()) read_.emplace(i, scene_.add_input(call_.inputs[i]));
    }
    for (std::size_t i = 0; i < call_.output_count(); ++i) {
      const Tensor like = std::exchange(outputs_[i], {});
      const bool optional = call_.is_backward() || (i > 0 && call_.op == kFused);
      wanted_.push_back(optional && random.one_in(5) ? nullptr : &outputs_[i]);
      if (wanted_[i] == nullptr || !like.defined() || random.one_in(5)) continue;
      written_.emplace(i, scene_.add_output(like.dtype(), like.shape()));
    }
    scene_.build();
    for (const auto& [i, input] : read_) inputs_[i] = scene_.tensor(input);
    for (const auto& [i, output] : written_) outputs_[i] = scene_.tensor(output);
  }

  /// With the values that its inputs have now.
  const Call& call() const { return call_; }

  /// The outputs, or none if the call was rightly refused or could not be made.
  std::vector<Array> check() {
    if (!take_overwritten_values()) return {};
    const auto refusal = refusal_of([&] { invoke(target().context, call_, inputs_, wanted_); });
    if (verdict() == (refusal ? Verdict::Allowed : Verdict::Forbidden)) {
      fail("gave ", refusal.value_or("no error"));
    }
    std::vector<Operand> may_change;
    for (const auto& [i, output] : written_) {
      if (!refusal) may_change.push_back(output);
    }
    if (scene_.changed_outside(may_change)) fail("wrote where it must not");
    return refusal ? std::vector<Array>() : checked_results();
  }

 private:
  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    report(describe(call_), scene_.describe(), "\n", parts...);
  }

  /// Inputs that overlap change each other. That spoils row numbers and saved results.
  bool take_overwritten_values() {
    const bool has_saved = call_.inputs.size() > (call_.op == "p_norm_grad" ? 2 : 3);
    for (const auto& [i, input] : read_) {
      const Array now = read(inputs_[i]);
      if (now == call_.inputs[i]) continue;
      for (const auto& [j, other] : read_) {
        if (has_saved || other.view.dtype != input.view.dtype) return false;
      }
      call_.inputs[i] = now;
    }
    return true;
  }

  bool is_reduction(std::size_t output) const {
    if (call_.op == "cross_entropy") return true;
    if (call_.is_normalization() || call_.op == "cross_entropy_grad") {
      return call_.is_backward() && output > 0;
    }
    return call_.op == "p_norm" || call_.op == "dist" || call_.op.starts_with("cdist") ||
           call_.op.starts_with("nearest");
  }

  Verdict on_overwriting(std::size_t written, std::size_t index) const {
    const Operand& output = written_.at(written);
    const Operand& input = read_.at(index);
    const Verdict sharing = on_sharing(output, input);
    if (sharing != Verdict::Forbidden) return sharing;
    const bool may_be_unread = call_.has("functors") && call_.is_backward() && index != 2;
    if (may_be_unread || walked_ == 0) return Verdict::Open;
    if (!output.view.is_same_as(input.view) || product(output.view.shape) != walked_) {
      return Verdict::Forbidden;
    }
    // A reduction may be of one term.
    return is_reduction(written) ? Verdict::Open : Verdict::Allowed;
  }

  Verdict verdict() const {
    Verdict worst = Verdict::Allowed;
    for (const auto& [i, output] : written_) {
      if (output.view.overlaps_itself()) return Verdict::Forbidden;
      if (!output.nested) worst = std::max(worst, Verdict::Open);
      for (const auto& [j, other] : written_) {
        if (j < i) worst = std::max(worst, on_sharing(output, other));
      }
      for (const auto& [j, input] : read_) worst = std::max(worst, on_overwriting(i, j));
    }
    return worst;
  }

  std::vector<Array> checked_results() const {
    const std::vector<Expected> expected = reference(call_);
    std::vector<Array> results(wanted_.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (wanted_[i] == nullptr) continue;
      if (outputs_[i].defined()) results[i] = read(outputs_[i]);
      const std::string fault = expected[i].fault_in(results[i]);
      if (!fault.empty()) fail("output ", i, ": ", fault);
    }
    return results;
  }

  Call call_;
  Index walked_;  // The number of elements that the operands broadcast to.
  Scene scene_;
  std::map<std::size_t, Operand> read_;
  std::map<std::size_t, Operand> written_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Tensor*> wanted_;
};

/// Keeps only one of the sets of values that the fused backward can work from.
void choose_saved_values(Call& backward, const std::vector<Array>& results, Random& random) {
  const SavedValues kept = random.pick(Functors(backward.functors()).backward_needs());
  if (kept.intermediate && !results[1].defined()) return;
  std::vector<Array>& in = backward.inputs;
  if (!kept.x) in[0] = Array::shape_only(in[0].shape());
  if (!kept.y) in[1] = Array::shape_only(in[1].shape());
  if (kept.result) in.push_back(results[0]);
  if (kept.intermediate) in.insert(in.end(), {Array(), results[1]});
}

}  // namespace

void try_call(Random& random) {
  const Call proposed =
      any_forward(random, random.one_in(40) ? 20'000 : Index{4} << random.between(0, 8));
  std::vector<Shape> shapes;
  for (const Array& input : proposed.inputs) shapes.push_back(input.shape());
  const std::optional<Shape> walked = shape_walked(proposed, shapes);
  if (!walked) return expect_refusal(proposed);
  if (product(*walked) > 100'000) return;

  PlacedCall placed(proposed, product(*walked), random);
  const std::vector<Array> results = placed.check();
  const Call& forward = placed.call();
  if (results.empty() || !has_backward(forward)) return;

  const DType dtype = forward.inputs[0].dtype();
  const Shape& shape = results[0].shape();
  const bool saves = forward.op == "nearest" || random.one_in(2);
  const Array grad = random.operand(dtype, shape);
  Call backward = backward_of(forward, grad, saves ? results : std::vector<Array>());
  if (forward.op == kFused && saves) choose_saved_values(backward, results, random);
  PlacedCall(backward, product(*walked), random).check();

  const Shape wrong = tampered(shape, random);
  const bool any_shape_serves =
      forward.op.starts_with("tri") || forward.op.starts_with("expand") || forward.op == "rope";
  if (wrong != shape && !any_shape_serves) {
    expect_refusal(backward_of(forward, Array(dtype, wrong), results));
  }
}

}  // namespace pullback::test
