// The twins of scripts/fixtures/attention.py.
#include <halftone/core/ops.h>
#include <halftone/layers/attention.h>

#include "tests/ops/cases.h"

namespace halftone::test {

std::vector<OpCase> attention_cases() {
  return {
      {"attention.plain", [](Inputs x) { return scaled_dot_product_attention(x[0], x[1], x[2]); }, kChain},
      {"attention.packed",
       [](Inputs x) {
         const std::vector<Tensor> parts = unbind(x[0].permute({2, 0, 3, 1, 4}), 0);
         return scaled_dot_product_attention(parts[0], parts[1], parts[2]).transpose(1, 2).flatten(2);
       },
       kChain},
      {"attention.causal",
       [](Inputs x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .scale = 0.25}); },
       kChain},
      {"attention.masked", [](Inputs x) { return scaled_dot_product_attention(x[0], x[1], x[2], {x[3]}); }, kChain},
      {"attention.written_out",
       [](Inputs x) {
         const Tensor scores = masked_fill(matmul(x[0], x[1].transpose(-1, -2)) + x[3], x[4], -3) / 4;
         return matmul(softmax(scores, -1).to(x[2].dtype()), x[2]);
       },
       kChain},
  };
}

}  // namespace halftone::test
