#include "dlpack.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <array>
#include <mutex>
#include <unordered_map>

#include "core/dlpack_codes.h"
#include "unaligned.h"

namespace pullback::python {
namespace {

using namespace nb::literals;

/// What `__dlpack__` calls the default stream.
constexpr std::intptr_t kDefaultStream = PULLBACK_ROCM ? 0 : 1;

DType from_dlpack(const Argument& array, DLDataType given) {
  if (const std::optional<DType> dtype = dlpack::dtype_for(given)) return *dtype;
  array.refuse_dtype();
}

Device from_dlpack(const Argument& array, int type, int index) {
  if (const std::optional<Device> device = dlpack::device_for(type, index)) return *device;
  array.refuse(ErrorCode::Device,
               "is on a device that this build has no kernels for (DLPack type " +
                   std::to_string(type) + ")");
}

Tensor from_dlpack(const Argument& array, const DLTensor& given, ViewOptions&& options) {
  const DType dtype = from_dlpack(array, given.dtype);
  const Shape shape = checked_shape(array, given.shape, given.ndim);
  if (given.strides != nullptr) options.strides = checked_shape(array, given.strides, given.ndim);
  options.device = from_dlpack(array, given.device.device_type, given.device.device_id);
  if (given.data == nullptr && element_count(shape) != 0) {
    array.refuse(ErrorCode::InvalidType, "has no memory of its own");
  }
  std::byte* data = static_cast<std::byte*>(given.data) + given.byte_offset;
  try {
    return view_or_aligned_copy(data, dtype, shape, std::move(options));
  } catch (const Error& error) {
    array.refuse(error.code(), std::string("cannot be read: ") + error.what());
  }
}

/// Takes over a DLManagedTensor or a DLManagedTensorVersioned.
template <class Managed>
Tensor adopt(const Argument& array, Managed* managed) {
  ViewOptions options{.owner = std::shared_ptr<Managed>(managed, [](Managed* self) {
                        if (self->deleter != nullptr) self->deleter(self);
                      })};
  if constexpr (std::same_as<Managed, DLManagedTensorVersioned>) {
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      array.refuse(ErrorCode::InvalidType,
                   "speaks DLPack " + std::to_string(managed->version.major) + ", not 1");
    }
    // A write to a copy would be lost.
    constexpr auto kUnwritable = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
    options.read_only = (managed->flags & kUnwritable) != 0;
  }
  return from_dlpack(array, managed->dl_tensor, std::move(options));
}

/// Renaming a capsule tells its producer that the tensor is ours to delete.
template <class Managed>
Tensor consume(const Argument& array, nb::handle capsule, const char* fresh, const char* used) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), fresh));
  if (managed == nullptr || PyCapsule_SetName(capsule.ptr(), used) != 0) throw nb::python_error();
  return adopt(array, managed);
}

/// Through `__dlpack__`, whose producer makes our stream wait for its own pending work.
Tensor borrow(const Argument& array, Queue& queue) {
  const auto [type, index] =
      nb::cast<std::pair<nb::object, int>>(array.value.attr("__dlpack_device__")());
  nb::object stream = nb::none();
  if (from_dlpack(array, nb::cast<int>(nb::int_(type)), index).backend == Backend::Cuda) {
    queue = {.stream = queue.stream.value_or(nullptr), .must_drain = true};
    const auto address = reinterpret_cast<std::intptr_t>(*queue.stream);
    stream = nb::int_(address != 0 ? address : kDefaultStream);
  }
  const nb::object method = array.value.attr("__dlpack__");
  nb::object capsule;
  try {
    capsule = method("stream"_a = stream,
                     "max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
  } catch (const nb::python_error& error) {
    // The protocol's own way to meet a producer from before DLPack 1.
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = stream.is_none() ? method() : method("stream"_a = stream);
  }
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    return consume<DLManagedTensor>(array, capsule, "dltensor", "used_dltensor");
  }
  return consume<DLManagedTensorVersioned>(array, capsule, "dltensor_versioned",
                                           "used_dltensor_versioned");
}

/// Bytes from another library's allocator, on its current stream.
class ExchangeAllocator final : public Allocator {
 public:
  ExchangeAllocator(const DLPackExchangeAPI& api, Device device) : api_(api), device_(device) {}

  void* allocate(std::size_t bytes, std::size_t alignment, Stream /*stream*/) override {
    std::size_t space = bytes + alignment;
    auto extent = static_cast<std::int64_t>(space);
    DLTensor wanted{
        nullptr, dlpack::code_of(device_), 1, dlpack::code_of(DType::UInt8), &extent, nullptr, 0};
    DLManagedTensorVersioned* block = nullptr;
    const auto ignore_message = [](void*, const char*, const char*) {};
    if (api_.managed_tensor_allocator(&wanted, &block, nullptr, ignore_message) != 0)
      return nullptr;
    void* data = static_cast<char*>(block->dl_tensor.data) + block->dl_tensor.byte_offset;
    std::align(alignment, bytes, data, space);
    ask_for_huge_pages(
        Tensor::view(data, DType::UInt8, {static_cast<std::int64_t>(bytes)}, {.device = device_}));
    const std::lock_guard lock(mutex_);
    blocks_.emplace(data, block);
    return data;
  }

  void deallocate(void* data, std::size_t /*bytes*/, std::size_t /*alignment*/,
                  Stream /*stream*/) noexcept override {
    std::unique_lock lock(mutex_);
    DLManagedTensorVersioned* block = blocks_.extract(data).mapped();
    lock.unlock();
    block->deleter(block);
  }

 private:
  const DLPackExchangeAPI& api_;
  Device device_;
  std::mutex mutex_;
  std::unordered_map<void*, DLManagedTensorVersioned*> blocks_;
};

}  // namespace

DlpackLibrary::DlpackLibrary(nb::handle type, Flags flags) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return;
  auto* header = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) {
    header = header->prev_api;
  }
  api_ = reinterpret_cast<const DLPackExchangeAPI*>(header);
  needs_no_owner_ =
      flags == Flags::Never && api_ != nullptr && api_->dltensor_from_py_object_no_sync != nullptr;
}

std::optional<Tensor> DlpackLibrary::view(const Argument& array, Queue& queue) const {
  try {
    if (api_ != nullptr) {
      Tensor tensor = exchange(array);
      if (joins(tensor.device(), queue)) return tensor;
    }
    return borrow(array, queue);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    array.refuse(ErrorCode::InvalidType, "cannot be read through DLPack (" + describe(error) + ")");
  }
}

Tensor DlpackLibrary::exchange(const Argument& array) const {
  if (needs_no_owner_) {  // The call holds the array itself.
    DLTensor given{};
    if (api_->dltensor_from_py_object_no_sync(array.value.ptr(), &given) != 0) {
      throw nb::python_error();
    }
    return from_dlpack(array, given, {});
  }
  DLManagedTensorVersioned* managed = nullptr;
  if (api_->managed_tensor_from_py_object_no_sync(array.value.ptr(), &managed) != 0) {
    throw nb::python_error();
  }
  return adopt(array, managed);
}

/// The exchange API orders nothing, so it serves only an array whose current stream is ours.
bool DlpackLibrary::joins(Device device, Queue& queue) const {
  if (device.backend != Backend::Cuda) return true;
  Stream current = nullptr;
  if (api_->current_work_stream(dlpack::kGpu, device.index, &current) != 0)
    throw nb::python_error();
  if (queue.stream.value_or(current) != current) return false;
  queue.stream = current;
  return true;
}

nb::object DlpackLibrary::array_namespace(nb::handle sibling) const {
  return nb::hasattr(sibling, "__array_namespace__") ? sibling.attr("__array_namespace__")()
                                                     : nb::object();
}

nb::object DlpackLibrary::wrap(const Tensor& tensor, nb::handle sibling, Queue& queue) const {
  std::array<std::size_t, kMaxRank> shape{};
  std::ranges::copy(tensor.shape(), shape.begin());
  const DLDataType dtype = dlpack::code_of(tensor.dtype());
  const DLDevice device = dlpack::code_of(tensor.device());
  nb::object bare = nb::cast(nb::ndarray<nb::array_api>(
      tensor.raw_data(), static_cast<std::size_t>(tensor.rank()), shape.data(), keep_alive(tensor),
      tensor.strides().begin(), {dtype.code, dtype.bits, dtype.lanes}, device.device_type,
      device.device_id));
  if (const nb::object module = array_namespace(sibling)) return module.attr("from_dlpack")(bare);
  queue.must_drain = true;  // Whoever takes it next may be on any stream.
  return bare;
}

std::shared_ptr<Allocator> DlpackLibrary::allocator(Device device) const {
  return api_ != nullptr ? std::make_shared<ExchangeAllocator>(*api_, device) : nullptr;
}

nb::capsule keep_alive(const Tensor& tensor) {
  using Owner = std::shared_ptr<void>;
  return {new Owner(tensor.owner()),
          [](void* owner) noexcept { delete static_cast<Owner*>(owner); }};
}

}  // namespace pullback::python
