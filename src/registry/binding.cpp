#include "registry/binding.h"

namespace pullback {
namespace {

struct AttributeReader {
  template <class T>
  const T& as(const char* kind) const {
    if (const T* value = std::get_if<T>(&given)) return *value;
    fail(ErrorCode::InvalidType, op, ": the attribute ", name, " must be a ", kind);
  }

  std::int64_t integer() const {
    const auto& number = as<Scalar>("number");
    if (const auto* value = std::get_if<std::int64_t>(&number.value())) return *value;
    fail(ErrorCode::InvalidType, op, ": ", name, " must be an integer, got ", number);
  }

  double real() const {
    const auto& number = as<Scalar>("number");
    if (const auto* value = std::get_if<double>(&number.value())) return *value;
    if (const auto* value = std::get_if<std::int64_t>(&number.value())) return *value;
    fail(ErrorCode::InvalidType, op, ": ", name, " must be a real number, got ", number);
  }

  std::string_view op;
  std::string_view name;
  const Attribute& given;
};

void check_names_and_counts(const Schema& schema, const Arguments& arguments) {
  if (arguments.inputs.size() > schema.inputs.size() ||
      arguments.outputs.size() > schema.outputs.size()) {
    fail(ErrorCode::InvalidArgument, schema.name, ": takes ", schema.inputs.size(), " inputs and ",
         schema.outputs.size(), " outputs, got ", arguments.inputs.size(), " and ",
         arguments.outputs.size());
  }
  for (const auto& [name, value] : arguments.attributes) {
    if (std::ranges::count(schema.attributes, name, &Schema::Attribute::name) > 0) continue;
    std::vector<std::string_view> names;
    for (const Schema::Attribute& declared : schema.attributes) names.push_back(declared.name);
    fail(ErrorCode::InvalidArgument, schema.name, ": the attributes are [", join(names), "], got ",
         quoted(name));
  }
}

}  // namespace

Schema::Value bind_attribute(std::string_view op, const Schema::Attribute& declared,
                             const Attribute& given) {
  const AttributeReader reader{op, declared.name, given};
  switch (declared.type) {
    case Schema::Type::Flag:
    case Schema::Type::Integer:
      return reader.integer();
    case Schema::Type::Real:
      return reader.real();
    case Schema::Type::Number:
      return reader.as<Scalar>("number");
    case Schema::Type::Dims:
      return std::holds_alternative<Scalar>(given) ? Dims{reader.integer()}
                                                   : reader.as<Dims>("list");
    case Schema::Type::DType:
      return reader.as<DType>("dtype");
    case Schema::Type::Text:
      return reader.as<std::string>("string");
    case Schema::Type::Flags:
      return std::holds_alternative<Scalar>(given) ? Accumulate(reader.integer() != 0)
                                                   : Accumulate(reader.as<Dims>("list"));
    case Schema::Type::Functors:
      break;
  }
  return Functors(reader.as<std::string>("string"));
}

void bind_and_run(const Schema& schema, const Context& ctx, const Arguments& arguments) {
  check_names_and_counts(schema, arguments);
  std::vector<Schema::Value> attributes;
  for (const Schema::Attribute& declared : schema.attributes) {
    const auto given = arguments.attributes.find(declared.name);
    if (given != arguments.attributes.end()) {
      attributes.push_back(bind_attribute(schema.name, declared, given->second));
    } else if (declared.otherwise) {
      attributes.push_back(*declared.otherwise);
    } else {
      fail(ErrorCode::InvalidArgument, schema.name, ": the attribute ", declared.name,
           " is required");
    }
  }
  std::vector<Tensor> inputs = arguments.inputs;
  std::vector<Tensor*> outputs = arguments.outputs;
  inputs.resize(schema.inputs.size());
  outputs.resize(schema.outputs.size());
  schema.run(ctx, {schema, inputs, attributes, outputs});
}

}  // namespace pullback
