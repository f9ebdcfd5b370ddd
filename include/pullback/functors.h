#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pullback {

/// A set of the values that a fused backward can work from.
struct SavedValues {
  bool x = false;
  bool y = false;
  bool result = false;
  bool intermediate = false;

  friend bool operator==(SavedValues, SavedValues) = default;
};

/// One binary function and one activation U, as U(x op y) or x op U(y).
class Functors {
 public:
  enum class Binary : std::uint8_t { Add, Mul };

  /// A formula such as "relu(x + y)" or "x * sigmoid(y)", or two names with a comma, the outer
  /// function first: "relu,add". Case and spaces do not matter. Anything else throws.
  Functors(std::string_view text);
  Functors(const char* text) : Functors(std::string_view(text)) {}
  Functors(const std::string& text) : Functors(std::string_view(text)) {}
  Functors(std::string_view outer, std::string_view inner);

  static bool is_valid(std::string_view text);
  static bool is_valid(std::string_view outer, std::string_view inner);

  /// The names that U may have.
  static std::vector<std::string_view> activations();

  Binary binary() const { return binary_; }
  std::string_view activation() const;
  int activation_index() const { return activation_; }  ///< Its place in activations().
  bool activation_is_outer() const { return activation_is_outer_; }
  bool needs_scale() const;

  /// Whether U's derivative follows from U's output, so that U can overwrite its input.
  bool derivative_follows_from_output() const;

  /// The choices of values that are enough for the backward, the most accurate first.
  std::vector<SavedValues> backward_needs() const;

  /// Whether a name was written with "_grad" appended, which only the backward accepts.
  bool names_a_gradient() const { return names_a_gradient_; }

  /// Such as "gelu_tanh(x + y)".
  std::string formula() const;

 private:
  void parse_formula(std::string_view formula, std::string_view original);
  void parse_names(std::string_view outer, std::string_view inner, std::string_view original);

  int activation_ = 0;
  Binary binary_ = Binary::Add;
  bool activation_is_outer_ = false;
  bool names_a_gradient_ = false;
};

}  // namespace pullback
