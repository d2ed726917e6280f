#pragma once

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <cmath>

#include "tests/support/compare.h"

namespace halftone::test {

/// As scripts/fixtures/segmenters.py does.
inline void fill_parameters(const Module& model, const Tensor& recorded_pool) {
  const NoGrad no_grad;
  const Tensor pool = copy_of(recorded_pool, DType::Float32);
  std::int64_t place = 0;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const std::int64_t first = 97 * place++ % pool.numel();
    const Tensor tiled = pool.expand({parameter.numel() / pool.numel() + 2, pool.numel()}).flatten();
    const Tensor values = tiled.slice(0, first, first + parameter.numel()).reshape(parameter.shape());
    const double level = name.ends_with("bn3.weight") ? 0.125 : name.ends_with("weight") ? 1 : 0;
    const std::int64_t fan_in = parameter.numel() / parameter.size(0);
    parameter.copy_(parameter.dim() > 1 ? values / std::sqrt(fan_in) : level + values / 16);
  }
}

}  // namespace halftone::test
