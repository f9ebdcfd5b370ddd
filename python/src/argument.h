// Reads the attributes of a call from Python objects, with errors that name the op and argument.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "pullback/pullback.h"

namespace pullback::python {

namespace nb = nanobind;
using pullback::is_integer;

struct Argument {
  std::string_view op;
  std::string_view name;
  nb::handle value;

  /// Throws "op: name complaint".
  [[noreturn]] void refuse(ErrorCode code, std::string_view complaint) const;

  /// Throws "op: name must be expected, got value".
  [[noreturn]] void refuse_type(std::string_view expected) const;

  /// For an array.
  [[noreturn]] void refuse_dtype() const;

  void check_rank(std::int64_t rank) const;

  /// The same argument, with a part or a converted form of its value.
  Argument with(nb::handle other) const { return {op, name, other}; }

  bool flag() const;
  Accumulate flags() const;  ///< A flag or a sequence of them.
  std::int64_t integer() const;
  double real() const;
  Scalar scalar() const;
  Dims dims() const;  ///< An integer or a sequence of them.
  DType dtype() const;
  Functors functors() const;
  std::string_view text(std::string_view expected) const;
};

inline bool is_tuple_or_list(nb::handle value) {
  return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
}

bool is_integer(nb::handle number);

inline nb::object interned(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

/// A short repr, for messages.
std::string describe(nb::handle value);

/// Such as "ValueError: its message", without a traceback.
std::string describe(const nb::python_error& error);

/// An array's extents or strides.
template <class Integer>
Dims checked_shape(const Argument& array, const Integer* extents, int rank) {
  array.check_rank(rank);
  return std::span(extents, static_cast<std::size_t>(rank));
}

std::optional<DType> dtype_named(std::string_view text);

/// The tuple of `item(i)` for each i below `size`.
template <class Item>
nb::tuple tuple_of(std::size_t size, const Item& item) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(size)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (std::size_t i = 0; i < size; ++i) NB_TUPLE_SET_ITEM(tuple.ptr(), i, item(i).release().ptr());
  return tuple;
}

nb::tuple to_tuple(const Dims& dims);

/// Calls `body`. Tensors, functors and contexts do not know which op they serve, so their errors
/// get its name here.
template <class Body>
auto naming_op(std::string_view op, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    const std::string prefix = std::string(op) + ": ";
    if (std::string_view(error.what()).starts_with(prefix)) throw;
    throw Error(error.code(), prefix + error.what());
  }
}

}  // namespace pullback::python
