#include "pullback/registry.h"

#include <atomic>
#include <set>
#include <tuple>

#include "registry/builtin.h"

namespace pullback {
namespace {

/// Users' kernels are a list that only grows. It takes no lock, so a fork cannot leave one held.
struct Added {
  KernelKey key;
  Kernel kernel;
  const Added* next;
};
std::atomic<const Added*> last_added{nullptr};

const BuiltinOp* find_builtin(std::string_view name) {
  const auto found = std::ranges::find(builtin_ops(), name, &BuiltinOp::name);
  return found == builtin_ops().end() ? nullptr : &*found;
}

bool provides(const BuiltinOp& op, Backend backend, DType dtype) {
  return accepts(op.signature.dtypes, dtype) && (backend != Backend::Cuda || built_with_gpu());
}

Kernel look_up(const KernelKey& key, const Added* added) {
  const BuiltinOp* op = find_builtin(key.name);
  if (op != nullptr && provides(*op, key.backend, key.dtype)) return std::cref(*op);
  for (; added != nullptr; added = added->next) {
    if (added->key == key) return added->kernel;
  }
  return nullptr;
}

[[noreturn]] void explain_miss(const KernelKey& missing) {
  std::set<std::string> names;
  std::set<std::string_view> backends;
  std::vector<DType> dtypes;
  for (const KernelKey& key : kernels()) {
    names.insert(key.name);
    if (key.name != missing.name) continue;
    backends.insert(name(key.backend));
    // An abstract call takes the dtypes that the CPU does.
    const bool stands_in = missing.backend == Backend::Abstract && key.backend == Backend::Cpu &&
                           find_builtin(key.name) != nullptr;
    if (key.backend == missing.backend || stands_in) dtypes.push_back(key.dtype);
  }
  if (backends.empty()) {
    fail(ErrorCode::NotFound, "there is no op ", quoted(missing.name), "; there are ", join(names));
  }
  if (dtypes.empty()) {
    fail(ErrorCode::Device, missing.name, ": there is no kernel for ", name(missing.backend),
         ", only for ", join(backends));
  }
  fail(ErrorCode::InvalidType, missing.name, ": there is no ", name(missing.backend),
       " kernel for ", missing.dtype, ", only for ", join(dtypes));
}

DType key_dtype(std::string_view name, const Arguments& arguments) {
  const ArgumentReader reader(name, arguments);
  const BuiltinOp* op = find_builtin(name);
  for (std::size_t i = op != nullptr ? op->signature.keyed_by : 0; i < arguments.inputs.size();
       ++i) {
    if (arguments.inputs[i].has_values()) return arguments.inputs[i].dtype();
  }
  const Tensor* out = reader.output(0);
  return reader.dtype().value_or(out != nullptr ? out->dtype() : DType::Float32);
}

}  // namespace

std::vector<KernelKey> kernels() {
  std::vector<KernelKey> keys;
  for (const BuiltinOp& op : builtin_ops()) {
    for (const Backend backend : {Backend::Cpu, Backend::Cuda}) {
      for (const DType dtype : kAllDTypes) {
        if (provides(op, backend, dtype)) keys.push_back({std::string(op.name), backend, dtype});
      }
    }
  }
  for (const Added* added = last_added; added != nullptr; added = added->next) {
    keys.push_back(added->key);
  }
  std::ranges::sort(keys, {},
                    [](const KernelKey& k) { return std::tie(k.name, k.backend, k.dtype); });
  return keys;
}

void register_kernel(const KernelKey& key, Kernel kernel) {
  if (key.name.empty() || !kernel) {
    fail(ErrorCode::InvalidArgument, "register_kernel: the name and the kernel must not be empty");
  }
  auto added = std::make_unique<Added>(Added{key, std::move(kernel), last_added});
  do {
    if (look_up(key, added->next)) {
      fail(ErrorCode::InvalidArgument, "register_kernel: ", quoted(key.name), " already has a ",
           name(key.backend), " kernel for ", key.dtype);
    }
  } while (!last_added.compare_exchange_strong(added->next, added.get()));
  static_cast<void>(added.release());  // The list owns it now.
}

Kernel find_kernel(const KernelKey& key) {
  Kernel kernel = look_up(key, last_added);
  if (!kernel) explain_miss(key);
  return kernel;
}

void call(const Context& ctx, std::string_view name, const Arguments& arguments) {
  find_kernel({std::string(name), ctx.device().backend, key_dtype(name, arguments)})(ctx,
                                                                                     arguments);
}

}  // namespace pullback
