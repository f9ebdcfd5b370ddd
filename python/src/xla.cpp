// One XLA handler for each platform, which calls any op of the registry by name.
//
// Attributes that start with an underscore describe the call, and the rest are the op's own:
//   _op        the op's name
//   _inputs    a letter for each input: 'a' is the next argument, '-' is absent, and 's' at place i
//              is the shape in _shape<i>
//   _outputs   a letter for each output: 'a' is the next result, and '-' is not wanted
//   _reals     if present, the op's attributes of these names, with commas between, are the doubles
//              in the last argument. Only on the CPU, where they can be read without a wait
// On a GPU the last result is scratch: see xla_scratch.h.
#include "xla.h"

#include <nanobind/stl/string_view.h>
#include <xla/ffi/api/ffi.h>

#include <array>
#include <bit>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>

#include "argument.h"
#include "library.h"
#include "ops/schema.h"
#include "xla_scratch.h"

namespace pullback::python {
namespace {

namespace ffi = xla::ffi;

/// XLA's intra-op pool. The caller may be one of its threads, so it never waits for a task to
/// start.
class XlaThreads final : public ParallelFor {
 public:
  explicit XlaThreads(ffi::ThreadPool& pool) : pool_(pool) {}

  int threads() const override { return std::max(1, static_cast<int>(pool_.num_threads())); }

  void run(int count, const Task& task) override {
    const auto state = std::make_shared<State>();
    for (int i = 1; i < count; ++i) {
      pool_.Schedule([state, &task, i] {
        std::unique_lock lock(state->mutex);
        if (state->closed) return;
        ++state->running;
        lock.unlock();
        task(i);
        lock.lock();
        --state->running;
        state->changed.notify_one();
      });
    }
    if (count > 0) task(0);
    std::unique_lock lock(state->mutex);
    state->closed = true;
    state->changed.wait(lock, [&] { return state->running == 0; });
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    int running = 0;
    bool closed = false;
  };

  ffi::ThreadPool& pool_;
};

template <class T>
T expect(ffi::ErrorOr<T> value) {
  if (value.has_error()) throw Error(ErrorCode::InvalidArgument, value.error().message());
  return value.value();
}

Tensor view(const ffi::AnyBuffer& buffer, Device device) {
  using enum ffi::DataType;
  constexpr std::array kTypes{PRED, S8, U8, S16, S32, S64, F16, BF16, F32, F64, C64, C128};
  const auto* found = std::ranges::find(kTypes, buffer.element_type());
  if (found == kTypes.end()) throw Error(ErrorCode::InvalidType, "a dtype is not supported");
  return Tensor::view(buffer.untyped_data(),
                      kAllDTypes.at(static_cast<std::size_t>(found - kTypes.begin())),
                      buffer.dimensions(), {.device = device});
}

Attributes read_attributes(const ffi::Dictionary& given) {
  Attributes attributes;
  for (const std::string_view name : given) {
    if (name.starts_with('_')) continue;
    Attribute& attribute = attributes[std::string(name)];
    if (name == "dtype") {
      attribute = dtype_named(expect(given.get<std::string_view>(name))).value();
    } else if (given.contains<std::string_view>(name)) {
      attribute = std::string(expect(given.get<std::string_view>(name)));
    } else if (given.contains<double>(name)) {
      attribute = Scalar(expect(given.get<double>(name)));
    } else if (given.contains<std::int64_t>(name)) {
      attribute = Scalar(expect(given.get<std::int64_t>(name)));
    } else {
      attribute = Dims(expect(given.get<ffi::Span<const std::int64_t>>(name)));
    }
  }
  return attributes;
}

/// JAX has no int64 unless it is asked to, and then these halves hold the row numbers.
Tensor low_halves(const Tensor& rows) {
  static_assert(std::endian::native == std::endian::little);
  Strides strides = rows.strides();
  for (std::int64_t& stride : strides) stride *= 2;
  return Tensor::view(rows.raw_data(), DType::Int32, rows.shape(),
                      {.strides = strides, .device = rows.device()});
}

void call_with_any_indices(const Context& ctx, std::string_view op, Arguments& arguments) {
  const Schema* found = find_schema(op);
  if (found == nullptr) fail(ErrorCode::NotFound, "no op is named ", op);
  const Schema& schema = *found;
  for (std::size_t i = 0; i < arguments.inputs.size(); ++i) {
    Tensor& rows = arguments.inputs[i];
    if (schema.inputs.at(i).role != Schema::Role::Indices || rows.dtype() != DType::Int32) continue;
    rows = sum(ctx, rows, {.axes = Axes::none()});  // It only widens, and -1 keeps its sign.
  }
  const std::vector<Tensor*> results = arguments.outputs;
  std::vector<Tensor> wide(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    const bool is_narrow = results[i] != nullptr && results[i]->dtype() == DType::Int32;
    if (is_narrow && schema.outputs.at(i).role == Schema::Role::Indices) {
      arguments.outputs[i] = &wide[i];
    }
  }
  call(ctx, schema.name, arguments);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (wide[i].defined()) copy(ctx, low_halves(wide[i]), results[i]);
  }
}

void read_reals(std::string_view names, const ffi::AnyBuffer& values, Attributes& attributes) {
  const auto* next = static_cast<const std::byte*>(values.untyped_data());
  for (std::size_t begin = 0; begin < names.size(); next += sizeof(double)) {
    const std::size_t end = std::min(names.find(',', begin), names.size());
    double value = 0;
    std::memcpy(&value, next, sizeof value);
    attributes[std::string(names.substr(begin, end - begin))] = Scalar(value);
    begin = end + 1;
  }
}

struct Frame {
  ffi::RemainingArgs arguments;
  ffi::RemainingRets results;
  ffi::Dictionary attributes;
};

void run(const Context& ctx, const Frame& frame) {
  const auto text = [&](const char* name) {
    return expect(frame.attributes.get<std::string_view>(name));
  };
  Arguments arguments{.attributes = read_attributes(frame.attributes)};

  std::size_t next = 0;
  for (const char kind : text("_inputs")) {
    Tensor input;
    if (kind == 'a') {
      input = view(expect(frame.arguments.get<ffi::AnyBuffer>(next++)), ctx.device());
    } else if (kind == 's') {
      const std::string name = "_shape" + std::to_string(arguments.inputs.size());
      input = Tensor::shape_only(expect(frame.attributes.get<ffi::Span<const std::int64_t>>(name)));
    }
    arguments.inputs.push_back(input);
  }

  if (frame.attributes.contains<std::string_view>("_reals")) {
    if (ctx.device() != Device::cpu()) {
      fail(ErrorCode::Device, text("_op"), ": attributes can be an operand only on the CPU");
    }
    read_reals(text("_reals"), expect(frame.arguments.get<ffi::AnyBuffer>(next)),
               arguments.attributes);
  }

  std::vector<Tensor> results;
  for (std::size_t i = 0; i < frame.results.size(); ++i) {
    results.push_back(view(*expect(frame.results.get<ffi::AnyBuffer>(i)), ctx.device()));
    ask_for_huge_pages(results.back());
  }
  next = 0;
  for (const char kind : text("_outputs")) {
    arguments.outputs.push_back(kind == 'a' ? &results.at(next++) : nullptr);
  }
  call_with_any_indices(ctx, text("_op"), arguments);
}

template <class MakeContext>
ffi::Error run_and_report(const MakeContext& make_context, const Frame& frame) {
  try {
    run(make_context(), frame);
    return ffi::Error::Success();
  } catch (const Error& error) {
    return {error.code() == ErrorCode::OutOfMemory ? ffi::ErrorCode::kResourceExhausted
            : error.code() == ErrorCode::Device    ? ffi::ErrorCode::kInternal
                                                   : ffi::ErrorCode::kInvalidArgument,
            error.what()};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

ffi::Error on_cpu(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                  ffi::Dictionary attributes, ffi::ThreadPool pool) {
  return run_and_report(
      [&] { return Context::cpu().with_parallel_for(std::make_shared<XlaThreads>(pool)); },
      {arguments, results, attributes});
}

ffi::Error on_gpu(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                  ffi::Dictionary attributes, std::int32_t device, Stream stream) {
  return run_and_report(
      [&] {
        const ffi::AnyBuffer scratch = *expect(results.get<ffi::AnyBuffer>(results.size() - 1));
        const std::span bytes(static_cast<std::byte*>(scratch.untyped_data()),
                              scratch.size_bytes());
        return Context::cuda(device, stream).with_allocator(std::make_shared<XlaScratch>(bytes));
      },
      {arguments, results, attributes});
}

auto any_call() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs(); }

XLA_FFI_DEFINE_HANDLER(kCpuHandler, on_cpu, any_call().Ctx<ffi::ThreadPool>());
XLA_FFI_DEFINE_HANDLER(kGpuHandler, on_gpu,
                       any_call().Ctx<ffi::DeviceOrdinal>().Ctx<ffi::PlatformStream<Stream>>(),
                       {ffi::Traits::kCmdBufferCompatible});

/// XLA's name for each platform of this build, and a capsule with its FFI handler.
nb::dict handlers() {
  nb::dict handlers;
  handlers["cpu"] = nb::capsule(reinterpret_cast<void*>(kCpuHandler));
  if (built_with_gpu()) {
    handlers[PULLBACK_ROCM ? "ROCM" : "CUDA"] = nb::capsule(reinterpret_cast<void*>(kGpuHandler));
  }
  return handlers;
}

/// As read_attributes would get it from XLA.
Attribute attribute_from(const Argument& given) {
  if (given.name == "dtype") return given.dtype();
  if (nb::isinstance<nb::str>(given.value)) return std::string(nb::str(given.value).c_str());
  if (nb::isinstance<nb::float_>(given.value)) return Scalar(nb::cast<double>(given.value));
  if (nb::isinstance<nb::int_>(given.value)) return Scalar(given.integer());
  return given.dims();
}

/// Each operand is an Abstract or None, and an input may be a Shape.
std::size_t scratch_bytes(std::string_view op, const nb::list& inputs, const nb::dict& attributes,
                          const nb::list& outputs) {
  const Rehearsal rehearsal;
  const auto buffer = [&](nb::handle operand) {
    if (operand.is_none()) return Tensor();
    if (nb::isinstance<Shape>(operand)) return Tensor::shape_only(nb::cast<Shape>(operand));
    const auto like = nb::cast<Tensor>(operand);
    return rehearsal.buffer(like.shape(), like.dtype());
  };
  Arguments arguments;
  for (const nb::handle input : inputs) arguments.inputs.push_back(buffer(input));
  for (const auto& [key, value] : attributes) {
    const std::string name = nb::str(key).c_str();
    arguments.attributes[name] = attribute_from({op, name, value});
  }
  std::vector<Tensor> results;
  for (const nb::handle output : outputs) results.push_back(buffer(output));
  for (Tensor& result : results) arguments.outputs.push_back(result.defined() ? &result : nullptr);
  return rehearsal.scratch_bytes(
      [&] { call_with_any_indices(rehearsal.context(), op, arguments); });
}

}  // namespace

void bind_xla(nb::module_& module) {
  module.def("xla_handlers", handlers);
  module.def("xla_scratch_bytes", scratch_bytes);
}

}  // namespace pullback::python
