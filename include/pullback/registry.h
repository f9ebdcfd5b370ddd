#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "pullback/context.h"
#include "pullback/scalar.h"
#include "pullback/tensor.h"

namespace pullback {

/// Flags and numbers are Scalars; shapes and lists of axes are Dims.
using Attribute = std::variant<Scalar, std::string, Dims, DType>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// The arguments of a call by name, in the order and under the names of the Python function.
struct Arguments {
  std::vector<Tensor> inputs{};  ///< Optional ones may be undefined, or left off the end.
  Attributes attributes{};
  std::vector<Tensor*> outputs{};  ///< Unwanted ones may be null, or left off the end.
};

using Kernel = std::function<void(const Context&, const Arguments&)>;

struct KernelKey {
  std::string name;
  Backend backend = Backend::Cpu;
  DType dtype = DType::Float32;

  friend bool operator==(const KernelKey&, const KernelKey&) = default;
};

/// Every key, sorted by name, backend and dtype.
std::vector<KernelKey> kernels();

/// Throws if the key is taken.
void register_kernel(const KernelKey& key, Kernel kernel);

/// Throws NotFound for an unknown name, Device for a missing backend and InvalidType for a missing
/// dtype, and says what does exist.
Kernel find_kernel(const KernelKey& key);

/// Runs the kernel for the context's backend and the dtype of the first input whose values the op
/// reads. With no such input, it is the attribute "dtype", or else the first output's, or float32.
void call(const Context& ctx, std::string_view name, const Arguments& arguments);

}  // namespace pullback
