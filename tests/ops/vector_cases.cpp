// The twins of scripts/fixtures/vector_cases.py.
#include <halftone/layers/embedding.h>
#include <halftone/layers/similarity.h>

#include "tests/ops/cases.h"

namespace halftone::test {

std::vector<OpCase> vector_cases() {
  return {
      {"embedding.plain", [](Inputs x) { return embedding(x[0], x[1]); }},
      {"embedding.padded", [](Inputs x) { return embedding(x[0], x[1], {.padding_idx = -2}); }, kKinked},

      {"layer_norm.last",
       [](Inputs x) { return layer_norm(x[0], {x[0].size(-1)}, optional_input(x, 1), optional_input(x, 2)); }},
      {"layer_norm.three", [](Inputs x) { return layer_norm(x[0], x[1].shape(), x[1], x[2], {.eps = 1e-2}); }},

      {"normalize.channels", [](Inputs x) { return normalize(x[0]); }},
      {"normalize.last", [](Inputs x) { return normalize(x[0], {.dim = -1}); }},
      {"normalize.short", [](Inputs x) { return normalize(x[0], {.eps = 0.5}); }},
      {"cosine_similarity.channels", [](Inputs x) { return cosine_similarity(x[0], x[1]); }, kFloatResult},
      {"cosine_similarity.pairs", [](Inputs x) { return cosine_similarity(x[0], x[1], {.dim = -1}); }, kFloatResult},
      {"cosine_similarity.short", [](Inputs x) { return cosine_similarity(x[0], x[1], {.eps = 0.5}); },
       kFloatResult | kKinked},
  };
}

}  // namespace halftone::test
