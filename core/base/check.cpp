#include "core/base/check.h"

#include "core/base/threads.h"

namespace halftone::detail {

std::string& current_layer() {
  struct Layer : std::string {};
  return per_thread<Layer>();
}

std::string describe_failure(std::string_view subject, std::string_view message) {
  const std::string& layer = current_layer();
  return fmt::format("{}: {}{}", subject, message, layer.empty() ? "" : " (in layer " + layer + ")");
}

}  // namespace halftone::detail
