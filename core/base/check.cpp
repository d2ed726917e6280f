#include "core/base/check.h"

namespace halftone::detail {

std::string& current_layer() {
  // A loader's threads make errors of their own while a layer runs.
  thread_local std::string layer;
  return layer;
}

std::string describe_failure(std::string_view subject, std::string_view message) {
  const std::string& layer = current_layer();
  return fmt::format("{}: {}{}", subject, message, layer.empty() ? "" : " (in layer " + layer + ")");
}

}  // namespace halftone::detail
