#include "invocation.h"

#include <string>

#include "numpy.h"

namespace pullback::python {
namespace {

constexpr std::array<std::string_view, Invocation::kMaxOutputs> kOutputNames{"out[0]", "out[1]",
                                                                             "out[2]"};

/// The dtype that NumPy would give a Python number, or nothing for another object.
std::optional<DType> number_dtype(nb::handle value) {
  if (PyBool_Check(value.ptr())) return DType::Bool;
  if (PyLong_Check(value.ptr())) return DType::Int64;
  if (PyFloat_Check(value.ptr())) return DType::Float64;
  if (PyComplex_Check(value.ptr())) return DType::Complex128;
  return std::nullopt;
}

}  // namespace

Argument Invocation::next(std::string_view name) {
  if (arguments_.empty()) Argument{op_, name, {}}.refuse(ErrorCode::InvalidType, "is missing");
  const Argument argument{op_, name, arguments_.front()};
  arguments_ = arguments_.subspan(1);
  return argument;
}

Tensor Invocation::view(const Library& library, const Argument& array, nb::object& converted) {
  if (const char* framework = caller_ == Caller::User ? library.tracker(array.value) : nullptr) {
    array.refuse(ErrorCode::InvalidType,
                 "requires grad or is being traced, which this function would lose; use pullback." +
                     std::string(framework));
  }
  std::optional<Tensor> tensor = library.view(array, queue_);
  if (tensor) return *std::move(tensor);
  converted = library.converted(array);
  return library.view(array.with(converted), queue_).value();
}

void Invocation::note_array(const Library& library, nb::handle value, const Tensor& tensor) {
  if (first_.library == nullptr) first_ = {&library, value};
  if (first_with_data_.library == nullptr && tensor.has_values()) {
    first_with_data_ = {&library, value};
    device_ = tensor.device();
  }
}

const Tensor& Invocation::input(const Argument& argument) {
  const Library* library = library_of(argument.value);
  if (library == nullptr && nb::isinstance<Shape>(argument.value)) return shape_input(argument);
  if (argument.value.is_none()) argument.refuse_type("an array");
  Input& input = inputs_.at(input_count_++);
  if (library != nullptr) {
    input.tensor = view(*library, argument, input.converted);
    note_array(*library, argument.value, input.tensor);
  } else if (number_dtype(argument.value)) {
    input.number = argument;
  } else {
    input.tensor = view(numpy_library(), argument, input.converted);
  }
  return input.tensor;
}

const Tensor& Invocation::optional_input(const Argument& argument) {
  return argument.value.is_none() ? inputs_.at(input_count_++).tensor : input(argument);
}

const Tensor& Invocation::shape_input(const Argument& argument) {
  const nb::handle value = argument.value;
  if (value.is_none()) argument.refuse_type("an array or a pullback.Shape");
  const Library* library = library_of(value);
  Shape shape;
  if (nb::isinstance<Shape>(value)) {
    shape = nb::cast<Shape>(value);
  } else if (library != nullptr && !nb::hasattr(value, "shape")) {
    Queue unused;
    shape = library->view(argument, unused).value().shape();
  } else {
    const nb::object array = library != nullptr ? nb::borrow(value) : as_numpy_array(argument);
    shape = argument.with(array.attr("shape")).dims();
  }
  Tensor& tensor = inputs_.at(input_count_++).tensor;
  tensor = Tensor::shape_only(shape);
  if (library != nullptr) note_array(*library, value, tensor);
  return tensor;
}

/// The kernel sees only the copy of a converted output, so it cannot tell what the array overlaps.
void Invocation::check_converted(const Output& output, const Argument& out) const {
  if (output.converted && repeats_elements(output.array)) {
    out.refuse(ErrorCode::InvalidArgument, "must not overlap itself, got a stride of 0");
  }
  for (const Output* other = outputs_.data(); other != &output; ++other) {
    if (other->array && (other->converted || output.converted) &&
        share_memory(other->array, output.array)) {
      out.refuse(ErrorCode::InvalidArgument, "must not overlap another output");
    }
  }
}

Tensor* Invocation::want(std::size_t index, const Argument& out) {
  Output& output = outputs_.at(index);
  output.wanted = true;
  if (out.value.is_none()) return &output.tensor;

  output.supplier = library_of(out.value);
  if (output.supplier == nullptr) out.refuse_type("an array or None");
  if (output.supplier->is_read_only(out.value)) {
    out.refuse(ErrorCode::InvalidArgument, "must be writable, got a read-only array");
  }
  output.array = nb::borrow(out.value);
  output.tensor = view(*output.supplier, out, output.converted);
  check_converted(output, out);
  note_array(*output.supplier, out.value, output.tensor);
  return &output.tensor;
}

Tensor* Invocation::output() { return want(0, next("out")); }

Invocation::Outputs Invocation::read_outputs(std::span<const bool> wanted) {
  const Argument out = next("out");
  tuple_size_ = wanted.size();
  if (!out.value.is_none()) {
    if (!is_tuple_or_list(out.value))
      out.refuse_type("a tuple with an array or None for each output");
    if (nb::len(out.value) != tuple_size_) {
      out.refuse(ErrorCode::InvalidArgument, "must have " + std::to_string(tuple_size_) +
                                                 " entries, got " +
                                                 std::to_string(nb::len(out.value)));
    }
  }
  Outputs result{};
  for (std::size_t i = 0; i < tuple_size_; ++i) {
    if (!wanted[i]) continue;
    const nb::object entry = out.value.is_none() ? nb::none() : nb::object(out.value[i]);
    result.at(i) = want(i, {op_, kOutputNames.at(i), entry});
  }
  return result;
}

Invocation::Outputs Invocation::gradients(std::size_t most, std::size_t possible) {
  const Argument needs = next("needs");
  if (!is_tuple_or_list(needs.value)) needs.refuse_type("a tuple of flags");
  const std::size_t count = nb::len(needs.value);
  if (count < 2 || count > most) {
    needs.refuse(ErrorCode::InvalidArgument, std::string("must have ") +
                                                 (most > 2 ? "2 or 3" : "2") + " flags, got " +
                                                 describe(needs.value));
  }
  std::array<bool, kMaxOutputs> wanted{};
  for (std::size_t i = 0; i < count; ++i) {
    wanted.at(i) = needs.with(needs.value[i]).flag() && i < possible;
  }
  return read_outputs(std::span(wanted).first(count));
}

Context Invocation::context() const {
  if (device_.backend == Backend::Abstract) return Context::abstract();
  const Library* lender = first_with_data_.library;
  if (device_.backend == Backend::Cuda) {
    const Context ctx = Context::cuda(device_.index, queue_.stream.value_or(nullptr));
    const std::shared_ptr<Allocator> allocator = lender->allocator(device_);
    return allocator ? ctx.with_allocator(allocator) : ctx;
  }
  const bool may_lend = caller_ == Caller::Framework && lender != nullptr;
  auto threads = may_lend ? lender->threads() : nullptr;
  return threads ? Context::cpu().with_parallel_for(std::move(threads)) : Context::cpu();
}

void Invocation::fill_numbers(const Context& ctx) {
  const std::span inputs = std::span(inputs_).first(input_count_);
  std::optional<DType> dtype;
  for (const Input& input : inputs) {
    if (input.tensor.has_values()) {
      dtype = input.tensor.dtype();
      break;
    }
    if (input.number) dtype = std::max(dtype, number_dtype(input.number->value));
  }
  for (Input& input : inputs) {
    if (!input.number) continue;
    const Scalar value = input.number->scalar();
    try {
      input.tensor = full(ctx, {}, value, {.dtype = dtype});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::InvalidArgument) throw;
      input.number->refuse(error.code(), "must be a value of " + std::string(name(dtype.value())) +
                                             ", got " + describe(input.number->value));
    }
  }
}

/// Returns whether the library made all that the caller did not supply.
bool Invocation::allocate_outputs(const Library& library, const Kernel& kernel) {
  const auto is_missing = [](const Output& output) { return output.wanted && !output.array; };
  if (std::ranges::none_of(outputs_, is_missing)) return true;
  kernel(Context::abstract());
  for (Output& output : outputs_) {
    if (!is_missing(output)) continue;
    output.array = library.empty({op_, "the result", {}}, output.tensor, device_);
    if (!output.array) output.tensor = {};
  }
  return std::ranges::none_of(outputs_, is_missing);
}

nb::object Invocation::finish(Output& output, const Array& sibling) {
  if (!output.wanted) return nb::none();
  if (!output.array) return sibling.library->wrap(output.tensor, sibling.value, queue_);
  if (output.converted) output.array[nb::ellipsis()] = output.converted;
  if (output.supplier != nullptr) output.supplier->mark_written(output.array);
  return output.array;
}

nb::object Invocation::run_kernel(const Kernel& kernel) {
  // The library of an array that gave only its shape may not reach another device.
  Array sibling = device_.backend == Backend::Cpu ? first_ : first_with_data_;
  if (sibling.library == nullptr) sibling.library = &numpy_library();

  Context ctx = context();
  fill_numbers(ctx);
  if (!allocate_outputs(*sibling.library, kernel) && caller_ == Caller::Framework) {
    if (auto allocator = sibling.library->allocator(device_)) ctx = ctx.with_allocator(allocator);
  }
  {
    const nb::gil_scoped_release unlocked;
    kernel(ctx);
  }
  nb::object result;
  if (tuple_size_ == 0) {
    result = finish(outputs_[0], sibling);
  } else {
    result = tuple_of(tuple_size_, [&](std::size_t i) { return finish(outputs_[i], sibling); });
  }
  if (queue_.must_drain) {
    const nb::gil_scoped_release unlocked;
    ctx.synchronize();
  }
  return result;
}

}  // namespace pullback::python
