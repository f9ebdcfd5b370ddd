// The arrays of any library that speaks DLPack.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "library.h"

struct DLPackExchangeAPI;

namespace pullback::python {

/// Uses DLPack's C exchange API where the array's type has it, and `__dlpack__` elsewhere.
class DlpackLibrary : public Library {
 public:
  /// Whether an array may say that it is read-only or a copy. Only a managed tensor has the flags,
  /// and it costs an allocation.
  enum class Flags : std::uint8_t { Possible, Never };

  explicit DlpackLibrary(nb::handle type, Flags flags = Flags::Possible);

  std::optional<Tensor> view(const Argument& array, Queue& queue) const override;
  nb::object wrap(const Tensor& tensor, nb::handle sibling, Queue& queue) const override;
  std::shared_ptr<Allocator> allocator(Device device) const override;

 protected:
  /// The module that has `from_dlpack`, or null.
  virtual nb::object array_namespace(nb::handle sibling) const;

 private:
  Tensor exchange(const Argument& array) const;
  bool joins(Device device, Queue& queue) const;

  const DLPackExchangeAPI* api_ = nullptr;
  bool needs_no_owner_ = false;
};

/// A Python object that shares the ownership of the tensor's memory.
nb::capsule keep_alive(const Tensor& tensor);

}  // namespace pullback::python
