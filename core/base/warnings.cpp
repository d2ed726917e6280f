#include <halftone/core/runtime.h>

#include <cstdio>
#include <mutex>
#include <set>

#include "core/base/check.h"

namespace halftone {
namespace {

struct Warnings {
  std::recursive_mutex mutex;  ///< Held while the handler runs, so that the handler needs no lock of its own.
  std::function<void(const std::string&)> handler;
  std::set<std::string> given;
};

Warnings& warnings() {
  // Never destroyed, since the destructors of static objects may warn.
  static auto* const all = new Warnings;
  return *all;
}

}  // namespace

void set_warning_handler(std::function<void(const std::string&)> handler) {
  const std::scoped_lock lock(warnings().mutex);
  warnings().handler = std::move(handler);
  warnings().given.clear();
}

void detail::warn(std::string_view subject, std::string_view message) {
  const std::scoped_lock lock(warnings().mutex);
  const auto [text, is_new] = warnings().given.insert(describe_failure(subject, message));
  if (!is_new) return;
  if (warnings().handler) return warnings().handler(*text);
  // Not fmt::print, which throws if the log cannot be written.
  std::fprintf(stderr, "halftone: warning: %s\n", text->c_str());
}

void detail::warn_without_throwing(std::string_view subject, std::string_view message) noexcept {
  try {
    warn(subject, message);
  } catch (...) {
    std::fprintf(stderr, "halftone: warning: %.*s: %.*s\n", static_cast<int>(subject.size()), subject.data(),
                 static_cast<int>(message.size()), message.data());
  }
}

}  // namespace halftone
