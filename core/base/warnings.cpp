#include <halftone/core/runtime.h>

#include <set>

#include "core/base/check.h"

namespace halftone {
namespace {

struct Warnings {
  std::function<void(const std::string&)> handler;
  std::set<std::string> given;
};

Warnings& warnings() {
  static Warnings all;
  return all;
}

}  // namespace

void set_warning_handler(std::function<void(const std::string&)> handler) { warnings() = {std::move(handler), {}}; }

void detail::warn(std::string_view subject, std::string_view message) {
  const auto [text, is_new] = warnings().given.insert(describe_failure(subject, message));
  if (!is_new) return;
  warnings().handler ? warnings().handler(*text) : fmt::print(stderr, "halftone: warning: {}\n", *text);
}

}  // namespace halftone
