// A trial makes up some input from a Random, and holds the library to an oracle. libFuzzer scripts
// the Random's choices, and the ordinary tests seed it.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "pullback/error.h"
#include "support/random.h"

namespace pullback::test {

void try_formula(Random& random);
void try_overlap(Random& random);
void try_sizes(Random& random);
void try_call(Random& random);

struct Trial {
  std::string_view name;
  void (*run)(Random&);
};

inline constexpr std::array kTrials = {Trial{"formula", try_formula}, Trial{"overlap", try_overlap},
                                       Trial{"sizes", try_sizes}, Trial{"call", try_call}};

/// How a trial fails.
template <class... Parts>
[[noreturn]] void report(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw std::logic_error(text.str());
}

/// The message, if `action` is refused. It must be an InvalidArgument, of one short line.
std::optional<std::string> refusal_of(const std::function<void()>& action);

}  // namespace pullback::test
