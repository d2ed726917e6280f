#include <halftone/layers/container.h>

#include "core/base/check.h"

namespace halftone {

void detail::require_layer(std::size_t index, std::size_t count) {
  if (index >= count) fail("ModuleList", "index {} is out of range for {} layers", index, count);
}

Tensor Sequential::forward(const Tensor& input) {
  Tensor x = input;
  for (Module& layer : *this) x = layer(x);
  return x;
}

}  // namespace halftone
