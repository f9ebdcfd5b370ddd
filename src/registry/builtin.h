#pragma once

#include <span>

#include "ops/call.h"
#include "registry/arguments.h"

namespace pullback {

struct Signature {
  std::size_t inputs;
  std::size_t outputs;
  std::vector<std::string_view> attributes;
  Accepts dtypes;
  std::size_t keyed_by = 0;  ///< The input whose dtype picks the kernel.
};

struct BuiltinOp {
  std::string_view name;
  Signature signature;
  void (*run)(const Context&, const ArgumentReader&);

  /// Refuses arguments that the op does not have, then runs it.
  void operator()(const Context& ctx, const Arguments& arguments) const;
};

/// A table and not self-registering objects, which a static link would drop.
std::span<const BuiltinOp> builtin_ops();

}  // namespace pullback
