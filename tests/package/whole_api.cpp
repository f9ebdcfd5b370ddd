// Uses every public name as a caller would. A change to the library that needs a change here breaks
// callers' source code: add to this file, but do not edit what is in it.
#include <pullback/pullback.h>

#include <array>
#include <complex>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string>
#include <string_view>
#include <vector>

namespace {

using namespace pullback;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "wrong: %s\n", what);
  std::exit(1);
}

float first(const Tensor& tensor) { return *tensor.data<const float>(); }

class Heap : public Allocator {
 public:
  void* allocate(std::size_t bytes, std::size_t alignment, Stream /*stream*/) override {
    return ::operator new(bytes, std::align_val_t(alignment));
  }
  void deallocate(void* data, std::size_t /*bytes*/, std::size_t alignment,
                  Stream /*stream*/) noexcept override {
    ::operator delete(data, std::align_val_t(alignment));
  }
};

class Serial : public ParallelFor {
 public:
  int threads() const override { return 1; }
  void run(int count, const Task& task) override {
    for (int i = 0; i < count; ++i) task(i);
  }
};

Context use_contexts() {
  set_num_threads(get_num_threads());
  set_instruction_set(instruction_sets().front());
  release_cached_memory();
  require(!instruction_set().empty() && !kVersion.empty(), "names");
  require(built_with_gpu() || gpu_count() == 0, "gpu_count");
  try {
    Context::cuda(gpu_count(), nullptr);
    require(false, "a GPU past the last");
  } catch (const Error& error) {
    require(error.code() == ErrorCode::Device, error.what());
  }

  Context ctx = Context::cpu()
                    .with_allocator(std::make_shared<Heap>())
                    .with_parallel_for(std::make_shared<Serial>());
  ctx.synchronize();
  require(ctx.device() == Device::cpu() && ctx.stream() == nullptr, "device");
  require(ctx.allocator() && ctx.parallel_for()->threads() == 1, "hooks");
  require(to_string(Device::cuda(1)) == "cuda:1" && name(Backend::Cpu) == "cpu", "device names");
  return ctx;
}

void use_types(const Context& ctx) {
  static_assert(dtype_of<std::complex<float>>() == DType::Complex64 && kAllDTypes.size() >= 12);
  static_assert(size_of(wide_type(DType::BFloat16)) == 4 && kMaxRank >= 16);
  static_assert(is_float(DType::Float16) && is_integer(DType::UInt8) && !is_complex(DType::Bool));
  require(float(Float16::from(2)) == float(BFloat16::from(2)) && name(DType::Int8) == "int8",
          "dtypes");
  require(to_string(Scalar(3)) == "3" && std::get<double>(Scalar(0.5).value()) == 0.5, "Scalar");

  Shape shape(std::vector<int>{2});
  shape.push_back(3);
  shape.insert(0, 1);
  shape.erase(0);
  require(to_string(shape) == "(2, 3)" && element_count(shape) == shape[0] * shape.back(), "Shape");
  require(Dims::filled(0, 1).empty() && Axes().all() && Axes::none().list().empty(), "Axes");

  std::array<float, 6> data{};
  const Tensor x = Tensor::view(data.data(), shape, row_major_strides(shape));
  const Tensor raw = Tensor::view(
      x.raw_data(), x.dtype(), x.shape(),
      {.strides = x.strides(), .device = x.device(), .read_only = true, .owner = x.owner()});
  require(raw.read_only() && raw.defined() && !Tensor::shape_only(shape).has_values(), "states");
  require(x.slice(0, 0, 1).transpose(0, 1).unsqueeze(0).rank() == 3, "views");
  require(x.as_strided({2}, {3}, 1).data<float>() == &data[1], "as_strided");
  require(Tensor::empty(ctx, shape, DType::Int8, Strides{1, 2}).size() == 6, "empty");
  const Tensor predicted = swiglu(Context::abstract(), Tensor::abstract({4, 8}, DType::Float16));
  require(predicted.shape() == Shape{4, 4} && predicted.device() == Device::abstract(), "abstract");
}

void use_gates(const Context& ctx, const Tensor& x) {
  Tensor out = swiglu(ctx, x, x), inner, dx, dy, dinner;
  swiglu(ctx, x, x, &out);
  swiglu_grad(ctx, {.x = x, .y = x}, out, {.dx = &dx, .dy = &dy});

  const FusedOptions options{.functors = "scale(x * y)", .axis = -1, .scale = 0.5};
  fused_elemwise_activation(ctx, x, x, options, {.result = &out, .intermediate = &inner});
  fused_elemwise_activation_grad(ctx, {.x = x, .y = x, .result = out, .intermediate = inner}, x,
                                 options, {.dx = &dx, .dy = &dy, .dintermediate = &dinner});
  require(first(fused_elemwise_activation(ctx, x, x, options)) == 2 && first(dx) == 2, "fused");

  const Functors functors("relu", "add");
  require(Functors::is_valid(functors.formula()) && Functors::is_valid("add", "relu"), "is_valid");
  require(Functors::activations().at(functors.activation_index()) == functors.activation(),
          "activation");
  require(functors.binary() == Functors::Binary::Add && functors.activation_is_outer() &&
              functors.derivative_follows_from_output() && !functors.needs_scale() &&
              !functors.names_a_gradient(),
          "Functors");
  require(functors.backward_needs().front() == SavedValues{.x = true, .y = true}, "backward_needs");
  const FusedBroadcast lined_up = fused_broadcast({2, 3}, {2}, 0);
  require(lined_up.result == lined_up.x && lined_up.y == Shape{2, 1} &&
              lined_up.x_summed_axes.empty() && lined_up.y_summed_axes == Dims{1},
          "fused_broadcast");
}

void use_distances(const Context& ctx, const Tensor& x) {
  const NormOptions rowwise{.p = 1, .axes = {-1}, .keepdim = true, .dtype = DType::Float32};
  Tensor norms = p_norm(ctx, x, rowwise), dx, dy;
  require(first(norms) == 4 && first(p_norm(ctx, x)) == 4 && first(dist(ctx, x, x)) == 0, "norms");
  p_norm(ctx, x, rowwise, &norms);
  p_norm_grad(ctx, {.x = x, .result = norms}, norms, rowwise, {.dx = &dx});
  dist(ctx, x, x, rowwise, &norms);
  dist_grad(ctx, {.x = x, .y = x, .result = norms}, norms, rowwise, {.dx = &dx, .dy = &dy});

  const CdistOptions manhattan{.p = 1, .dtype = DType::Float32};
  Tensor matrix = cdist(ctx, x, x);
  cdist(ctx, x, x, manhattan, &matrix);
  cdist_grad(ctx, {.x1 = x, .x2 = x, .result = matrix}, x, manhattan, {.dx1 = &dx, .dx2 = &dy});
  Neighbours found = nearest(ctx, x, x);
  nearest(ctx, x, x, {.p = 2, .k = 1}, {.distances = &found.distances, .indices = &found.indices});
  nearest_grad(ctx, {.x1 = x, .x2 = x, .indices = found.indices}, norms, {.p = 2}, {.dx1 = &dx});
  require(first(matrix) == 0 && *found.indices.data<std::int64_t>() == 0, "pairwise");
}

void use_helpers(const Context& ctx, const Tensor& x) {
  Tensor out = copy(ctx, x);
  tril(ctx, x, {.diagonal = 1}, &out);
  triu(ctx, x, {}, &out);
  tril_triu(ctx, x, {.diagonal = 0, .lower = false}, &out);
  tril_grad(ctx, x, {}, {.dx = &out});
  triu_grad(ctx, x, {}, {.dx = &out});
  tril_triu_grad(ctx, x, {}, {.dx = &out});
  require(first(sum(ctx, tril_triu(ctx, triu(ctx, tril(ctx, x))))) == 4, "triangles");

  expand(ctx, x, {-1, 2}, &out);
  expand_as(ctx, x, x, &out);
  expand_as_grad(ctx, {.x = x}, expand_as(ctx, x, Tensor::shape_only({3, 2, 2})), {.dx = &out});
  expand_grad(ctx, {.x = x}, expand(ctx, x, {3, 2, 2}), {.dx = &out});
  require(first(out) == 6, "expand");

  sum(ctx, x.unsqueeze(0), {.axes = 0, .keepdim = false, .dtype = DType::Float32}, &out);
  copy(ctx, x, &out);
  full(ctx, x.shape(), 1, {.dtype = DType::Float32}, &out);
  add(ctx, out, add(ctx, x, x), &out);
  subtract(ctx, out, subtract(ctx, x, x), &out);
  scale(ctx, out, {.scale = 2, .bias = 0.5, .bias_after_scale = false}, &out);
  require(first(scale(ctx, out, {.scale = -1})) == -11, "arithmetic");
}

void use_normalizations(const Context& ctx, const Tensor& x) {
  const Tensor weight = full(ctx, {2}, 3);
  const RmsNormOptions gemma{.eps = 0, .offset = 1};
  Tensor out = rms_norm(ctx, x), dx, dweight, dbias;
  rms_norm(ctx, x, weight, gemma, &out);
  rms_norm_grad(ctx, RmsNormSaved{.x = x, .weight = weight}, x, gemma,
                RmsNormGradients{.dx = &dx, .dweight = &dweight});
  require(first(out) == 4 && first(dweight) == 4, "rms_norm");

  NormalizedSum sum = add_rms_norm(ctx, x, x);
  add_rms_norm(ctx, x, x, weight, gemma,
               AddRmsNormOutputs{.result = &sum.result, .total = &sum.total});
  add_rms_norm_grad(ctx, AddRmsNormSaved{.total = sum.total, .weight = weight}, x, x, gemma,
                    {.dx = &dx, .dweight = &dweight, .accumulate = {false, true}});
  require(first(sum.total) == 4 && first(dx) == 2 && first(dweight) == 8, "add_rms_norm");

  layer_norm(ctx, layer_norm(ctx, x), weight, weight, LayerNormOptions{.eps = 1}, &out);
  layer_norm_grad(
      ctx, LayerNormSaved{.x = x, .weight = weight}, x, {},
      LayerNormGradients{.dx = &dx, .dweight = &dweight, .dbias = &dbias, .accumulate = false});
  require(first(out) == 3 && first(dbias) == 4, "layer_norm");
}

void use_gated_and_rope(const Context& ctx, const Tensor& x) {
  const GatedOptions clamped{
      .activation = "relu", .interleaved = false, .limit = 1.5, .alpha = 2, .offset = 1};
  Tensor out = gated(ctx, x, x), dx, dy;
  gated(ctx, x, x, clamped, &out);
  gated_grad(ctx, GatedSaved{.x = x, .y = x}, x, clamped, {.dx = &dx, .dy = &dy});
  require(first(out) == 3.75 && first(dx) == 0 && gated(ctx, x).size() == 2, "gated");

  const Tensor table = full(ctx, {1}, 1);
  rope(ctx, rope(ctx, x, table, table), table, table, RopeOptions{.interleaved = true}, &out);
  rope_grad(ctx, RopeSaved{.cos = table, .sin = table}, x, {}, {.dx = &dx});
  require(first(out) == -4 && first(dx) == 4, "rope");
}

void use_cross_entropy(const Context& ctx, const Tensor& x) {
  const Tensor labels = full(ctx, {2}, 1, {.dtype = DType::Int64});
  const CrossEntropyOptions options{.reduction = LossReduction::Sum,
                                    .ignore_index = 1,
                                    .label_smoothing = 0.1,
                                    .z_loss = 1e-4,
                                    .scale = 2,
                                    .softcap = 30,
                                    .class_weight = full(ctx, {2}, 1)};
  Tensor loss = cross_entropy(ctx, x, labels), stats, dlogits;
  require(first(loss) > 0.69 && CrossEntropyOptions().reduction == LossReduction::Mean, "mean");
  cross_entropy(ctx, x, labels, options, CrossEntropyOutputs{.loss = &loss, .stats = &stats});
  cross_entropy_grad(ctx, CrossEntropySaved{.logits = x, .labels = labels, .stats = stats},
                     full(ctx, {}, 1), options,
                     CrossEntropyGradients{.dlogits = &dlogits, .loss = &loss, .accumulate = {}});
  require(first(loss) == 0 && first(dlogits) == 0, "ignored rows");
  require(cross_entropy(ctx, x, labels, {.reduction = LossReduction::None}).size() == 2, "none");
}

void use_registry(const Context& ctx, const Tensor& x) {
  const KernelKey key{.name = "my_norm", .backend = Backend::Cpu, .dtype = DType::Float32};
  const std::size_t before = kernels().size();
  register_kernel(key, find_kernel({.name = "p_norm"}));
  Tensor out;
  call(ctx, "my_norm",
       {.inputs = {x}, .attributes = {{"p", 1.0}, {"axis", Dims{0}}}, .outputs = {&out}});
  require(kernels().size() == before + 1 && first(out) == 4, "registry");
}

/// The names that braces and defaults hide in the calls above.
void use_named_types(const Context& ctx, const Tensor& x) {
  Tensor a, b, c;
  const Gradient one{.dx = &a};
  const Gradients two{.dx = &a, .dy = &b};
  const PairwiseGradients of_points{.dx1 = &a, .dx2 = &b};
  swiglu_grad(ctx, SwigluSaved{x, x}, x, two);
  const Tensor norm = p_norm(ctx, x);
  p_norm_grad(ctx, NormSaved{x, norm}, norm, {}, one);
  dist_grad(ctx, DistSaved{x, x, {}}, norm, {}, two);
  cdist_grad(ctx, CdistSaved{x, x, {}}, x, {}, of_points);
  const NearestOptions both{.k = 2};
  nearest(ctx, x, x, both, NearestOutputs{&a, &c});
  nearest_grad(ctx, NearestSaved{x, x, c}, x, both, of_points);
  fused_elemwise_activation(ctx, x, x, {std::string("relu(x * y)")}, FusedOutputs{&a, &b});
  fused_elemwise_activation_grad(ctx, FusedSaved{x, x, a, b}, x, {std::string_view("relu,mul")},
                                 FusedGradients{&a, &b, nullptr});
  expand_grad(ctx, ExpandSaved{x}, x, one);
  tril(ctx, tril_triu(ctx, x, TrilTriuOptions{1, true}), TriangleOptions{-1}, &a);
  scale(ctx, a, ScaleOptions{.bias = first(full(ctx, {}, 1, FullOptions{}))}, &a);
  require(first(sum(ctx, a, SumOptions{.axes = std::vector{0, 1}})) == 6, "named options");

  const Kernel kernel = find_kernel({"copy", Backend::Abstract});
  Tensor predicted;
  kernel(Context::abstract(), Arguments{{x}, Attributes{}, {&predicted}});
  const Attribute attribute = DType::Complex128;
  const Scalar::Value value = Scalar(std::complex(1.0, 2.0)).value();
  require(attribute.index() == 3 && value.index() == 2 && Scalar().value().index() == 0,
          "variants");
  require(kernels().front() == kernels().front() && predicted.shape() == x.shape(), "kernels");
}

void use_remaining_members() {
  static_assert(IntegerRange<std::vector<int>> && Dims::kCapacity >= kMaxRank);
  static_assert(size_of(DType::Int16) + size_of(DType::Int32) + size_of(DType::Int64) == 14);
  static_assert(dtype_of<double>() == DType::Float64 && Device::cuda(2).index == 2);
  static_assert(Device::cuda().backend == Backend::Cuda);
  require(Float16{.bits = 0x4000}.bits == BFloat16::from(2).bits, "bits");
  require(Functors("mul,tanh").binary() == Functors::Binary::Mul, "Mul");
  require(Functors("tanh,add").backward_needs().back() ==
              SavedValues{.result = true, .intermediate = false},
          "SavedValues");

  Dims dims{1, 2};
  dims[0] = dims.back() = 3;
  for (std::int64_t& extent : dims) ++extent;
  require(dims.size() == 2 && *dims.begin() == 4 && dims.end()[-1] == 4, "Dims");
  require(Tensor::view(nullptr, DType::Int8, {0}, ViewOptions{}).size() == 0, "ViewOptions");
  for (const ErrorCode code : {ErrorCode::InvalidArgument, ErrorCode::InvalidType,
                               ErrorCode::NotFound, ErrorCode::OutOfMemory}) {
    require(Error(code, "from a kernel of the caller's").code() == code, "Error");
  }
}

}  // namespace

int main() {
  const Context ctx = use_contexts();
  const Tensor twos = full(ctx, {2, 2}, 2);
  use_types(ctx);
  use_gates(ctx, twos);
  use_distances(ctx, twos);
  use_helpers(ctx, twos);
  use_normalizations(ctx, twos);
  use_gated_and_rope(ctx, twos);
  use_cross_entropy(ctx, twos);
  use_registry(ctx, twos);
  use_named_types(ctx, twos);
  use_remaining_members();
}
