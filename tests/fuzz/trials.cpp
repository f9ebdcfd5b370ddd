#include "trials.h"

#include <algorithm>

namespace pullback::test {

std::optional<std::string> refusal_of(const std::function<void()>& action) {
  constexpr std::size_t kLongest = 1000;  // It may show two shapes of rank 16.
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    const std::string message = error.what();
    const auto printable = [](char c) { return c >= ' ' && c <= '~'; };
    if (error.code() != ErrorCode::InvalidArgument) report("the wrong code: ", message);
    if (message.size() > kLongest || !std::all_of(message.begin(), message.end(), printable)) {
      report("an unreadable message: ", message);
    }
    return message;
  }
}

}  // namespace pullback::test
