#include "support/check.h"

#include <algorithm>
#include <sstream>

#include "reference/reference.h"
#include "support/indexing.h"

namespace pullback::test {
namespace {

Layout layout_at(const std::vector<Layout>& layouts, std::size_t index) {
  return layouts[std::min(index, layouts.size() - 1)];
}

std::string describe(const Placement& placement) {
  std::ostringstream text;
  text << "inputs";
  for (const Layout layout : placement.inputs) text << " " << name(layout);
  text << "; outputs";
  for (const Layout layout : placement.outputs) text << " " << name(layout);
  for (const auto& [output, input] : placement.in_place) {
    text << "; output " << output << " over input " << input;
  }
  return text.str();
}

/// The axes longer than 1, outermost first.
std::vector<int> axis_order(const Shape& shape, const Strides& strides) {
  std::vector<int> axes;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  std::stable_sort(axes.begin(), axes.end(),
                   [&](int a, int b) { return std::abs(strides[a]) > std::abs(strides[b]); });
  return axes;
}

/// That of the first input with this shape and no zero stride, or else row-major.
std::vector<int> promised_axis_order(const Shape& shape, const std::vector<Tensor>& inputs) {
  for (const Tensor& input : inputs) {
    if (!input.has_values() || input.shape() != shape) continue;
    std::vector<int> order = axis_order(shape, input.strides());
    if (order.empty() || input.strides()[order.back()] != 0) return order;
  }
  return axis_order(shape, dense_strides(shape));
}

/// The inputs that may lend an output their axis order.
std::vector<Tensor> layout_models(const std::string& op, std::size_t output,
                                  const std::vector<Tensor>& inputs) {
  if (op == "cdist" || op == "nearest" || (op == "cross_entropy" && output == 1)) return {};
  if (op == "cdist_grad" || op == "nearest_grad") return {inputs.at(output)};
  return inputs;
}

Tensor stand_in(const Array& without_values) {
  return without_values.defined() ? Tensor::shape_only(without_values.shape()) : Tensor();
}

bool failed_often() {
  constexpr int kEnough = 6;
  const testing::TestInfo* test = testing::UnitTest::GetInstance()->current_test_info();
  return test->result()->total_part_count() >= kEnough;
}

/// The elements that the kernels visit.
Index work(const Call& call) {
  const Array& x = call.input(0);
  const Array& y = call.input(1);
  if (is_row_op(call.forward_op())) return x.size();
  if (call.has("shape")) return std::max(x.size(), std::abs(product(call.dims("shape"))));
  if (call.op.starts_with("cdist") || call.op == "nearest") {
    return x.size() * y.shape()[y.shape().size() - 2];
  }
  return std::max({x.size(), y.size(), product(broadcast(x.shape(), y.shape()))});
}

Array random_grad(const Call& call, const Array& result, Random& random) {
  const bool may_be_wide =
      call.op == "p_norm" || call.op.ends_with("dist") || call.op == "cross_entropy";
  const DType dtype = is_float(result.dtype()) ? result.dtype() : call.inputs[0].dtype();
  return random.operand(may_be_wide && random.one_in(3) ? wide_type(dtype) : dtype, result.shape());
}

}  // namespace

Placement random_placement(const Call& call, Random& random) {
  // Kernels have their fastest paths where all operands agree, so that must be common.
  const Layout usual = random.one_in(2) ? Layout::Dense : random.pick(kLayouts);
  const int odds = random.one_in(2) ? 2 : 12;
  const auto next = [&] { return random.one_in(odds) ? random.pick(kLayouts) : usual; };
  Placement placement{{}, {}};
  do placement.inputs.push_back(next());
  while (placement.inputs.size() < call.inputs.size());
  while (placement.outputs.size() < call.output_count()) {
    const bool optional = call.is_backward() ? call.output_count() > 1
                                             : call.op != "nearest" && !placement.outputs.empty();
    placement.outputs.push_back(optional && random.one_in(4) ? Layout::Unwanted
                                : random.one_in(4)           ? Layout::Allocated
                                                             : next());
  }
  return placement;
}

Operands::Operands(const Call& call, const Placement& placement)
    : op_(call.op),
      placement_(placement),
      outputs_(call.output_count()),
      predicted_(call.output_count()) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Array& array = call.inputs[i];
    const Layout layout = layout_at(placement.inputs, i);
    const bool overwritten = std::any_of(placement.in_place.begin(), placement.in_place.end(),
                                         [&](const auto& pair) { return pair.second == i; });
    if (!array.has_values()) {
      inputs_.push_back(stand_in(array));
    } else if (overwritten) {
      inputs_.push_back(written_.emplace_back(array, layout, Placed::Access::Writable).tensor());
    } else {
      inputs_.push_back(read_.emplace_back(array, layout).tensor());
    }
  }

  invoke(Context::abstract(), call, inputs_, outputs());
  predicted_.swap(outputs_);
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const Tensor& like = predicted_[i];
    const Layout layout = layout_at(placement.outputs, i);
    if (placement.in_place.contains(i)) {
      outputs_[i] = inputs_[placement.in_place.at(i)];
    } else if (like.defined() && layout != Layout::Allocated) {
      outputs_[i] = written_.emplace_back(like.dtype(), like.shape(), layout).tensor();
    }
  }
}

std::vector<Tensor*> Operands::outputs() {
  std::vector<Tensor*> pointers;
  for (Tensor& output : outputs_) {
    const bool wanted = layout_at(placement_.outputs, pointers.size()) != Layout::Unwanted;
    pointers.push_back(wanted ? &output : nullptr);
  }
  return pointers;
}

void Operands::check_allocated(std::size_t output) const {
  const Tensor& tensor = outputs_[output];
  EXPECT_EQ(tensor.device(), target().context.device());
  EXPECT_EQ(to_string(tensor.strides()), to_string(predicted_[output].strides()))
      << "the abstract call gave output " << output << " other strides";
  if (tensor.size() == 0) return;
  const std::vector<int> order =
      promised_axis_order(tensor.shape(), layout_models(op_, output, inputs_));
  Index stride = tensor.size();
  const bool as_promised = std::all_of(order.begin(), order.end(), [&](int axis) {
    return tensor.strides()[axis] == (stride /= tensor.shape()[axis]);
  });
  EXPECT_TRUE(as_promised) << "output " << output << " has strides " << to_string(tensor.strides());
}

std::vector<Array> Operands::results() const {
  for (const Placed& input : read_) EXPECT_TRUE(input.unchanged()) << "an input was written";
  for (const Placed& output : written_) EXPECT_TRUE(output.guards_intact());
  std::vector<Array> arrays(outputs_.size());
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (!outputs_[i].defined()) continue;
    arrays[i] = read(outputs_[i]);
    if (layout_at(placement_.outputs, i) == Layout::Allocated) check_allocated(i);
  }
  return arrays;
}

bool Operands::untouched() const {
  return std::all_of(read_.begin(), read_.end(), std::mem_fn(&Placed::unchanged)) &&
         std::all_of(written_.begin(), written_.end(), std::mem_fn(&Placed::unchanged));
}

std::vector<Array> run(const Call& call, const Placement& placement, const Context& ctx) {
  SCOPED_TRACE(describe(call) + " with " + describe(placement));
  try {
    Operands operands(call, placement);
    invoke(ctx, call, operands.inputs(), operands.outputs());
    return operands.results();
  } catch (const Error& error) {
    ADD_FAILURE() << "refused: " << error.what();
    return {};
  }
}

std::vector<Array> check(const Call& call, const Placement& placement) {
  return check_each(call, {placement});
}

std::vector<Array> check_each(const Call& call, const std::vector<Placement>& placements) {
  if (!fits_target(work(call)) || failed_often()) return {};
  std::vector<Array> results;
  std::vector<Expected> expected;
  for (const Placement& placement : placements) {
    results = run(call, placement);
    if (results.empty()) return {};
    if (expected.empty()) expected = reference(call);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (layout_at(placement.outputs, i) == Layout::Unwanted) continue;
      if (const std::string fault = expected[i].fault_in(results[i]); !fault.empty()) {
        ADD_FAILURE() << describe(call) << " with " << describe(placement) << "\noutput " << i
                      << ": " << fault;
      }
    }
  }
  return results;
}

void check_with_backward(const Call& call, const Placement& placement) {
  const std::vector<Array> results = check(call, placement);
  if (results.empty() || !has_backward(call)) return;
  const Array grad = Random().values(call.inputs[0].dtype(), results[0].shape());
  Call backward = backward_of(call, grad, results);
  if (call.op == "add_rms_norm") {
    backward.inputs.push_back(Random(2).values(grad.dtype(), grad.shape()));
  }
  std::vector placements{placement};
  // The saved stats are used only if the loss is not wanted.
  if (call.op == "cross_entropy") {
    placements.push_back({placement.inputs, {placement.outputs[0], Layout::Unwanted}});
  }
  check_each(backward, placements);
}

bool takes_step(Random& random) { return random.one_in(target().thinning); }

void sweep(const Call& call, Random& random) {
  // Its own generator, so that the steps that are taken change none of the others.
  Random own(random.between(0, 1 << 30));
  if (!takes_step(own)) return;
  const std::vector<Array> results = check(call, random_placement(call, own));
  if (results.empty() || !has_backward(call)) return;
  const Array grad = random_grad(call, results[0], own);
  Call backward = call.op == "nearest" || own.one_in(2) ? backward_of(call, grad, results)
                                                        : backward_of(call, grad);
  if (call.op == "add_rms_norm" && !own.one_in(4)) {
    backward.inputs.push_back(own.operand(grad.dtype(), grad.shape()));
  }
  check(backward, random_placement(backward, own));
}

testing::AssertionResult same_bits(const std::vector<Array>& a, const std::vector<Array>& b) {
  if (a.size() != b.size()) return testing::AssertionFailure() << "the outputs differ in number";
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (const std::string fault = Expected(b[i]).fault_in(a[i]); !fault.empty()) {
      return testing::AssertionFailure() << "output " << i << ": " << fault;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_near(const Array& actual, const std::vector<Real>& values) {
  for (Index i = 0; i < std::ssize(values); ++i) {
    const Real last_places = (size_of(actual.dtype()) == 2 ? 1 : 4);
    const Real tolerance = 1e-6 + last_places * format_of(actual.dtype()).ulp(values[i]);
    if (actual.size() == std::ssize(values) && std::abs(actual[i] - values[i]) <= tolerance)
      continue;
    return testing::AssertionFailure() << testing::PrintToString(actual.to_vector());
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult throws(ErrorCode code, const std::vector<std::string>& words,
                                const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.code() != code) {
      return testing::AssertionFailure() << "code " << static_cast<int>(error.code()) << ", not "
                                         << static_cast<int>(code) << ": " << message;
    }
    for (const std::string& word : words) {
      if (message.find(word) != std::string::npos) continue;
      return testing::AssertionFailure() << "no \"" << word << "\" in: " << message;
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

testing::AssertionResult refuses(const Call& call, ErrorCode code, std::vector<std::string> words) {
  words.push_back(call.op + ": ");
  std::vector<Tensor> inputs;
  for (const Array& input : call.inputs)
    inputs.push_back(input.has_values() ? place(input) : stand_in(input));
  std::array<Tensor, 3> out;
  for (const Context& ctx : {target().context, Context::abstract()}) {
    testing::AssertionResult thrown = throws(code, words, [&] {
      invoke(ctx, call, inputs, {out.data(), &out[1], &out[2]});
    });
    if (!thrown) return thrown << "\nfor " << describe(call) << " on " << to_string(ctx.device());
  }
  if (std::none_of(out.begin(), out.end(), std::mem_fn(&Tensor::defined)))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << describe(call) << " set an output";
}

}  // namespace pullback::test
