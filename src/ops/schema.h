// What each op takes and gives. The registry, the Python binding and the frameworks all read this.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ops/call.h"
#include "pullback/functors.h"

namespace pullback {

class BoundArguments;

/// The names are those of the Python function. A backward `<op>_grad` names its inputs after the
/// forward's inputs and outputs, `grad` and `grad_<later output>`, and its outputs `d<input>`.
struct Schema {
  enum class Role : std::uint8_t {
    Values,      ///< In the one dtype of the call.
    WideOrSame,  ///< In that dtype or its wide type.
    Wide,        ///< In its wide type.
    Indices,     ///< int64.
    Labels,      ///< int32 or int64.
    Shape,       ///< Only its shape is used, so it may have any dtype and device.
  };

  struct Input {
    std::string_view name;
    Role role = Role::Values;
    bool optional = false;
    /// If it says no, these attributes need only the input's shape. It may not look at any tensor.
    bool (*is_read)(const BoundArguments&) = nullptr;
  };

  /// A Flag or an Integer is an int64, a Real is a double, a Number is a Scalar, and Flags are an
  /// Accumulate.
  enum class Type : std::uint8_t {
    Flag,
    Integer,
    Real,
    Number,
    Dims,
    DType,
    Functors,
    Text,
    Flags
  };
  using Value = std::variant<std::monostate, std::int64_t, double, Scalar, Dims, DType, Functors,
                             std::string, Accumulate>;

  struct Attribute {
    std::string_view name;
    Type type;
    /// The default: a value, or kNone, or nothing if the attribute is required.
    std::optional<Value> otherwise{};
  };
  static constexpr std::monostate kNone{};

  /// Every backward has it.
  static Attribute accumulate() { return {"accumulate", Type::Flags, Accumulate()}; }

  struct Output {
    std::string_view name;
    Role role = Role::Values;
    /// Python returns it only on request: by the flag `requested_by`, or else by a longer `needs`.
    bool optional = false;
    std::string_view requested_by{};
  };

  std::string_view name;
  Accepts dtypes = Accepts::Floats;
  std::vector<Input> inputs{};
  std::vector<Attribute> attributes{};
  std::vector<Output> outputs{{"result"}};
  void (*run)(const Context&, const BoundArguments&) = nullptr;
};

/// The arguments of one call, in the order of its schema and with their types checked.
class BoundArguments {
 public:
  BoundArguments(const Schema& schema, std::span<const Tensor> inputs,
                 std::span<const Schema::Value> attributes, std::span<Tensor* const> outputs)
      : schema_(schema), inputs_(inputs), attributes_(attributes), outputs_(outputs) {}

  std::string_view op() const { return schema_.name; }
  const Tensor& input(std::string_view name) const { return inputs_[find(schema_.inputs, name)]; }
  Tensor* output(std::string_view name = "result") const {
    return outputs_[find(schema_.outputs, name)];
  }

  template <class T>
  const T& get(std::string_view name) const {
    return std::get<T>(attributes_[find(schema_.attributes, name)]);
  }
  template <class T>
  std::optional<T> optional(std::string_view name) const {
    const T* value = std::get_if<T>(&attributes_[find(schema_.attributes, name)]);
    return value != nullptr ? std::optional(*value) : std::nullopt;
  }
  bool flag(std::string_view name) const { return get<std::int64_t>(name) != 0; }
  const Accumulate& accumulate() const { return get<Accumulate>("accumulate"); }
  Axes axes(std::string_view name) const {
    const std::optional<Dims> list = optional<Dims>(name);
    return list ? Axes(*list) : Axes();
  }

 private:
  template <class Entry>
  std::size_t find(const std::vector<Entry>& entries, std::string_view name) const {
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].name == name) return i;
    }
    fail(ErrorCode::NotFound, schema_.name, ": the schema has no ", name);
  }

  const Schema& schema_;
  std::span<const Tensor> inputs_;
  std::span<const Schema::Value> attributes_;
  std::span<Tensor* const> outputs_;
};

/// Those of every built-in op.
std::span<const Schema> schemas();

/// Null if there is no built-in op of that name.
const Schema* find_schema(std::string_view name);

}  // namespace pullback
