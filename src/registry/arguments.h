#pragma once

#include <optional>

#include "core/message.h"
#include "pullback/registry.h"

namespace pullback {

/// The arguments of a call by name, with their types checked as they are read.
class ArgumentReader {
 public:
  ArgumentReader(std::string_view op, const Arguments& arguments)
      : op_(op), arguments_(arguments) {}

  const Tensor& input(std::size_t index) const;
  Tensor* output(std::size_t index) const;

  std::optional<Scalar> scalar(std::string_view name) const { return find<Scalar>(name, "number"); }
  std::optional<DType> dtype() const { return find<DType>("dtype", "dtype"); }
  std::optional<Dims> dims(std::string_view name) const { return find<Dims>(name, "list"); }
  std::optional<std::string> text(std::string_view name) const {
    return find<std::string>(name, "string");
  }
  std::optional<double> real(std::string_view name) const;
  std::optional<std::int64_t> whole(std::string_view name) const;
  bool flag(std::string_view name, bool otherwise) const;
  Axes axes() const;

  template <class T>
  T required(std::optional<T> (ArgumentReader::*read)(std::string_view) const,
             std::string_view name) const {
    if (auto value = (this->*read)(name)) return *value;
    fail(ErrorCode::InvalidArgument, op_, ": the attribute ", name, " is required");
  }

 private:
  template <class T>
  std::optional<T> find(std::string_view name, const char* kind) const {
    const auto found = arguments_.attributes.find(name);
    if (found == arguments_.attributes.end()) return std::nullopt;
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    fail(ErrorCode::InvalidType, op_, ": the attribute ", name, " must be a ", kind);
  }

  std::string_view op_;
  const Arguments& arguments_;
};

}  // namespace pullback
