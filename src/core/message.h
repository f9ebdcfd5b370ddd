#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "pullback/device.h"
#include "pullback/dtype.h"
#include "pullback/error.h"
#include "pullback/scalar.h"
#include "pullback/shape.h"

namespace pullback {

inline std::string to_string(std::string_view text) { return std::string(text); }
inline std::string to_string(const std::string& text) { return text; }
inline std::string to_string(const char* text) { return text; }
inline std::string to_string(DType dtype) { return std::string(name(dtype)); }
template <std::integral T>
std::string to_string(T number) {
  return std::to_string(number);
}

/// In quotes, and cut short if it is long: the text is the caller's.
std::string quoted(std::string_view text);

template <class... Parts>
std::string concat(const Parts&... parts) {
  return (std::string() + ... + to_string(parts));
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  for (const auto& item : items) text += concat(text.empty() ? "" : separator, item);
  return text;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, concat(parts...));
}

/// Runs `step`, and puts the `prefix` before the message of any Error that it throws.
template <class Step, class... Parts>
auto with_prefix(const Step& step, const Parts&... prefix) {
  try {
    return step();
  } catch (const Error& error) {
    fail(error.code(), prefix..., error.what());
  }
}

}  // namespace pullback
