#pragma once

#include <initializer_list>

#include "ops/schema.h"
#include "pullback/c_api.h"

namespace pullback::c_api {

/// One call from C, on its way to the op's schema. Its attributes start as their defaults.
class Invocation {
 public:
  using Operands = std::initializer_list<const DLTensor*>;

  Invocation(std::string_view op, Operands inputs, Operands outputs);

  /// Whether there are options. Zeros from `= {0}` would pass for values, so those are refused.
  template <class Options>
  bool has(const Options* options, const char* maker) const {
    if (options != nullptr && options->struct_size != sizeof(Options)) {
      refuse("options must start as the result of ", maker, "()");
    }
    return options != nullptr;
  }

  void set(std::string_view name, bool flag) { attribute(name) = std::int64_t{flag}; }
  void set(std::string_view name, std::int64_t integer) { attribute(name) = integer; }
  void set(std::string_view name, double real) { attribute(name) = real; }
  void set(std::string_view name, const char* text);
  void set(std::string_view name, PullbackAxes axes);
  void set(std::string_view name, PullbackScalar scalar);
  template <class T>
  void set(std::string_view name, const T* optional) {
    if (optional != nullptr) set(name, *optional);
  }

  /// Bit i is for output i, of which the first `gradients` can be added to.
  void accumulate(std::uint32_t bits, int gradients);

  void run(const PullbackContext* context);

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorCode::InvalidArgument, schema_.name, ": ", parts...);
  }

  /// Puts the names of the op, and of an operand or a device, before the message of any Error.
  template <class Step>
  auto named(const auto& subject, const Step& step) const {
    return with_prefix(step, schema_.name, ": ", subject, ": ");
  }

  void view_outputs(Operands outputs);
  std::size_t place_of(std::string_view attribute) const;
  Schema::Value& attribute(std::string_view name) { return attributes_.at(place_of(name)); }
  void describe_output();
  Device device() const;

  const Schema& schema_;
  std::vector<Tensor> inputs_;
  std::vector<Schema::Value> attributes_;
  std::array<Tensor, kMaxOutputs> outputs_;
};

}  // namespace pullback::c_api
