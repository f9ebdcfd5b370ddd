#include "kernel.h"

#include <string>
#include <unordered_map>

namespace pullback::python {
namespace {

Schema::Value read_value(const Schema::Attribute& declared, const Argument& given) {
  if (takes_none(declared) && given.value.is_none()) return Schema::kNone;
  switch (declared.type) {
    case Schema::Type::Flag:
      return std::int64_t{given.flag()};
    case Schema::Type::Integer:
      return given.integer();
    case Schema::Type::Real:
      return given.real();
    case Schema::Type::Number:
      return given.scalar();
    case Schema::Type::Dims:
      return given.dims();
    case Schema::Type::DType:
      return given.dtype();
    case Schema::Type::Text:
      return std::string(given.text("a string"));
    case Schema::Type::Flags:
      return given.flags();
    case Schema::Type::Functors:
      break;
  }
  return given.functors();
}

}  // namespace

const OpKernel& OpKernel::named(std::string_view name) {
  // Never destroyed, since it would outlive the interpreter.
  static const auto& all = *[] {
    auto* kernels = new std::unordered_map<std::string_view, OpKernel>();
    for (const Schema& schema : schemas()) kernels->emplace(schema.name, schema);
    return kernels;
  }();
  const auto found = all.find(name);
  if (found == all.end()) fail(ErrorCode::NotFound, "no op is named ", name);
  return found->second;
}

OpKernel::OpKernel(const Schema& schema) : schema_(schema) {
  for (const Schema::Attribute& attribute : schema.attributes) {
    attribute_keys_.push_back(interned(std::string(attribute.name).c_str()));
  }
  for (const Schema::Output& output : schema.outputs) {
    std::optional<std::size_t>& input = differentiated_.emplace_back();
    for (std::size_t i = 0; i < schema.inputs.size(); ++i) {
      if (output.name == concat("d", schema.inputs[i].name)) input = i;
    }
  }
}

void OpKernel::read_attributes(nb::handle given, Values& values) const {
  values.reserve(attribute_keys_.size());
  for (std::size_t i = 0; i < attribute_keys_.size(); ++i) {
    const Schema::Attribute& declared = schema_.attributes[i];
    const Argument argument{schema_.name, declared.name,
                            PyDict_GetItem(given.ptr(), attribute_keys_[i].ptr())};
    if (argument.value.is_valid()) {
      values.push_back(read_value(declared, argument));
    } else if (declared.otherwise) {
      values.push_back(*declared.otherwise);
    } else {
      argument.refuse(ErrorCode::InvalidType, "is missing");
    }
  }
}

bool OpKernel::reads(std::size_t input, const Values& attributes) const {
  const Schema::Input& declared = schema_.inputs[input];
  return declared.role != Schema::Role::Shape &&
         (declared.is_read == nullptr || declared.is_read({schema_, {}, attributes, {}}));
}

std::size_t OpKernel::returned_outputs(const Values& attributes) const {
  const BoundArguments bound(schema_, {}, attributes, {});
  return std::ranges::count_if(schema_.outputs, [&](const Schema::Output& output) {
    return !output.optional || (!output.requested_by.empty() && bound.flag(output.requested_by));
  });
}

}  // namespace pullback::python
