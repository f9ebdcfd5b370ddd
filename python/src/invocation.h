// One call of an op from Python: its arrays become tensors, and its outputs become arrays.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <optional>
#include <vector>

#include "kernel.h"
#include "library.h"

namespace pullback::python {

enum class Caller : std::uint8_t {
  User,
  /// A module such as pullback.torch, which answers for autograd and lends its framework's threads.
  /// It gives a tuple for a shape, and `out` and the result are always tuples.
  Framework,
  /// The same, but it gets None unless the inputs are plain memory on one device, with no cast due.
  FrameworkIfPlain,
};

struct Request {
  /// In the schema's order. If the last is only a shape, it may be the attribute `shape` instead.
  const nb::tuple& inputs;
  const nb::dict& attributes;
  nb::handle out;
  nb::handle needs;  ///< Null for all of the usual outputs.
};

class Invocation {
 public:
  Invocation(const OpKernel& kernel, Caller caller)
      : kernel_(kernel), schema_(kernel.schema()), caller_(caller) {}

  nb::object run(const Request& request);

 private:
  struct Input {
    Argument argument;
    nb::object converted{};
    bool is_number = false;     ///< Its dtype may come from a later input.
    bool may_be_shape = false;  ///< Integers, in a place where a shape would do too.
  };
  struct Output {
    Tensor tensor;
    nb::object array;
    const Library* supplier = nullptr;  ///< The library of an array that the caller supplied.
    nb::object converted;               ///< Written first, and then assigned to the array.
  };
  struct Array {
    const Library* library = nullptr;
    nb::handle value;
  };

  Tensor view(const Library& library, const Argument& array, nb::object& converted);
  void note_array(const Library& library, const Argument& array, const Tensor& tensor);
  Tensor read_values(Input& input);
  Tensor read_shape(const Argument& argument);
  Tensor read_input(std::size_t index);
  std::optional<Tensor> read_plain_input(std::size_t index);
  bool needs_no_cast(Schema::Role role, DType dtype);
  void fill_numbers(const Context& ctx);
  void refuse_ambiguous_shapes();

  std::size_t read_needs(nb::handle needs);
  void read_outputs(const Request& request);
  void read_supplied(Output& output, const Argument& out);
  void check_converted(const Output& output, const Argument& out) const;
  bool allocate_outputs(const Library& library);
  void mark_written(const Output& output) const;
  nb::object finish(std::size_t index, const Array& sibling);

  Context context() const;
  void launch(const Context& ctx) const;

  const OpKernel& kernel_;
  const Schema& schema_;
  Caller caller_;

  // The lists of nearly any call fit here, which spares it the heap.
  alignas(std::max_align_t) std::array<std::byte, 6144> list_memory_;
  std::pmr::monotonic_buffer_resource lists_{list_memory_.data(), list_memory_.size(),
                                             std::pmr::new_delete_resource()};
  OpKernel::Values attributes_{&lists_};
  std::pmr::vector<Input> inputs_{&lists_};
  std::pmr::vector<Tensor> tensors_{&lists_};  ///< Those of the inputs.
  std::pmr::vector<Output> outputs_{&lists_};  ///< As many as the call returns.
  std::pmr::vector<Tensor*> wanted_{&lists_};  ///< For each output of the schema.

  Array first_;                     ///< Results belong to its library.
  Array first_with_data_;           ///< It decides the device, and lends its library's resources.
  nb::object committed_;            ///< See Library::committed_device.
  std::optional<DType> dtype_;      ///< Of the plain inputs so far.
  const Library* asked_ = nullptr;  ///< The last library that was asked whether it is tracing.
  bool is_tracing_ = false;
  Device device_;
  Queue queue_;
};

nb::object invoke(const OpKernel& kernel, Caller caller, const Request& request);

}  // namespace pullback::python
