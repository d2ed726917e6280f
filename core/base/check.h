// Throwing errors that name their cause.
#pragma once

#include <fmt/core.h>
#include <halftone/core/error.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace halftone::detail {

/// "`subject`: `message`", followed by the layer that is running, if one is.
std::string describe_failure(std::string_view subject, std::string_view message);

/// `subject` is the op or the file at fault.
template <class... Args>
[[noreturn]] void fail(std::string_view subject, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(describe_failure(subject, fmt::format(format, std::forward<Args>(args)...)));
}

/// For what is probably a mistake, but runs.
void warn(std::string_view subject, std::string_view message);
/// For destructors and moves. If the user's handler throws, the warning is printed.
void warn_without_throwing(std::string_view subject, std::string_view message) noexcept;

/// The path of the module whose forward or backward this thread is running; empty outside any.
std::string& current_layer();

/// Sets a variable for the length of a scope.
template <class T>
class ScopedValue {
 public:
  // NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved, which only for an Atomic is a copy.
  ScopedValue(T& variable, std::type_identity_t<T> value) : variable_(variable), previous_(std::move(variable)) {
    variable_ = std::move(value);
  }
  ~ScopedValue() { variable_ = std::move(previous_); }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& variable_;
  T previous_;
};

}  // namespace halftone::detail
