#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>

#include "pullback/accumulate.h"
#include "pullback/context.h"
#include "pullback/device.h"
#include "pullback/dtype.h"
#include "pullback/shape.h"

namespace pullback {

/// Says how to read memory that was allocated elsewhere.
struct ViewOptions {
  std::optional<Strides> strides{};  ///< Row-major if absent.
  Device device{};
  bool read_only = false;
  std::shared_ptr<void> owner{};  ///< Kept for as long as any view of the memory lives.
};

/// A strided view of memory. Copies refer to the same elements, and share the memory's ownership
/// if the tensor has any.
class Tensor {
 public:
  /// Undefined. As an output, it asks the op to allocate.
  Tensor() = default;

  /// The caller's memory on the CPU. Const data gives a read-only view.
  template <class T>
  static Tensor view(T* data, const Shape& shape, const std::optional<Strides>& strides = {}) {
    using Element = std::remove_const_t<T>;
    return view(const_cast<Element*>(data), dtype_of<Element>(), shape,
                {.strides = strides, .read_only = std::is_const_v<T>});
  }

  /// The caller's memory on any device. `data` points to the element whose indices are all 0.
  static Tensor view(void* data, DType dtype, const Shape& shape, ViewOptions options = {});

  /// Uninitialised memory from the context's allocator, row-major unless `strides`, which must
  /// not be negative, say otherwise.
  static Tensor empty(const Context& ctx, const Shape& shape, DType dtype,
                      const std::optional<Strides>& strides = {});

  /// An input for Context::abstract.
  static Tensor abstract(const Shape& shape, DType dtype,
                         const std::optional<Strides>& strides = {});

  /// Stands in for an operand of which an op uses only the shape.
  static Tensor shape_only(const Shape& shape);

  bool defined() const { return state_ != State::Undefined; }
  bool has_values() const { return state_ > State::ShapeOnly; }
  bool read_only() const { return state_ != State::Writable; }

  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  int rank() const { return shape_.size(); }
  std::int64_t size() const { return size_; }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  void* raw_data() const { return data_; }

  /// The first element. Throws if `T` is not the dtype, or is not const and the view is read-only.
  template <class T>
  T* data() const {
    check_access(dtype_of<std::remove_const_t<T>>(), !std::is_const_v<T>);
    return static_cast<T*>(data_);
  }

  /// Views of the same memory. Negative axes count from the end.
  Tensor slice(int axis, std::int64_t begin, std::int64_t end) const;
  Tensor transpose(int axis_a, int axis_b) const;
  Tensor unsqueeze(int axis) const;

  /// Any other view, `offset` elements on. The caller answers for its staying inside the memory.
  Tensor as_strided(const Shape& shape, const Strides& strides, std::int64_t offset = 0) const;

 private:
  enum class State : std::uint8_t { Undefined, ShapeOnly, ReadOnly, Writable };

  void set_layout(const Shape& shape, const std::optional<Strides>& strides);
  void check_access(DType dtype, bool writing) const;

  std::shared_ptr<void> owner_;
  void* data_ = nullptr;
  Shape shape_;
  Strides strides_;
  std::int64_t size_ = 0;
  Device device_;
  DType dtype_ = DType::Float32;
  State state_ = State::Undefined;
};

/// Where a backward writes its gradients. As with every output pointer: null is not wanted, an
/// undefined tensor is allocated, and a defined one is checked and written.
struct Gradient {
  Tensor* dx = nullptr;
  Accumulate accumulate{};
};
struct Gradients {
  Tensor* dx = nullptr;
  Tensor* dy = nullptr;
  Accumulate accumulate{};
};

}  // namespace pullback
