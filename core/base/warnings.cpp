#include <halftone/core/runtime.h>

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
  static Warnings all;
  return all;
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
  warnings().handler ? warnings().handler(*text) : fmt::print(stderr, "halftone: warning: {}\n", *text);
}

}  // namespace halftone
