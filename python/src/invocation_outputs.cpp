// The part of Invocation that reads `needs` and `out`, and makes the results.

#include <string>

#include "invocation.h"
#include "numpy.h"
#include "unaligned.h"

namespace pullback::python {

/// Gives the number of outputs that the call returns.
std::size_t Invocation::read_needs(nb::handle needs) {
  const std::size_t usual = kernel_.returned_outputs(attributes_);
  if (!needs.is_valid()) return usual;
  const Argument argument{schema_.name, "needs", needs};
  if (!is_tuple_or_list(needs)) argument.refuse_type("a tuple of flags");
  const std::size_t count = nb::len(needs);
  const std::size_t most = schema_.outputs.size();
  if (count < usual || count > most) {
    argument.refuse(ErrorCode::InvalidArgument,
                    concat("must have ", usual, most > usual ? concat(" or ", most) : "",
                           " flags, got ", describe(needs)));
  }
  return count;
}

void Invocation::read_outputs(const Request& request) {
  const std::size_t count = read_needs(request.needs);
  const Argument out{schema_.name, "out", request.out};
  const bool is_bare = caller_ == Caller::User && count == 1;
  if (!is_bare && !out.value.is_none()) {
    if (!is_tuple_or_list(out.value)) {
      out.refuse_type("a tuple with an array or None for each output");
    }
    if (nb::len(out.value) != count) {
      out.refuse(ErrorCode::InvalidArgument,
                 concat("must have ", count, " entries, got ", nb::len(out.value)));
    }
  }

  outputs_.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    if (request.needs.is_valid() && !Argument{schema_.name, "needs", request.needs[i]}.flag()) {
      continue;
    }
    const std::optional<std::size_t> input = kernel_.differentiated_by(i);
    if (input && !schema_.outputs[i].optional && inputs_[*input].argument.value.is_none()) continue;
    wanted_[i] = &outputs_[i].tensor;
    if (out.value.is_none()) continue;
    if (is_bare) {
      read_supplied(outputs_[i], out);
    } else if (const nb::object entry = out.value[i]; !entry.is_none()) {
      read_supplied(outputs_[i], {schema_.name, concat("out[", i, "]"), entry});
    }
  }
}

void Invocation::read_supplied(Output& output, const Argument& out) {
  output.supplier = library_of(out.value);
  if (output.supplier == nullptr) out.refuse_type("an array or None");
  if (output.supplier->is_read_only(out.value)) {
    out.refuse(ErrorCode::InvalidArgument, "must be writable, got a read-only array");
  }
  output.array = nb::borrow(out.value);
  output.tensor = view(*output.supplier, out, output.converted);
  check_converted(output, out);
  note_array(*output.supplier, out, output.tensor);
}

/// The kernel sees only the copy of a converted output, so it cannot tell what the array overlaps.
void Invocation::check_converted(const Output& output, const Argument& out) const {
  if (output.converted && repeats_elements(output.array)) {
    out.refuse(ErrorCode::InvalidArgument, "must not overlap itself, got a stride of 0");
  }
  for (const Output* other = outputs_.data(); other != &output; ++other) {
    if (!other->array) continue;
    if (((other->converted || output.converted) && share_memory(other->array, output.array)) ||
        originals_may_overlap(other->tensor, output.tensor)) {
      out.refuse(ErrorCode::InvalidArgument, "must not overlap another output");
    }
  }
}

/// Returns whether the library made all that the caller did not supply.
bool Invocation::allocate_outputs(const Library& library) {
  const auto is_missing = [&](const Output& output) {
    return wanted_[&output - outputs_.data()] != nullptr && !output.array;
  };
  if (std::ranges::none_of(outputs_, is_missing)) return true;
  launch(Context::abstract());
  for (Output& output : outputs_) {
    if (!is_missing(output)) continue;
    output.array = library.empty({schema_.name, "the result", {}}, output.tensor, device_);
    if (!output.array) output.tensor = {};
  }
  return std::ranges::none_of(outputs_, is_missing);
}

void Invocation::mark_written(const Output& output) const {
  if (output.supplier != nullptr && caller_ == Caller::User) {
    output.supplier->mark_written(output.array);
  }
}

nb::object Invocation::finish(std::size_t index, const Array& sibling) {
  Output& output = outputs_[index];
  if (wanted_[index] == nullptr) return nb::none();
  if (!output.array) return sibling.library->wrap(output.tensor, sibling.value, queue_);
  if (output.converted) output.array[nb::ellipsis()] = output.converted;
  write_back(output.tensor);
  mark_written(output);
  return output.array;
}

}  // namespace pullback::python
