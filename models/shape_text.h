// For the models' messages.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone::models {

/// "[2, 3, 32, 32]".
inline std::string text_of(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

}  // namespace halftone::models
