#include "pullback/functors.h"

#include <optional>

#include "core/message.h"
#include "math/activations.h"

namespace pullback {
namespace {

struct ActivationFacts {
  std::string_view name;
  bool slope_from_output;
};

template <class... U>
constexpr auto facts_of(math::List<U...> /*activations*/) {
  return std::array{ActivationFacts{U::kName, U::kSlopeFromOutput}...};
}
constexpr auto kActivations = facts_of(math::Activations());

template <class... Parts>
[[noreturn]] void refuse(std::string_view text, const Parts&... rule) {
  fail(ErrorCode::InvalidArgument, "fused_elemwise_activation: functors ", rule..., ", got ",
       quoted(text));
}

[[noreturn]] void refuse_form(std::string_view text) {
  refuse(text, "must be U(x + y), U(x * y), x + U(y), x * U(y), or the names of U and of add or ",
         "mul, the outer one first, where U is one of ", join(Functors::activations()));
}

std::string lowercase_without_spaces(std::string_view text) {
  std::string plain;
  for (const char c : text) {
    const bool is_space = c == ' ' || (c >= '\t' && c <= '\r');
    if (!is_space) plain += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return plain;
}

bool strip_prefix(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

bool strip_suffix(std::string_view& text, std::string_view suffix) {
  const bool found = text.ends_with(suffix);
  if (found) text.remove_suffix(suffix.size());
  return found;
}

int find_activation(std::string_view name, std::string_view original) {
  const auto* found = std::ranges::find(kActivations, name, &ActivationFacts::name);
  if (found == kActivations.end()) refuse_form(original);
  return static_cast<int>(found - kActivations.begin());
}

std::optional<Functors::Binary> find_binary(std::string_view name) {
  strip_prefix(name, "elementwise_");
  if (name == "add") return Functors::Binary::Add;
  if (name == "mul") return Functors::Binary::Mul;
  return std::nullopt;
}

template <class... Texts>
bool parses(Texts... texts) {
  try {
    static_cast<void>(Functors(texts...));
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Functors::Functors(std::string_view text) {
  const std::string plain = lowercase_without_spaces(text);
  const std::string_view view = plain;
  if (const std::size_t comma = view.find(','); comma != std::string_view::npos) {
    parse_names(view.substr(0, comma), view.substr(comma + 1), text);
  } else {
    parse_formula(view, text);
  }
}

Functors::Functors(std::string_view outer, std::string_view inner) {
  parse_names(lowercase_without_spaces(outer), lowercase_without_spaces(inner),
              concat(outer, ",", inner));
}

void Functors::parse_formula(std::string_view formula, std::string_view original) {
  binary_ = formula.find('*') == std::string_view::npos ? Binary::Add : Binary::Mul;
  const std::string_view x_op = binary_ == Binary::Add ? "x+" : "x*";
  activation_is_outer_ = strip_suffix(formula, concat("(", x_op, "y)"));
  if (!activation_is_outer_ && !(strip_prefix(formula, x_op) && strip_suffix(formula, "(y)"))) {
    refuse_form(original);
  }
  names_a_gradient_ = strip_suffix(formula, "_grad");
  if (formula == "gelu") {
    refuse(original, "must say gelu_tanh or gelu_erf in a formula, since plain gelu means the ",
           "first in Paddle and the second in PyTorch");
  }
  activation_ = find_activation(formula, original);
}

void Functors::parse_names(std::string_view outer, std::string_view inner,
                           std::string_view original) {
  names_a_gradient_ = strip_suffix(outer, "_grad");
  names_a_gradient_ |= strip_suffix(inner, "_grad");
  activation_is_outer_ = !find_binary(outer);
  const auto binary = find_binary(activation_is_outer_ ? inner : outer);
  if (!binary) refuse_form(original);
  binary_ = *binary;
  const std::string_view unary = activation_is_outer_ ? outer : inner;
  activation_ = find_activation(unary == "gelu" ? "gelu_tanh" : unary, original);
}

bool Functors::is_valid(std::string_view text) { return parses(text); }
bool Functors::is_valid(std::string_view outer, std::string_view inner) {
  return parses(outer, inner);
}

std::vector<std::string_view> Functors::activations() {
  std::vector<std::string_view> names(kActivations.size());
  std::ranges::transform(kActivations, names.begin(), &ActivationFacts::name);
  return names;
}

std::string_view Functors::activation() const { return kActivations.at(activation_).name; }

bool Functors::needs_scale() const {
  return activation_ == math::Activations::index_of<math::Scale>();
}

bool Functors::derivative_follows_from_output() const {
  return kActivations.at(activation_).slope_from_output;
}

std::vector<SavedValues> Functors::backward_needs() const {
  const bool multiply = binary_ == Binary::Mul;
  if (needs_scale() && !multiply) return {SavedValues{}};

  std::vector<SavedValues> choices{{.x = multiply || activation_is_outer_, .y = true}};
  if (activation_is_outer_ && !multiply) {
    choices.push_back({.intermediate = true});
    if (derivative_follows_from_output()) choices.push_back({.result = true});
  } else if (!activation_is_outer_ && derivative_follows_from_output()) {
    choices.push_back({.x = multiply, .intermediate = true});
  }
  return choices;
}

std::string Functors::formula() const {
  const char* x_op = binary_ == Binary::Add ? "x + " : "x * ";
  return activation_is_outer_ ? concat(activation(), "(", x_op, "y)")
                              : concat(x_op, activation(), "(y)");
}

}  // namespace pullback
