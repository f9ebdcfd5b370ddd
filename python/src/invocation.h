// One call of an op from Python: its arrays become tensors, and its outputs become arrays.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "library.h"

namespace pullback::python {

enum class Caller : std::uint8_t {
  User,
  /// A module such as pullback.torch, which answers for autograd and lends its framework's threads.
  Framework,
};

using Objects = std::span<PyObject* const>;

/// Each method that takes a name reads the next argument. The tensors that they return are
/// complete only inside `run`, since a Python number's dtype may come from a later argument.
class Invocation {
 public:
  static constexpr std::size_t kMaxOutputs = 3;
  using Outputs = std::array<Tensor*, kMaxOutputs>;

  Invocation(std::string_view op, Caller caller, Objects arguments)
      : op_(op), caller_(caller), arguments_(arguments) {}

  Argument next(std::string_view name);
  const Tensor& input(std::string_view name) { return input(next(name)); }
  const Tensor& input(const Argument& argument);
  const Tensor& optional_input(std::string_view name) { return optional_input(next(name)); }
  const Tensor& optional_input(const Argument& argument);
  const Tensor& shape_input(const Argument& argument);

  /// Reads `out`, which is one array or None.
  Tensor* output();

  /// Reads `out`, which is a tuple or None.
  Outputs pair_of_outputs() { return read_outputs(std::array{true, true}); }

  /// Reads `needs`, which has two to `most` flags, and then `out`. Only `possible` may be wanted.
  Outputs gradients(std::size_t most = 2, std::size_t possible = kMaxOutputs);

  /// Calls the kernel on an abstract context to learn its outputs, and then without the GIL.
  template <class Body>
  nb::object run(const Body& kernel) {
    return run_kernel(std::cref(kernel));  // A std::function holds a reference without the heap.
  }

 private:
  using Kernel = std::function<void(const Context&)>;

  struct Input {
    Tensor tensor;
    nb::object converted;
    std::optional<Argument> number;
  };
  struct Output {
    Tensor tensor;
    bool wanted = false;
    nb::object array;
    const Library* supplier = nullptr;  ///< The library of an array that the caller supplied.
    nb::object converted;               ///< Written first, and then assigned to the array.
  };
  struct Array {
    const Library* library = nullptr;
    nb::handle value;
  };

  Tensor view(const Library& library, const Argument& array, nb::object& converted);
  void note_array(const Library& library, nb::handle value, const Tensor& tensor);
  void check_converted(const Output& output, const Argument& out) const;
  Tensor* want(std::size_t index, const Argument& out);
  Outputs read_outputs(std::span<const bool> wanted);
  Context context() const;
  void fill_numbers(const Context& ctx);
  bool allocate_outputs(const Library& library, const Kernel& kernel);
  nb::object run_kernel(const Kernel& kernel);
  nb::object finish(Output& output, const Array& sibling);

  std::string_view op_;
  Caller caller_;
  Objects arguments_;  ///< Those that are still to be read.

  std::array<Input, 5> inputs_;
  std::size_t input_count_ = 0;
  std::array<Output, kMaxOutputs> outputs_;
  std::size_t tuple_size_ = 0;  ///< 0 if the call returns a bare array.

  Array first_;            ///< Results belong to its library.
  Array first_with_data_;  ///< It decides the device, and lends its library's resources.
  Device device_;
  Queue queue_;
};

}  // namespace pullback::python
