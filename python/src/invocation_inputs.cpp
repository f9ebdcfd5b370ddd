// The part of Invocation that reads arrays, numbers and shapes.

#include <string>
#include <utility>

#include "invocation.h"
#include "numpy.h"

namespace pullback::python {
namespace {

/// The dtype that NumPy would give a Python number, or nothing for another object.
std::optional<DType> number_dtype(nb::handle value) {
  if (PyBool_Check(value.ptr())) return DType::Bool;
  if (PyLong_Check(value.ptr())) return DType::Int64;
  if (PyFloat_Check(value.ptr())) return DType::Float64;
  if (PyComplex_Check(value.ptr())) return DType::Complex128;
  return std::nullopt;
}

bool is_spelled_like_a_shape(nb::handle value) {
  if (PyLong_CheckExact(value.ptr())) return true;
  if (!is_tuple_or_list(value) || nb::len(value) > kMaxRank) return false;
  for (const nb::handle item : value) {
    if (!is_integer(item)) return false;
  }
  return true;
}

[[noreturn]] void refuse_bare_shape(const Argument& argument) {
  argument.refuse(ErrorCode::InvalidType,
                  "could be data or a shape, so it must be an array or a pullback.Shape, got " +
                      describe(argument.value));
}

}  // namespace

Tensor Invocation::view(const Library& library, const Argument& array, nb::object& converted) {
  if (caller_ == Caller::User) {
    if (std::exchange(asked_, &library) != &library) is_tracing_ = library.is_tracing();
    if (const char* framework = library.tracker(array.value, is_tracing_)) {
      array.refuse(ErrorCode::InvalidType,
                   concat("requires grad or is being traced, which this function would lose; ",
                          "use pullback.", framework));
    }
  }
  std::optional<Tensor> tensor = library.view(array, queue_);
  if (tensor) return *std::move(tensor);
  converted = library.converted(array);
  tensor = library.view(array.with(converted), queue_);
  if (!tensor) array.refuse(ErrorCode::InvalidType, "has no memory of its own");
  return *std::move(tensor);
}

void Invocation::note_array(const Library& library, const Argument& array, const Tensor& tensor) {
  if (first_.library == nullptr) first_ = {&library, array.value};
  if (!tensor.has_values()) return;
  if (first_with_data_.library == nullptr) {
    first_with_data_ = {&library, array.value};
    device_ = tensor.device();
    if (first_.library == &library) first_ = first_with_data_;
  }
  nb::object device = library.committed_device(array.value);
  if (!device) return;
  if (committed_ && !committed_.equal(device)) {
    array.refuse(
        ErrorCode::InvalidArgument,
        "must be on the call's device, " + describe(committed_) + ", got " + describe(device));
  }
  committed_ = std::move(device);
  if (first_.library == &library) first_.value = array.value;
}

Tensor Invocation::read_values(Input& input) {
  const Argument& argument = input.argument;
  if (const Library* library = library_of(argument.value)) {
    Tensor tensor = view(*library, argument, input.converted);
    note_array(*library, argument, tensor);
    return tensor;
  }
  if (nb::isinstance<Shape>(argument.value)) return read_shape(argument);
  if (argument.value.is_none()) argument.refuse_type("an array");
  input.is_number = number_dtype(argument.value).has_value();
  return input.is_number ? Tensor() : view(numpy_library(), argument, input.converted);
}

Tensor Invocation::read_shape(const Argument& argument) {
  const nb::handle value = argument.value;
  if (value.is_none()) argument.refuse_type("an array or a pullback.Shape");
  if (nb::isinstance<Shape>(value)) return Tensor::shape_only(nb::cast<Shape>(value));
  const Library* library = library_of(value);
  Shape shape;
  if (library != nullptr && !nb::hasattr(value, "shape")) {
    Queue unused;
    shape = library->view(argument, unused).value().shape();
  } else {
    const nb::object array = library != nullptr ? nb::borrow(value) : as_numpy_array(argument);
    shape = argument.with(array.attr("shape")).dims();
  }
  Tensor tensor = Tensor::shape_only(shape);
  if (library != nullptr) note_array(*library, argument, tensor);
  return tensor;
}

Tensor Invocation::read_input(std::size_t index) {
  const Schema::Input& declared = schema_.inputs[index];
  Input& input = inputs_[index];
  const nb::handle value = input.argument.value;
  if (declared.optional && value.is_none()) return {};
  if (caller_ != Caller::User && PyTuple_Check(value.ptr())) {
    return Tensor::shape_only(input.argument.dims());
  }
  if (declared.role == Schema::Role::Shape || declared.is_read != nullptr) {
    input.may_be_shape = is_spelled_like_a_shape(value);
    // Every library's shapes are tuples, or lists of a type of its own.
    if (input.may_be_shape && is_tuple_or_list(value) && !PyList_CheckExact(value.ptr())) {
      refuse_bare_shape(input.argument);
    }
  }
  return kernel_.reads(index, attributes_) ? read_values(input) : read_shape(input.argument);
}

std::optional<Tensor> Invocation::read_plain_input(std::size_t index) {
  const Argument& argument = inputs_[index].argument;
  const Library* library = library_of(argument.value);
  if (library == nullptr) {
    const Schema::Input& declared = schema_.inputs[index];
    const bool may_be_shape = declared.role == Schema::Role::Shape || declared.is_read != nullptr;
    if (may_be_shape && PyTuple_Check(argument.value.ptr())) return read_input(index);
    return declared.optional && argument.value.is_none() ? std::optional(Tensor()) : std::nullopt;
  }
  std::optional<Tensor> tensor = library->view_if_plain(argument, queue_);
  if (!tensor) return tensor;
  note_array(*library, argument, *tensor);
  if (tensor->device() != device_) return std::nullopt;
  return needs_no_cast(schema_.inputs[index].role, tensor->dtype()) ? tensor : std::nullopt;
}

bool Invocation::needs_no_cast(Schema::Role role, DType dtype) {
  switch (role) {
    case Schema::Role::Values:
      if (!dtype_) dtype_ = dtype;
      return dtype == dtype_ && accepts(schema_.dtypes, dtype);
    case Schema::Role::WideOrSame:
      return !dtype_ || dtype == dtype_ || dtype == wide_type(*dtype_);
    case Schema::Role::Labels:
      return dtype == DType::Int32 || dtype == DType::Int64;
    default:
      return true;
  }
}

void Invocation::fill_numbers(const Context& ctx) {
  std::optional<DType> dtype;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (tensors_[i].has_values()) {
      dtype = tensors_[i].dtype();
      break;
    }
    if (inputs_[i].is_number) dtype = std::max(dtype, number_dtype(inputs_[i].argument.value));
  }
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputs_[i].is_number) continue;
    const Argument& number = inputs_[i].argument;
    const Scalar value = number.scalar();
    const Schema::Role role = schema_.inputs[i].role;
    const DType own = role == Schema::Role::Labels   ? DType::Int64
                      : role == Schema::Role::Values ? dtype.value()
                                                     : wide_type(dtype.value());
    try {
      tensors_[i] = full(ctx, {}, value, {.dtype = own});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::InvalidArgument) throw;
      number.refuse(error.code(), "must be a value of " + std::string(name(own)) + ", got " +
                                      describe(number.value));
    }
  }
}

/// A list of integers, or one integer, is data unless the op would take it as a shape too.
void Invocation::refuse_ambiguous_shapes() {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputs_[i].may_be_shape) continue;
    std::vector<Tensor> as_shape(tensors_.begin(), tensors_.end());
    const std::vector<Tensor*> unwanted(wanted_.size());
    try {
      as_shape[i] = Tensor::shape_only(inputs_[i].argument.dims());
      schema_.run(Context::abstract(), {schema_, as_shape, attributes_, unwanted});
    } catch (const Error&) {
      continue;
    }
    refuse_bare_shape(inputs_[i].argument);
  }
}

}  // namespace pullback::python
