// The way of plain tensors through pullback.torch, round PyTorch's dispatcher. A kernel leaves the
// interpreter's caches cold, and in Python these few steps would cost as much as a small kernel.

#include "short_path.h"

#include <nanobind/stl/vector.h>

#include "invocation.h"

namespace pullback::python {
namespace {

using namespace nb::literals;

bool is_true(nb::handle flag) { return flag.is(Py_True); }

nb::handle item(const nb::tuple& tuple, std::size_t index) {
  return NB_TUPLE_GET_ITEM(tuple.ptr(), index);
}

/// For one op. Each method gives None where the call has to go the general way.
class ShortPath {
 public:
  /// `kind` is the op's class. pullback/torch/_short_path.py has the others.
  ShortPath(nb::handle kind, nb::dict nodes, nb::object make_node, nb::object attach,
            nb::object autocast_widens)
      : kernel_(nb::cast<const OpKernel&>(kind.attr("kernel"))),
        grad_kernel_(nb::cast<const OpKernel&>(kind.attr("grad_kernel"))),
        requests_(kind.attr("requests")),
        grad_places_(nb::cast<std::vector<int>>(kind.attr("grad_places"))),
        inputs_(nb::len(nb::object(kind.attr("inputs")))),
        gradients_(nb::len(nb::object(kind.attr("kernel_gradients")))),
        adds_residual_(is_true(kind.attr("adds_residual"))),
        kernel_suffices_(kind.attr("kernel_suffices")),
        nodes_(std::move(nodes)),
        make_node_(std::move(make_node)),
        attach_(std::move(attach)),
        autocast_widens_(std::move(autocast_widens)) {
    in_float32_["dtype"] = "float32";
  }

  nb::object forward(const nb::tuple& inputs, const nb::dict& attributes) const {
    bool is_tracked = false;
    for (const nb::handle x : inputs) {
      if (x.is_none()) continue;
      const Library* library = library_of(x);
      if (library == nullptr || !library->is_plain_type()) return nb::none();
      is_tracked = is_tracked || requires_grad(x);
    }
    const nb::handle x = item(inputs, 0);
    const bool may_widen =
        !autocast_widens_.is_none() && !x.is_none() && nb::cast<int>(x.attr(itemsize_)) == 2;
    if (may_widen && is_true(autocast_widens_(x))) return nb::none();
    const bool stays_wide = may_widen && is_true(attributes.get(wide_, Py_False));

    if (!is_tracked || !is_true(is_grad_enabled_())) {
      const nb::object every = run(inputs, attributes, stays_wide);
      return every.is_none() ? every : returned(nb::borrow<nb::tuple>(every));
    }

    const nb::tuple node = node_for(attributes);
    if (!kernel_suffices_.is_none()) {
      const nb::tuple needs = tuple_of(
          inputs_, [&](std::size_t i) { return nb::bool_(requires_grad(item(inputs, i))); });
      if (!is_true(kernel_suffices_(item(node, kOp), inputs, needs))) return nb::none();
    }
    const bool rounds = may_widen && is_true(item(node, kKeepsWideResult));
    const nb::object every = run(inputs, attributes, stays_wide || rounds);
    return every.is_none() ? every : attach(node, inputs, nb::borrow<nb::tuple>(every), rounds);
  }

  /// What the node's `backward` returns. `needs` has a flag before those of the inputs.
  nb::object backward(const nb::tuple& saved, const nb::tuple& grads, const nb::dict& shapes,
                      const nb::dict& attributes, const nb::tuple& needs) const {
    const nb::tuple operands = tuple_of(grad_places_.size(), [&](std::size_t i) -> nb::object {
      if (grad_places_[i] < 0) return nb::none();
      const auto place = static_cast<std::size_t>(grad_places_[i]);
      if (place > inputs_) return nb::borrow(item(grads, place - inputs_ - 1));
      if (place < saved.size() && !item(saved, place).is_none())
        return nb::borrow(item(saved, place));
      return shapes.get(nb::int_(place), nb::none());
    });
    // The first two inputs then share a gradient. Autograd copies one that it keeps.
    const auto gradient_of = [&](std::size_t input) {
      return input - (adds_residual_ && input > 0 ? 1 : 0);
    };
    const nb::tuple wanted = tuple_of(gradients_, [&](std::size_t gradient) {
      bool is_wanted = false;
      for (std::size_t input = 0; input < inputs_; ++input) {
        is_wanted |= gradient_of(input) == gradient && is_true(item(needs, 1 + input));
      }
      return nb::bool_(is_wanted);
    });

    nb::object found =
        invoke(grad_kernel_, Caller::FrameworkIfPlain, {operands, attributes, Py_None, wanted});
    if (found.is_none()) return found;
    return tuple_of(1 + inputs_, [&](std::size_t i) -> nb::object {
      const bool has_one = i > 0 && gradient_of(i - 1) < gradients_;
      return has_one ? nb::borrow(item(nb::borrow<nb::tuple>(found), gradient_of(i - 1)))
                     : nb::none();
    });
  }

 private:
  /// The fields of a Node.
  enum : std::uint8_t { kOp, kSavedPlaces, kKeepsWideResult };

  bool requires_grad(nb::handle x) const { return !x.is_none() && is_true(x.attr(requires_grad_)); }

  nb::tuple node_for(const nb::dict& attributes) const {
    const nb::list values = attributes.values();
    const nb::tuple key = tuple_of(values.size(), [&](std::size_t i) -> nb::object {
      const nb::object value = values[i];
      return PyList_CheckExact(value.ptr()) ? nb::tuple(value) : value;
    });
    PyObject* known = PyDict_GetItem(nodes_.ptr(), key.ptr());  // Null if it has no hash, too.
    return known != nullptr ? nb::borrow<nb::tuple>(known) : nb::tuple(make_node_(attributes, key));
  }

  nb::object run(const nb::tuple& inputs, nb::dict attributes, bool is_wide) const {
    if (is_wide || !requests_.empty()) {
      attributes = nb::steal<nb::dict>(
          PyNumber_Or(attributes.ptr(), (is_wide ? in_float32_ : requests_).ptr()));
      if (!attributes.is_valid()) throw nb::python_error();
    }
    return invoke(kernel_, Caller::FrameworkIfPlain, {inputs, attributes, Py_None, {}});
  }

  /// Without the statistics, and bare if there is only one.
  nb::object returned(const nb::tuple& every) const {
    const std::size_t count = every.size() - requests_.size();
    if (count == 1) return nb::borrow(item(every, 0));
    return tuple_of(count, [&](std::size_t i) { return nb::borrow(item(every, i)); });
  }

  nb::object attach(const nb::tuple& node, const nb::tuple& inputs, const nb::tuple& every,
                    bool rounds) const {
    const auto places = nb::borrow<nb::tuple>(item(node, kSavedPlaces));
    const nb::tuple saved = tuple_of(places.size(), [&](std::size_t i) -> nb::object {
      if (item(places, i).is_none()) return nb::none();
      const auto place = nb::cast<std::size_t>(item(places, i));
      return nb::borrow(place < inputs_ ? item(inputs, place) : item(every, every.size() - 1));
    });
    nb::dict shapes;
    for (std::size_t i = 0; i < inputs_; ++i) {
      const bool is_saved = i < saved.size() && !item(saved, i).is_none();
      if (is_saved || item(inputs, i).is_none()) continue;
      shapes[nb::int_(i)] = to_tuple(view(item(inputs, i)).shape());
    }
    // Rounded here, the result takes no node of its own.
    const nb::object outputs =
        rounds ? rounded(item(every, 0), view(item(inputs, 0)).dtype()) : returned(every);
    const nb::tuple call =
        nb::make_tuple(nb::make_tuple(item(node, kOp), shapes, true), saved, outputs);
    return attach_(call, *inputs);
  }

  Tensor view(nb::handle x) const {
    Queue unused;
    return library_of(x)->view({kernel_.schema().name, "an operand", x}, unused).value();
  }

  nb::object rounded(nb::handle wide, DType dtype) const {
    const Tensor values = view(wide);
    Tensor model =
        Tensor::view(values.raw_data(), dtype, values.shape(), {values.strides(), values.device()});
    const nb::tuple out = nb::make_tuple(
        library_of(wide)->empty({kernel_.schema().name, "the result", {}}, model, values.device()));
    invoke(copy_, Caller::Framework, {nb::make_tuple(wide), nb::dict(), out, {}});
    return nb::borrow(item(out, 0));
  }

  const OpKernel& kernel_;
  const OpKernel& grad_kernel_;
  const OpKernel& copy_ = OpKernel::named("copy");
  nb::dict requests_;
  std::vector<int> grad_places_;
  std::size_t inputs_;
  std::size_t gradients_;
  bool adds_residual_;
  nb::object kernel_suffices_;

  nb::dict nodes_;
  nb::object make_node_;
  nb::object attach_;
  nb::object autocast_widens_;

  nb::object is_grad_enabled_ = nb::module_::import_("torch").attr("is_grad_enabled");
  nb::dict in_float32_;
  nb::object requires_grad_ = interned("requires_grad");
  nb::object itemsize_ = interned("itemsize");
  nb::object wide_ = interned("wide");
};

}  // namespace

void bind_short_path(nb::module_& module) {
  nb::class_<ShortPath>(module, "ShortPath")
      .def(nb::init<nb::handle, nb::dict, nb::object, nb::object, nb::object>(), "kind"_a,
           "nodes"_a, "make_node"_a, "attach"_a, "autocast_widens"_a.none())
      // Without named arguments, nanobind has a faster way in.
      .def("forward", &ShortPath::forward)
      .def("backward", &ShortPath::backward);
}

}  // namespace pullback::python
