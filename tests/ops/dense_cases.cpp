// The twins of scripts/fixtures/dense_cases.py.
#include <halftone/halftone.h>

#include "tests/ops/cases.h"

namespace halftone::test {
namespace {

constexpr InterpolateOptions kBilinear{.mode = Interpolation::Bilinear};
constexpr InterpolateOptions kCorners{.mode = Interpolation::Bilinear, .align_corners = true};

Tensor resized(Inputs x, const InterpolateOptions& options) { return interpolate(x[0], {7, 10}, options); }

Tensor resized_loss(Inputs x, const InterpolateOptions& resizing, const CrossEntropyOptions& options) {
  return cross_entropy(interpolate(x[0], {x[1].size(1), x[1].size(2)}, resizing), x[1], options);
}

Tensor transposed(Inputs x, const ConvTranspose2dOptions& options) {
  return conv_transpose2d(x[0], x[1], optional_input(x, 2), options);
}

Tensor dense_block(Inputs x, bool lists_parts) {
  std::vector parts{x[0]};
  Tensor joined = x[0];
  for (const std::size_t first : {1, 6, 11}) {
    parts.push_back(conv2d(train_norm(joined, x, first), x[first + 4] / 16, {}, {.padding = 1}));
    joined = lists_parts ? cat(parts, 1) : cat({joined, parts.back()}, 1);
  }
  return train_norm(joined, x, 16);
}

}  // namespace

std::vector<OpCase> dense_cases() {
  return {
      {"interpolate.nearest", [](Inputs x) { return resized(x, {}); }},
      {"interpolate.nearest_exact", [](Inputs x) { return resized(x, {.mode = Interpolation::NearestExact}); }},
      {"interpolate.nearest_corners", [](Inputs x) { return resized(x, {.align_corners = true}); }},
      {"interpolate.bilinear", [](Inputs x) { return resized(x, kBilinear); }},
      {"interpolate.corners", [](Inputs x) { return resized(x, kCorners); }},
      {"interpolate.to_one_row",
       [](Inputs x) {
         return interpolate(x[0], {1, 3}, kCorners);
       }},
      {"pad.constant",
       [](Inputs x) {
         return pad(x[0], {1, 2, -1, 3}, {.value = 1.5});
       }},
      {"pad.channels",
       [](Inputs x) {
         return pad(x[0], {0, 0, 0, 0, 2, 3});
       }},
      {"pad.reflect",
       [](Inputs x) {
         return pad(x[0], {3, 2, 0, 3}, {.mode = PadMode::Reflect});
       }},
      {"pad.replicate",
       [](Inputs x) {
         return pad(x[0], {6, -1, 1, 5}, {.mode = PadMode::Replicate});
       }},

      {"resized_loss.mean", [](Inputs x) { return resized_loss(x, kBilinear, {.ignore_index = 1}); },
       kFloatResult | kChain},
      {"resized_loss.weighted",
       [](Inputs x) {
         return resized_loss(x, kCorners, {x[2], 1, 0.2, Reduction::None});
       },
       kFloatResult | kChain},
      {"resized_loss.nearest", [](Inputs x) { return resized_loss(x, {}, {.reduction = Reduction::Sum}); },
       kFloatResult | kChain},

      {"conv_transpose2d.doubling", [](Inputs x) { return transposed(x, {.stride = 2}); }},
      {"conv_transpose2d.padded",
       [](Inputs x) {
         return transposed(x, {.stride = {2, 3}, .padding = 1, .output_padding = {1, 2}});
       }},
      {"conv_transpose2d.grouped", [](Inputs x) { return transposed(x, {.dilation = 2, .groups = 2}); }},

      {"group_norm.one", [](Inputs x) { return group_norm(x[0], 1, x[1], x[2]); }},
      {"group_norm.four",
       [](Inputs x) { return group_norm(x[0], 4, optional_input(x, 1), optional_input(x, 2), {.eps = 1e-2}); }},
      {"dropout2d.off", [](Inputs x) { return dropout2d(x[0], 0.5, false); }},
      {"avg_pool2d.whole_map",
       [](Inputs x) {
         return adaptive_avg_pool2d(x[0], {1, 2});
       }},

      {"chain.dense_growing", [](Inputs x) { return dense_block(x, false); }, kChain},
      {"chain.dense_listed", [](Inputs x) { return dense_block(x, true); }, kChain},
      {"chain.joined_branches",
       [](Inputs x) {
         return cat({silu(train_norm(x[0], x, 1)), interpolate(x[5], {4, 3}, kBilinear), x[0]}, 1);
       },
       kChain},
  };
}

}  // namespace halftone::test
