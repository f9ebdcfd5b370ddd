// The parser of functors, against a list of every spelling that exists.
#include <cctype>
#include <map>

#include "pullback/functors.h"
#include "trials.h"

namespace pullback::test {
namespace {

struct Meaning {
  std::string formula;
  bool names_a_gradient;
};
using Spellings = std::map<std::string, Meaning>;

/// In lower case and without spaces.
std::string plain(const std::string& text) {
  std::string result;
  for (const unsigned char c : text) {
    if (std::isspace(c) == 0) result += static_cast<char>(std::tolower(c));
  }
  return result;
}

void add_pairs(const std::string& unary, const std::string& activation, Spellings& spellings) {
  const std::vector<std::string> meant = formulas(activation);
  for (const std::string binary : {"add", "mul", "elementwise_add", "elementwise_mul"}) {
    const int multiplies = binary.ends_with("mul") ? 1 : 0;
    for (const std::string& u : {unary, unary + "_grad"}) {
      for (const std::string& b : {binary, binary + "_grad"}) {
        const bool gradient = u != unary || b != binary;
        spellings[(u + ",").append(b)] = {meant[multiplies], gradient};
        spellings[(b + ",").append(u)] = {meant[2 + multiplies], gradient};
      }
    }
  }
}

Spellings all_spellings() {
  Spellings spellings;
  for (const std::string activation : kActivations) {
    const std::vector<std::string> meant = formulas(activation);
    const std::vector<std::string> of_gradient = formulas(activation + "_grad");
    for (std::size_t i = 0; i < meant.size(); ++i) {
      spellings[plain(meant[i])] = {meant[i], false};
      spellings[plain(of_gradient[i])] = {meant[i], true};
    }
    add_pairs(activation, activation, spellings);
  }
  add_pairs("gelu", "gelu_tanh", spellings);
  return spellings;
}

const Spellings& spellings() {
  static const Spellings all = all_spellings();
  return all;
}

std::string any_spelling(Random& random) {
  return std::next(spellings().begin(), random.between(0, std::ssize(spellings()) - 1))->first;
}

/// Any bytes, or a true spelling with a few edits.
std::string random_text(Random& random) {
  const auto any_byte = [&] { return static_cast<char>(random.between(0, 255)); };
  std::string text;
  if (random.one_in(4)) {
    for (Index left = random.between(0, 255); left > 0; --left) text += any_byte();
    return text;
  }
  text = any_spelling(random);
  for (Index edits = random.between(0, 4); edits > 0; --edits) {
    const Index at = random.between(0, std::ssize(text));
    const std::string other = any_spelling(random);
    const std::array<std::string, 5> pieces{
        "", std::string(1, any_byte()), std::string(1, random.pick(std::string_view(" \t\n,()*+"))),
        other.substr(random.between(0, std::ssize(other)), 5),
        std::string(1, static_cast<char>(std::toupper(static_cast<unsigned char>(text[at]))))};
    text.replace(at, random.one_in(2) ? 0 : random.between(1, 5), random.pick(pieces));
  }
  return text;
}

template <class... Texts>
void check_reading(const std::string& whole, const Texts&... texts) {
  std::optional<Functors> read;
  const auto refusal = refusal_of([&] { read.emplace(texts...); });
  const auto meaning = spellings().find(plain(whole));
  const bool exists = meaning != spellings().end();
  if (Functors::is_valid(texts...) != exists) report("is_valid is wrong about ", whole);
  if (exists == refusal.has_value()) report(whole, " gave ", refusal.value_or("no error"));
  if (read && (read->formula() != meaning->second.formula ||
               read->names_a_gradient() != meaning->second.names_a_gradient)) {
    report(whole, " was read as ", read->formula());
  }
}

}  // namespace

void try_formula(Random& random) {
  const std::string text = random_text(random);
  check_reading(text, text);
  for (std::size_t comma = 0; comma < text.size(); ++comma) {
    if (text[comma] == ',') check_reading(text, text.substr(0, comma), text.substr(comma + 1));
  }
}

}  // namespace pullback::test
