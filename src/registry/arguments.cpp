#include "registry/arguments.h"

namespace pullback {

const Tensor& ArgumentReader::input(std::size_t index) const {
  static const Tensor kAbsent;
  return index < arguments_.inputs.size() ? arguments_.inputs[index] : kAbsent;
}

Tensor* ArgumentReader::output(std::size_t index) const {
  return index < arguments_.outputs.size() ? arguments_.outputs[index] : nullptr;
}

std::optional<double> ArgumentReader::real(std::string_view name) const {
  const std::optional<Scalar> given = scalar(name);
  if (!given) return std::nullopt;
  if (const auto* value = std::get_if<double>(&given->value())) return *value;
  if (const auto* value = std::get_if<std::int64_t>(&given->value())) return *value;
  fail(ErrorCode::InvalidType, op_, ": ", name, " must be a real number, got ", *given);
}

std::optional<std::int64_t> ArgumentReader::whole(std::string_view name) const {
  const std::optional<Scalar> given = scalar(name);
  if (!given) return std::nullopt;
  if (const auto* value = std::get_if<std::int64_t>(&given->value())) return *value;
  fail(ErrorCode::InvalidType, op_, ": ", name, " must be an integer, got ", *given);
}

bool ArgumentReader::flag(std::string_view name, bool otherwise) const {
  const std::optional<std::int64_t> given = whole(name);
  return given ? *given != 0 : otherwise;
}

Axes ArgumentReader::axes() const {
  const auto found = arguments_.attributes.find("axis");
  if (found == arguments_.attributes.end()) return {};
  if (const auto* list = std::get_if<Dims>(&found->second)) return *list;
  return required(&ArgumentReader::whole, "axis");
}

}  // namespace pullback
