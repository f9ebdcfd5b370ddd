#include "c_api/invocation.h"

#include <cstring>

#include "c_api/callers_context.h"
#include "core/dlpack_codes.h"
#include "registry/binding.h"

namespace pullback::c_api {
namespace {

std::string_view name_of(const Schema::Output& output) {
  return output.name == "result" ? "out" : output.name;
}

Shape checked_shape(const DLTensor& given) {
  if (given.ndim < 0 || given.ndim > kMaxRank) {
    fail(ErrorCode::InvalidArgument, "ndim must be from 0 to ", kMaxRank, ", got ", given.ndim);
  }
  if (given.ndim > 0 && given.shape == nullptr) {
    fail(ErrorCode::InvalidArgument, "shape must not be NULL");
  }
  return std::span(given.shape, given.ndim);
}

DType checked_dtype(DLDataType given) {
  if (const std::optional<DType> dtype = dlpack::dtype_for(given)) return *dtype;
  fail(ErrorCode::InvalidType, "there is no dtype with the code ", int{given.code}, ", ",
       int{given.bits}, " bits and ", given.lanes, " lanes");
}

Device checked_device(const DLDevice& given) {
  int type = 0;  // C may store any int in an enum, which C++ may not load as one.
  std::memcpy(&type, &given.device_type, sizeof type);
  if (const std::optional<Device> device = dlpack::device_for(type, given.device_id))
    return *device;
  fail(ErrorCode::InvalidArgument, "device_type must be kDLCPU or ",
       dlpack::kGpu == kDLCUDA ? "kDLCUDA" : "kDLROCM", ", got ", type);
}

Tensor checked_view(const DLTensor& given) {
  const Shape shape = checked_shape(given);
  ViewOptions options{.device = checked_device(given.device)};
  if (given.strides != nullptr) options.strides = std::span(given.strides, given.ndim);
  auto* data = static_cast<std::byte*>(given.data);
  return Tensor::view(data != nullptr ? data + given.byte_offset : nullptr,
                      checked_dtype(given.dtype), shape, std::move(options));
}

}  // namespace

Invocation::Invocation(std::string_view op, Operands inputs, Operands outputs)
    : schema_(*find_schema(op)), inputs_(inputs.size()) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Schema::Input& input = schema_.inputs[i];
    const DLTensor* given = std::data(inputs)[i];
    if (given == nullptr && !input.optional) refuse(input.name, " must not be NULL");
    if (given == nullptr) continue;
    inputs_[i] = named(input.name, [&] {
      const Shape shape = checked_shape(*given);
      const bool lacks_values = given->data == nullptr && element_count(shape) > 0;
      const bool is_a_shape =
          input.role == Schema::Role::Shape || (input.is_read != nullptr && lacks_values);
      return is_a_shape ? Tensor::shape_only(shape) : checked_view(*given);
    });
  }

  view_outputs(outputs);
  attributes_.reserve(schema_.attributes.size());
  for (const Schema::Attribute& declared : schema_.attributes) {
    attributes_.push_back(declared.otherwise.value_or(Schema::kNone));
  }
  describe_output();
}

void Invocation::view_outputs(Operands outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const DLTensor* given = std::data(outputs)[i];
    if (given == nullptr) continue;
    const Schema::Output& output = schema_.outputs[i];
    outputs_.at(i) = named(name_of(output), [&] { return checked_view(*given); });

    // The op would leave the gradient of an absent input unwritten.
    const auto input =
        std::ranges::find(schema_.inputs, output.name.substr(1), &Schema::Input::name);
    if (!output.optional && input != schema_.inputs.end() &&
        !inputs_[input - schema_.inputs.begin()].defined()) {
      refuse(output.name, " must be NULL when ", input->name, " is NULL");
    }
  }
  if (std::ranges::any_of(outputs_, &Tensor::defined)) return;
  std::vector<std::string_view> names;
  std::ranges::transform(schema_.outputs, std::back_inserter(names), name_of);
  refuse(names.size() > 1 ? "at least one of " : "", join(names), " must not be NULL");
}

std::size_t Invocation::place_of(std::string_view attribute) const {
  return std::ranges::find(schema_.attributes, attribute, &Schema::Attribute::name) -
         schema_.attributes.begin();
}

/// The output is always supplied, so it stands for the attributes `shape` and `dtype`.
void Invocation::describe_output() {
  const Tensor& out = outputs_.front();
  if (place_of("shape") < attributes_.size()) attribute("shape") = out.shape();
  if (place_of("dtype") == attributes_.size() || inputs_.empty() || !out.defined()) return;
  const DType given = inputs_.front().dtype();
  if (out.dtype() == given || out.dtype() == wide_type(given)) attribute("dtype") = out.dtype();
}

void Invocation::set(std::string_view name, const char* text) {
  if (text == nullptr) refuse(name, " must not be NULL");
  attribute(name) =
      bind_attribute(schema_.name, schema_.attributes.at(place_of(name)), std::string(text));
}

void Invocation::set(std::string_view name, PullbackAxes axes) {
  if (axes.count < 0 || axes.count > kMaxRank) {
    refuse(name, "->count must be from 0 to ", kMaxRank, ", got ", axes.count);
  }
  if (axes.count > 0 && axes.values == nullptr) refuse(name, "->values must not be NULL");
  attribute(name) = Dims(std::span(axes.values, axes.count));
}

void Invocation::set(std::string_view name, PullbackScalar scalar) {
  const auto [real, imag, integer] = scalar;
  if (integer != 0 && (real != 0 || imag != 0)) {
    refuse(name, ".real and .imag must be 0 if .integer is not, got ", Scalar(real), " and ",
           Scalar(imag));
  }
  attribute(name) = integer != 0 ? Scalar(integer)
                    : imag != 0  ? Scalar(std::complex(real, imag))
                                 : Scalar(real);
}

void Invocation::accumulate(std::uint32_t bits, int gradients) {
  if (bits >> gradients != 0) {
    refuse("accumulate has a bit for a gradient that this op does not have, got ", bits);
  }
  Dims flags;
  for (int i = 0; i < gradients; ++i) flags.push_back(bits >> i & 1);
  attribute("accumulate") = Accumulate(flags);
}

/// A GPU if any operand is on one. The op refuses the others, unless it is a copy.
Device Invocation::device() const {
  for (const std::span<const Tensor> tensors : {std::span<const Tensor>(outputs_), {inputs_}}) {
    for (const Tensor& tensor : tensors) {
      if (tensor.device().backend == Backend::Cuda) return tensor.device();
    }
  }
  return Device::cpu();
}

void Invocation::run(const PullbackContext* context) {
  std::array<Tensor*, kMaxOutputs> wanted{};
  std::ranges::transform(outputs_, wanted.begin(),
                         [](Tensor& out) { return out.defined() ? &out : nullptr; });
  CallersContext callers(schema_.name, context);
  const Device where = device();
  const Context ctx = named(where, [&] { return callers.on(where); });
  schema_.run(ctx, {schema_, inputs_, attributes_, wanted});
}

}  // namespace pullback::c_api
