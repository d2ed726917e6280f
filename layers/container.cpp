#include <halftone/layers/container.h>

#include "core/base/check.h"

namespace halftone {

std::size_t detail::layer_position(std::size_t index, std::size_t count) {
  const auto asked = static_cast<std::ptrdiff_t>(index);
  const std::size_t position = asked < 0 ? index + count : index;
  if (position >= count) fail("ModuleList", "index {} is out of range for {} layers", asked, count);
  return position;
}

Tensor Sequential::forward(const Tensor& input) {
  Tensor x = input;
  for (Module& layer : *this) x = layer(x);
  return x;
}

}  // namespace halftone
