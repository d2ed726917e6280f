#include <halftone/layers/container.h>

#include "core/base/check.h"

namespace halftone {

Module& Sequential::operator[](std::size_t index) const {
  if (index >= size()) detail::fail("Sequential", "index {} is out of range for {} layers", index, size());
  return *layers_[index];
}

Tensor Sequential::forward(const Tensor& input) {
  Tensor x = input;
  for (Module* layer : layers_) x = (*layer)(x);
  return x;
}

}  // namespace halftone
