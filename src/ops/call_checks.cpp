// The half of Call that checks inputs and provides outputs.

#include <span>
#include <utility>

#include "ops/call.h"
#include "plan/axes.h"
#include "plan/overlap.h"

namespace pullback {
namespace {

bool lends_layout(const Tensor& model, const Shape& shape) {
  return model.has_values() && model.shape() == shape && !repeats_elements(model);
}

}  // namespace

Call::Call(const Context& ctx, const char* op) : ctx_(ctx), op_(op) {
  launches_.reserve(kUsualLaunches);
}

void Call::use_shape(const char* name, const Tensor& input) {
  if (!input.defined()) refuse(name, " is required, got an undefined tensor");
  if (input.rank() > kMaxRank) {
    refuse("the rank of ", name, " must be at most ", kMaxRank, ", got ", input.rank());
  }
  inputs_.at(input_count_++) = {name, &input, false};
}

void Call::expect_device(const char* name, const Tensor& tensor) const {
  if (tensor.device() != ctx_.device() && ctx_.device() != Device::abstract()) {
    refuse(name, " must be on the call's device, ", ctx_.device(), ", got ", tensor.device());
  }
}

void Call::read_any_dtype(const char* name, const Tensor& input) {
  use_shape(name, input);
  if (!input.has_values()) {
    refuse("the values of ", name, " are needed, got only its shape ", input.shape());
  }
  expect_device(name, input);
  inputs_[input_count_ - 1].is_read = true;
}

DType Call::read(const char* name, const Tensor& input, Accepts dtypes) {
  read_any_dtype(name, input);
  if (!accepts(dtypes, input.dtype())) {
    refuse_type(name,
                dtypes == Accepts::Floats ? " must be float16, bfloat16, float32 or float64"
                                          : " must have a numeric dtype",
                ", got ", input.dtype());
  }
  if (sets_dtype_ == nullptr) sets_dtype_ = &inputs_[input_count_ - 1];
  if (const DType dtype = sets_dtype_->tensor->dtype(); input.dtype() != dtype) {
    refuse_type(name, " must have the dtype of ", sets_dtype_->name, ", ", dtype, ", got ",
                input.dtype());
  }
  return input.dtype();
}

DType Call::read_floats(const char* x_name, const Tensor& x, const char* y_name, const Tensor& y) {
  read(x_name, x, Accepts::Floats);
  read_any_dtype(y_name, y);
  if (y.dtype() == wide_type(x.dtype())) {
    sets_dtype_ = &inputs_[input_count_ - 1];
  } else if (y.dtype() != x.dtype() &&
             !(is_float(y.dtype()) && wide_type(y.dtype()) == x.dtype())) {
    refuse_type(y_name, " must have the dtype of ", x_name, ", ", x.dtype(),
                x.dtype() == DType::Float64   ? ""
                : x.dtype() == DType::Float32 ? ", or be a 16-bit float"
                                              : ", or float32",
                ", got ", y.dtype());
  }
  return sets_dtype_->tensor->dtype();
}

void Call::read_wide_or_same(const char* name, const Tensor& input) {
  read_any_dtype(name, input);
  const DType dtype = sets_dtype_->tensor->dtype();
  if (input.dtype() != dtype && input.dtype() != wide_type(dtype)) {
    refuse_type(name, " must have the dtype of ", sets_dtype_->name, ", ", dtype,
                dtype == wide_type(dtype) ? "" : ", or float32", ", got ", input.dtype());
  }
}

void Call::read_indices(const char* name, const Tensor& input) {
  read_any_dtype(name, input);
  if (input.dtype() != DType::Int64) refuse_type(name, " must be int64, got ", input.dtype());
}

void Call::read_labels(const char* name, const Tensor& input) {
  read_any_dtype(name, input);
  if (input.dtype() != DType::Int32 && input.dtype() != DType::Int64) {
    refuse_type(name, " must be int32 or int64, got ", input.dtype());
  }
}

void Call::expect_shape(const char* name, const Tensor& tensor, const Shape& shape) const {
  if (tensor.shape() != shape) refuse(name, " must have shape ", shape, ", got ", tensor.shape());
}

Shape Call::broadcast(const Shape& x, const Shape& y, const char* names) const {
  Shape result = x.size() >= y.size() ? x : y;
  const Shape& shorter = x.size() >= y.size() ? y : x;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& extent = result[axis + result.size() - shorter.size()];
    if (extent == 1) {
      extent = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != extent) {
      refuse(names, " must broadcast, got shapes ", x, " and ", y);
    }
  }
  named([&] { return element_count(result); });
  return result;
}

void Call::accumulate(const Accumulate& flags, int gradients, int optional) {
  if (const int size = flags.size().value_or(gradients);
      size > gradients || size < gradients - optional) {
    refuse("accumulate must be one flag or have one for each of the ", gradients - optional,
           " gradients, got ", size);
  }
  for (int i = 0; i < gradients; ++i) accumulating_ |= std::uint32_t{flags[i]} << i;
}

bool Call::accumulates(const Tensor& view) const {
  return std::ranges::any_of(std::span(outputs_).first(output_count_), [&](const Output& output) {
    return output.accumulates && view.has_values() && may_overlap(view, output.tensor);
  });
}

void Call::check_supplied(const Output& output, const Shape& shape, DType dtype,
                          std::int64_t unbroadcast_size) const {
  const char* name = output.name;
  const Tensor& out = output.tensor;
  if (!out.has_values()) refuse(name, " must be memory to write to, got only a shape");
  expect_shape(name, out, shape);
  const DType other = output.accumulates ? wide_type(dtype) : dtype;
  if (out.dtype() != dtype && out.dtype() != other) {
    refuse_type(name, " must be ", dtype, other == dtype ? "" : concat(" or ", other), ", got ",
                out.dtype());
  }
  expect_device(name, out);
  if (out.read_only()) refuse(name, " must be writable, got a read-only view");
  if (may_overlap_itself(out)) {
    refuse(name, " must not overlap itself, got shape ", shape, " with strides ", out.strides());
  }
  if (out.device() == Device::abstract()) return;

  for (const Input& input : std::span(inputs_).first(input_count_)) {
    if (!input.is_read || !may_overlap(out, *input.tensor)) continue;
    if (!same_view(out, *input.tensor)) {
      refuse(name, " must not overlap ", input.name, " unless it is the very same view");
    }
    if (out.size() != unbroadcast_size) {
      refuse(name, " must not overlap ", input.name,
             ": a reduction or a broadcast cannot run in place");
    }
  }
  for (const Output& other : std::span(outputs_).first(output_count_)) {
    if (may_overlap(out, other.tensor)) refuse(name, " must not overlap ", other.name);
  }
}

const Tensor& Call::output(const char* name, Tensor* out, const Shape& shape, DType dtype,
                           std::int64_t unbroadcast_size) {
  const auto inputs = std::span(inputs_).first(input_count_);
  const auto model = std::ranges::find_if(
      inputs, [&](const Input& in) { return lends_layout(*in.tensor, shape); });
  return add_output(name, out, shape, dtype, unbroadcast_size,
                    model != inputs.end() ? model->tensor : nullptr);
}

const Tensor& Call::output_like(const Tensor& model, const char* name, Tensor* out,
                                const Shape& shape, DType dtype) {
  return add_output(name, out, shape, dtype, kNeverInPlace,
                    lends_layout(model, shape) ? &model : nullptr);
}

const Tensor& Call::add_output(const char* name, Tensor* out, const Shape& shape, DType dtype,
                               std::int64_t unbroadcast_size, const Tensor* model) {
  const bool accumulates = (std::exchange(accumulating_, accumulating_ >> 1) & 1) != 0;
  if (out == nullptr) return kAbsent;
  if (accumulates && !out->defined()) {
    refuse(name, " must be supplied to accumulate into it, got none");
  }
  if (accumulates && dtype == DType::Bool) {
    refuse_type(name, " must have a numeric dtype to accumulate into it, got ", dtype);
  }
  if (shape.size() > kMaxRank) {
    refuse("the rank of ", name, " must be at most ", kMaxRank, ", got shape ", shape);
  }
  for (const Output& other : std::span(outputs_).first(output_count_)) {
    if (other.destination == out)
      refuse(name, " must not overlap ", other.name, ", got one tensor");
  }

  Output& output = outputs_.at(output_count_);
  output.name = name;
  output.destination = out;
  output.accumulates = accumulates;
  if (out->defined()) {
    output.tensor = *out;
    check_supplied(output, shape, dtype, unbroadcast_size);
  } else {
    std::optional<Strides> strides;
    if (model != nullptr) strides = dense_strides_like(*model);
    output.tensor = named([&] { return Tensor::empty(ctx_, shape, dtype, strides); });
  }
  ++output_count_;
  return output.tensor;
}

}  // namespace pullback
