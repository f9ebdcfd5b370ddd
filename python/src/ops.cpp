#include "ops.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <array>

#include "invocation.h"

namespace pullback::python {
namespace {

using namespace nb::literals;

/// Each entry's name, and the word for its role or type.
template <class Entry, class Word>
nb::dict described(const std::vector<Entry>& entries, const Word& word) {
  nb::dict words;
  for (const Entry& entry : entries) words[nb::cast(entry.name)] = word(entry);
  return words;
}

const char* word_for(Schema::Role role) {
  return std::array{"values", "wide or same", "wide", "indices", "labels", "shape"}.at(
      static_cast<int>(role));
}

/// Of a default. Only numbers and strings have any.
std::string text_of(const Schema::Value& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return to_string(*integer);
  if (const auto* real = std::get_if<double>(&value)) return to_string(Scalar(*real));
  if (const auto* number = std::get_if<Scalar>(&value)) return to_string(*number);
  return std::holds_alternative<std::string>(value) ? std::get<std::string>(value) : "";
}

void bind_schema(nb::class_<OpKernel>& type) {
  type.def_prop_ro("inputs",
                   [](const OpKernel& self) {
                     return described(self.schema().inputs,
                                      [](const auto& input) { return word_for(input.role); });
                   })
      .def_prop_ro("optional_inputs",
                   [](const OpKernel& self) {
                     nb::set names;
                     for (const Schema::Input& input : self.schema().inputs) {
                       if (input.optional) names.add(input.name);
                     }
                     return names;
                   })
      .def_prop_ro("outputs",
                   [](const OpKernel& self) {
                     std::vector<Schema::Output> usual = self.schema().outputs;
                     std::erase_if(usual, [](const auto& output) { return output.optional; });
                     return described(usual, [](const auto& out) { return word_for(out.role); });
                   })
      .def_prop_ro("attributes",
                   [](const OpKernel& self) {
                     return described(self.schema().attributes, [](const auto& attribute) {
                       constexpr std::array kTypes{"flag",  "integer",  "real", "number", "dims",
                                                   "dtype", "functors", "text", "flags"};
                       return concat(kTypes.at(static_cast<int>(attribute.type)),
                                     takes_none(attribute) ? "?" : "");
                     });
                   })
      .def_prop_ro("optional_outputs",
                   [](const OpKernel& self) {
                     std::vector<Schema::Output> extra = self.schema().outputs;
                     std::erase_if(extra, [](const auto& output) { return !output.optional; });
                     return described(extra, [](const auto& out) { return word_for(out.role); });
                   })
      .def_prop_ro("requests",
                   [](const OpKernel& self) {
                     nb::set flags;
                     for (const Schema::Output& output : self.schema().outputs) {
                       if (!output.requested_by.empty()) flags.add(output.requested_by);
                     }
                     return flags;
                   })
      .def_prop_ro("defaults",
                   [](const OpKernel& self) {
                     std::vector<Schema::Attribute> optional = self.schema().attributes;
                     std::erase_if(optional, [](const auto& given) { return !given.otherwise; });
                     return described(optional,
                                      [](const auto& given) { return text_of(*given.otherwise); });
                   })
      .def_prop_ro("takes_only_floats",
                   [](const OpKernel& self) { return self.schema().dtypes == Accepts::Floats; })
      .def("reads", [](const OpKernel& self, const nb::dict& attributes) {
        OpKernel::Values values;
        naming_op(self.schema().name, [&] { self.read_attributes(attributes, values); });
        return tuple_of(self.schema().inputs.size(),
                        [&](std::size_t input) { return nb::bool_(self.reads(input, values)); });
      });
}

}  // namespace

void bind_ops(nb::module_& module) {
  module.def("run", [out = interned("out").release(), needs = interned("needs").release()](
                        std::string_view op, const nb::args& inputs, const nb::kwargs& rest) {
    return invoke(OpKernel::named(op), Caller::User,
                  {inputs, rest, rest[out], PyDict_GetItem(rest.ptr(), needs.ptr())});
  });

  nb::class_<OpKernel> type(module, "Kernel");
  bind_schema(type);
  module.def("kernel", &OpKernel::named, nb::rv_policy::reference);
  type.def(
      "run",
      [](const OpKernel& self, const nb::tuple& inputs, const nb::dict& attributes,
         nb::handle needs, nb::handle out) {
        return invoke(self, Caller::Framework,
                      {inputs, attributes, out, needs.is_none() ? nb::handle() : needs});
      },
      "inputs"_a, "attributes"_a, "needs"_a.none(), "out"_a.none());
}

}  // namespace pullback::python
