#include "ops/transfer.h"

#include "gpu/backend.h"
#include "ops/call.h"
#include "plan/axes.h"
#include "pullback/basic.h"

// Only plain bytes cross between devices. Any other layout is packed or unpacked on its own side,
// and a cast is made on the call's device.
namespace pullback {
namespace {

bool lies_as(const Tensor& tensor, const Strides& strides) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] != strides[axis]) return false;
  }
  return true;
}

Context context_on(const Context& ctx, Device device) {
  if (device == ctx.device()) return ctx;
  return device == Device::cpu() ? Context::cpu().with_parallel_for(ctx.parallel_for())
                                 : Context::cuda(device.index);
}

/// The tensor itself if it lies that way, or else new memory beside it that does.
Tensor dense_beside(const Context& ctx, const Tensor& tensor, DType dtype, const Strides& strides) {
  if (tensor.dtype() == dtype && lies_as(tensor, strides)) return tensor;
  return Tensor::empty(context_on(ctx, tensor.device()), tensor.shape(), dtype, strides);
}

void send(const Context& ctx, const Tensor& x, Tensor out) {
  const bool x_is_remote = x.device() != ctx.device();
  const Tensor& remote = x_is_remote ? x : out;
  const Strides strides = dense_strides_like(remote);
  Tensor packed = dense_beside(ctx, x, remote.dtype(), strides);
  const Tensor landed = dense_beside(ctx, out, remote.dtype(), strides);

  const bool packs = packed.raw_data() != x.raw_data();
  if (packs) {
    // Another device knows nothing of the stream, whose work may still be writing x.
    if (x_is_remote) ctx.synchronize();
    const Context source = context_on(ctx, x.device());
    copy(source, x, &packed);
    if (x_is_remote) source.synchronize();
  }
  gpu::copy_bytes(ctx, landed.raw_data(), out.device(), packed.raw_data(), x.device(),
                  x.size() * size_of(packed.dtype()));
  if (out.device() == Device::cpu() || (packs && x_is_remote)) ctx.synchronize();
  if (landed.raw_data() != out.raw_data()) copy(context_on(ctx, out.device()), landed, &out);
}

}  // namespace

void transfer(const Context& ctx, const Tensor& x, Tensor* out) {
  // Every check but that of the devices, and the layout of an output that is not supplied.
  Tensor checked = out != nullptr ? *out : Tensor();
  const bool supplied = checked.defined();
  copy(Context::abstract(), x, &checked);

  const Call call(ctx, "copy");
  if (x.device() == Device::abstract()) call.refuse("x must have data, got ", x.device());
  if (supplied && checked.device() != ctx.device() &&
      (checked.device() != Device::cpu() || x.device() != ctx.device())) {
    call.refuse("out must be on the call's device, ", ctx.device(),
                ", or on the CPU if x is on the call's device, got x on ", x.device(),
                " and out on ", checked.device());
  }
  if (out == nullptr) return;
  call.named([&] {
    if (!supplied) checked = Tensor::empty(ctx, x.shape(), x.dtype(), checked.strides());
    if (x.size() > 0) send(ctx, x, checked);
  });
  *out = checked;
}

}  // namespace pullback
