// The part of Invocation that runs the kernel.

#include "invocation.h"

#include "interpreter.h"
#include "numpy.h"

namespace pullback::python {

Context Invocation::context() const {
  if (device_.backend == Backend::Abstract) return Context::abstract();
  const Library* lender = first_with_data_.library;
  if (device_.backend == Backend::Cuda) {
    const Context ctx = Context::cuda(device_.index, queue_.stream.value_or(nullptr));
    const std::shared_ptr<Allocator> allocator = lender->allocator(device_);
    return allocator ? ctx.with_allocator(allocator) : ctx;
  }
  static const auto& cpu = *new Context(Context::cpu().with_interrupt_check(run_signal_handlers));
  const bool may_lend = caller_ != Caller::User && lender != nullptr;
  auto threads = may_lend ? lender->threads() : nullptr;
  return threads ? cpu.with_parallel_for(std::move(threads)) : cpu;
}

void Invocation::launch(const Context& ctx) const {
  schema_.run(ctx, {schema_, tensors_, attributes_, wanted_});
}

nb::object Invocation::run(const Request& request) {
  kernel_.read_attributes(request.attributes, attributes_);
  inputs_.reserve(schema_.inputs.size());
  tensors_.reserve(schema_.inputs.size());
  wanted_.resize(schema_.outputs.size());
  for (const Schema::Input& declared : schema_.inputs) {
    const std::size_t index = inputs_.size();
    const nb::handle value = index < nb::len(request.inputs)
                                 ? NB_TUPLE_GET_ITEM(request.inputs.ptr(), index)
                                 : nb::handle(request.attributes["shape"]);
    inputs_.push_back({{schema_.name, declared.name, value}});
    std::optional<Tensor> tensor =
        caller_ == Caller::FrameworkIfPlain ? read_plain_input(index) : read_input(index);
    if (!tensor) return nb::none();
    tensors_.push_back(*std::move(tensor));
  }
  read_outputs(request);

  // The library of an array that gave only its shape may not reach another device.
  Array sibling = device_.backend == Backend::Cpu ? first_ : first_with_data_;
  if (sibling.library == nullptr) sibling.library = &numpy_library();

  Context ctx = context();
  fill_numbers(ctx);
  refuse_ambiguous_shapes();
  if (!allocate_outputs(*sibling.library) && caller_ != Caller::User) {
    if (auto allocator = sibling.library->allocator(device_)) ctx = ctx.with_allocator(allocator);
  }
  try {
    const nb::gil_scoped_release unlocked;
    launch(ctx);
  } catch (const nb::python_error&) {  // From a signal handler, so the kernel has begun to write.
    for (const Output& output : outputs_) mark_written(output);
    throw;
  }
  nb::object result = caller_ == Caller::User && outputs_.size() == 1
                          ? finish(0, sibling)
                          : tuple_of(outputs_.size(), [&](auto i) { return finish(i, sibling); });
  if (queue_.must_drain) {
    const nb::gil_scoped_release unlocked;
    ctx.synchronize();
  }
  return result;
}

nb::object invoke(const OpKernel& kernel, Caller caller, const Request& request) {
  hang_at_interpreter_exit();
  return naming_op(kernel.schema().name, [&] { return Invocation(kernel, caller).run(request); });
}

}  // namespace pullback::python
