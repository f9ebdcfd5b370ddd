#pragma once

#include <array>
#include <cstring>
#include <initializer_list>
#include <memory_resource>
#include <vector>

#include "core/float_mode.h"
#include "core/message.h"
#include "plan/launch.h"
#include "pullback/tensor.h"

namespace pullback {

enum class Accepts : std::uint8_t { Floats, AllButBool, All };

constexpr bool accepts(Accepts set, DType dtype) {
  return set == Accepts::Floats ? is_float(dtype) : set == Accepts::All || dtype != DType::Bool;
}

/// An input that reads as 0, or an output that is not wanted.
inline constinit const Tensor kAbsent;

/// Lets a braced list hold tensors, temporary ones too, without copying them.
struct TensorRef {
  TensorRef(const Tensor& tensor) : tensor(&tensor) {}
  const Tensor* tensor;
};
using Tensors = std::initializer_list<TensorRef>;

/// A formula, and the shape that its operands broadcast to.
struct Work {
  int formula = 0;
  DType dtype = DType::Float32;
  const Shape& shape;
  math::Parameters parameters{};
  bool always_reduces = false;  ///< Even over no axes, as a math::Reduction must.
  const std::int32_t* run_if = nullptr;
  std::int32_t* set_on_nan = nullptr;
};

/// A row formula with its attributes, and the rows that it runs on.
struct RowWork {
  template <class Attributes>
  RowWork(int formula, DType dtype, const Shape& rows, std::int64_t width, const Attributes& given)
      : launch{.formula = formula, .dtype = dtype, .extents = rows, .width = width} {
    static_assert(sizeof given <= sizeof launch.attributes);
    std::memcpy(launch.attributes.data(), &given, sizeof given);
  }

  Rows launch;
};

/// One call of an op. The op declares its inputs, then its outputs, then its launches. Nothing runs
/// before `finish`, so a call that is refused, or runs out of memory, has written nothing.
class Call {
 public:
  Call(const Context& ctx, const char* op);

  const Context& context() const { return ctx_; }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorCode::InvalidArgument, op_, ": ", parts...);
  }
  template <class... Parts>
  [[noreturn]] void refuse_type(const Parts&... parts) const {
    fail(ErrorCode::InvalidType, op_, ": ", parts...);
  }

  /// Puts the op's name before the message of any Error that `step` throws.
  template <class Step>
  auto named(const Step& step) const {
    return with_prefix(step, op_, ": ");
  }

  // Inputs, in the order in which they may lend an output their layout. They must outlive the call.
  void use_shape(const char* name, const Tensor& input);
  DType read(const char* name, const Tensor& input, Accepts dtypes);  ///< All share one dtype.
  /// Floats that share one dtype, or a 16-bit one beside float32. The wider is the call's.
  DType read_floats(const char* x_name, const Tensor& x, const char* y_name, const Tensor& y);
  void read_wide_or_same(const char* name, const Tensor& input);
  void read_indices(const char* name, const Tensor& input);
  void read_labels(const char* name, const Tensor& input);

  void expect_shape(const char* name, const Tensor& tensor, const Shape& shape) const;
  Shape broadcast(const Shape& x, const Shape& y, const char* names = "x and y") const;

  /// The first `gradients` outputs, wanted or not, are those that the flags speak of. The last
  /// `optional` of them may go without a flag.
  void accumulate(const Accumulate& flags, int gradients, int optional = 0);

  /// Whether it is an output that is added to, or a view of one. Launches see to that themselves.
  bool accumulates(const Tensor& view) const;

  /// What the outputs so far need of an activation.
  math::Precision precision() const;

  /// Checks or allocates an output; undefined if it is not wanted. It may be the same view as an
  /// input only if it has `unbroadcast_size` elements: neither is then repeated or reduced.
  const Tensor& output(const char* name, Tensor* out, const Shape& shape, DType dtype,
                       std::int64_t unbroadcast_size = kNeverInPlace);

  /// For an output whose axes mean other things than the inputs' do, even where the shapes happen
  /// to agree. If it is allocated, it takes its axis order from `model`, or else is row-major.
  const Tensor& output_like(const Tensor& model, const char* name, Tensor* out, const Shape& shape,
                            DType dtype);

  /// Memory that lasts until the launches are done with it.
  Tensor scratch(const Shape& shape, DType dtype);

  /// An input without values reads as 0. An output that is smaller than the shape is reduced; if
  /// the shape is empty, it gets zeros.
  void sweep(const Work& work, Tensors inputs, Tensors outputs);

  /// For a math::PlainPNorm over a shape that is not empty. False, with nothing launched, unless
  /// the back end rescales on the spot.
  bool sweep_if_it_rescales(const Work& work, Tensors inputs, const Tensor& norm);

  /// The operands are in the formula's order, and broadcast to the rows, with the row's axis last
  /// if they have columns. A RowOutput with fewer elements is summed. Empty sums get zeros.
  void rows(const RowWork& work, Tensors operands);

  /// The source broadcasts to the target.
  void move(const Tensor& source, const Tensor& target, std::optional<Move::Band> band = {});
  void fill(const Tensor& target, const std::array<std::byte, 16>& element = {});
  void add_launch(const Launch& launch);
  Operand output_operand(const Tensor& output, int rank) const;

  /// Runs the launches, and hands over the outputs.
  void finish();

 private:
  static constexpr std::int64_t kNeverInPlace = -1;
  static constexpr std::size_t kUsualLaunches = 8;

  struct Input {
    const char* name;
    const Tensor* tensor;
    bool is_read;
  };
  struct Output {
    const char* name = nullptr;
    Tensor* destination = nullptr;
    Tensor tensor;
    bool accumulates = false;
  };

  void read_any_dtype(const char* name, const Tensor& input);
  void expect_device(const char* name, const Tensor& tensor) const;
  void check_supplied(const Output& output, const Shape& shape, DType dtype,
                      std::int64_t unbroadcast_size) const;
  const Tensor& add_output(const char* name, Tensor* out, const Shape& shape, DType dtype,
                           std::int64_t unbroadcast_size, const Tensor* model);
  void add_sweep(const Work& work, Tensors inputs,
                 const std::array<const Tensor*, kMaxOutputs>& outputs, int reduced);
  bool sweep_if_it_reduces_both(const Work& work, Tensors inputs,
                                const std::array<const Tensor*, kMaxOutputs>& outputs, int first,
                                int second);
  void add_move(Move move, const Tensor& target);

  const Context& ctx_;
  const char* op_;
  FloatMode float_mode_;
  std::array<Input, 5> inputs_{};
  std::size_t input_count_ = 0;
  const Input* sets_dtype_ = nullptr;
  std::array<Output, kMaxOutputs> outputs_{};
  std::size_t output_count_ = 0;
  std::uint32_t accumulating_ = 0;  ///< A bit for each output that is still to be declared.

  // The lists of nearly any call fit here, which spares it the heap.
  alignas(Launch) std::array<std::byte, (kUsualLaunches + 1) * sizeof(Launch)> list_memory_;
  std::pmr::monotonic_buffer_resource lists_{list_memory_.data(), list_memory_.size(),
                                             std::pmr::new_delete_resource()};
  std::pmr::vector<std::shared_ptr<void>> scratch_{&lists_};
  std::pmr::vector<Launch> launches_{&lists_};
};

/// The form of a forward op that returns its result.
template <class Op>
Tensor returned(const Op& op) {
  Tensor out;
  op(&out);
  return out;
}

}  // namespace pullback
