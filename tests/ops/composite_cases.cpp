// The twins of scripts/fixtures/composite_cases.py.
#include <halftone/halftone.h>

#include <cmath>

#include "tests/ops/cases.h"

namespace halftone::test {
namespace {

Tensor edit_in_place(Inputs x) {
  x[0] += x[1];
  x[0] *= 0.5;
  x[0] -= 1;
  x[0] /= x[1];
  return x[0].clamp_(-2, 1.5).lerp_(x[1], 0.25).masked_fill_(x[2], 3).clone();
}

Tensor put_by_index(Inputs x) {
  x[0].index_put_({x[1][Slice{0, 2}], Slice{1}}, x[2]);
  x[0].index_put_({x[3]}, 7);
  x[0][0] = -1;
  return x[0].clone();
}

std::vector<Tensor> reversed(const std::vector<Tensor>& parts, int left_out = 0) {
  return {parts.rbegin(), parts.rend() - left_out};
}

Tensor pool_and_unpool(Inputs x) {
  const auto [values, indices] = max_pool2d_with_indices(x[0], 2);
  return MaxUnpool2d(2)(values, indices, Size2d{x[0].size(2), x[0].size(3)});
}

}  // namespace

std::vector<OpCase> composite_cases() {
  return {
      {"sign", [](Inputs x) { return sign(x[0]); }, kKinked},
      {"floor", [](Inputs x) { return floor(x[0]); }, kKinked},
      {"ceil", [](Inputs x) { return ceil(x[0]); }, kKinked},
      {"round", [](Inputs x) { return round(x[0]); }, kKinked},
      {"erf", [](Inputs x) { return erf(x[0]); }},
      {"log1p", [](Inputs x) { return log1p(x[0]); }},
      {"expm1", [](Inputs x) { return expm1(x[0]); }},
      {"masked_fill", [](Inputs x) { return masked_fill(x[0], x[1], -2); }},
      {"in_place", edit_in_place, kChain},

      {"index.views",
       [](Inputs x) {
         return x[0].index({Slice{1}, Ellipsis{}, NewAxis{}, Slice{.step = 2}})[-1];
       }},
      {"index.rows", [](Inputs x) { return x[0][x[1]]; }},
      {"index.adjacent",
       [](Inputs x) {
         return x[0].index({Slice{}, x[1], x[2]});
       }},
      {"index.apart",
       [](Inputs x) {
         return x[0].index({Slice{}, x[1], Slice{}, x[2]});
       }},
      {"index_put", put_by_index},
      {"index_select", [](Inputs x) { return index_select(x[0], 1, x[1]); }},
      {"scatter.tensor", [](Inputs x) { return scatter(x[0], 1, x[1].slice(1, 0, 3), x[2]); }},
      {"scatter.number", [](Inputs x) { return scatter(x[0], 0, x[1], 2.5); }},
      {"scatter_add", [](Inputs x) { return scatter_add(x[0], -1, x[1], x[2]); }},
      {"one_hot", [](Inputs x) { return one_hot(x[0], 6); }},

      {"split",
       [](Inputs x) {
         return cat({split(x[0], 3, 1)[2], split(x[0], 3, 1)[0]}, 1);
       }},
      {"chunk", [](Inputs x) { return cat(reversed(chunk(x[0], 3, -1)), -1); }},
      {"unbind", [](Inputs x) { return stack(reversed(unbind(x[0], 1), 1)); }},
      {"repeat",
       [](Inputs x) {
         return x[0].repeat({2, 1, 3});
       }},
      {"roll.dims",
       [](Inputs x) {
         return roll(x[0], {2, -7}, {0, -1});
       }},
      {"roll.flat", [](Inputs x) { return roll(x[0], {3}); }},
      {"tril", [](Inputs x) { return tril(x[0], 1); }},
      {"triu", [](Inputs x) { return triu(x[0], -1); }},
      {"cumsum.last", [](Inputs x) { return cumsum(x[0], -1); }, kFloatResult},
      {"cumsum.first", [](Inputs x) { return cumsum(x[0], 0); }, kFloatResult},
      {"sort.values", [](Inputs x) { return sort(x[0]).values; }, kKinked},
      {"sort.indices", [](Inputs x) { return sort(x[0], 0, true).indices; }},

      {"logsumexp", [](Inputs x) { return logsumexp(x[0], {-1}); }, kFloatResult},
      {"norm.two", [](Inputs x) { return norm(x[0]); }, kFloatResult},
      {"norm.one", [](Inputs x) { return norm(x[0], 1, {1}, true); }, kFloatResult | kKinked},
      {"norm.three", [](Inputs x) { return norm(x[0], 3, {1}, true); }, kFloatResult},
      {"norm.largest", [](Inputs x) { return norm(x[0], INFINITY, {1}, true); }, kFloatResult | kKinked},
      {"einsum.attention", [](Inputs x) { return einsum("bqhd,bkhd->bhqk", x); }},
      {"einsum.implicit", [](Inputs x) { return einsum("ij,jk", x); }},
      {"einsum.ellipsis", [](Inputs x) { return einsum("...i,...j->...ij", x); }},
      {"einsum.three", [](Inputs x) { return einsum("bi,oij,bj->bo", x); }, kChain},
      {"einsum.summed", [](Inputs x) { return einsum("abc->ca", x); }, kFloatResult},

      {"hardswish", [](Inputs x) { return hardswish(x[0]); }, kKinked},
      {"hardsigmoid", [](Inputs x) { return hardsigmoid(x[0]); }, kKinked},
      {"gelu_tanh", [](Inputs x) { return gelu_tanh(x[0]); }},
      {"elu", [](Inputs x) { return elu(x[0], 0.7); }, kKinked},
      {"softplus", [](Inputs x) { return softplus(x[0], 2, 10); }},
      {"prelu", [](Inputs x) { return prelu(x[0], x[1]); }, kKinked},
      {"conv1d",
       [](Inputs x) {
         return conv1d(x[0], x[1], optional_input(x, 2), {.stride = 2, .padding = 2, .dilation = 2, .groups = 2});
       },
       kChain},
      {"max_pool1d", [](Inputs x) { return max_pool1d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true}); },
       kKinked},
      {"avg_pool1d", [](Inputs x) { return avg_pool1d(x[0], 3, {.padding = 1, .count_include_pad = false}); }},
      {"adaptive_max_pool1d", [](Inputs x) { return adaptive_max_pool1d(x[0], 3); }, kKinked},
      {"adaptive_avg_pool1d", [](Inputs x) { return adaptive_avg_pool1d(x[0], 3); }},
      {"instance_norm", [](Inputs x) { return instance_norm(x[0], optional_input(x, 1), optional_input(x, 2)); }},
      {"rms_norm", [](Inputs x) { return rms_norm(x[0], {x[0].size(-1)}, optional_input(x, 1)); }},
      {"pixel_shuffle", [](Inputs x) { return pixel_shuffle(x[0], 2); }},
      {"max_pool2d.indices",
       [](Inputs x) {
         return max_pool2d_with_indices(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true}).indices;
       }},
      {"max_unpool2d", pool_and_unpool, kKinked},
      {"grid_sample.zeros", [](Inputs x) { return grid_sample(x[0], x[1]); }, kKinked},
      {"grid_sample.border",
       [](Inputs x) { return grid_sample(x[0], x[1], {.padding = GridPadding::Border, .align_corners = true}); },
       kKinked},
      {"grid_sample.reflection", [](Inputs x) { return grid_sample(x[0], x[1], {.padding = GridPadding::Reflection}); },
       kKinked},
      {"grid_sample.nearest",
       [](Inputs x) {
         return grid_sample(x[0], x[1], {Interpolation::Nearest, GridPadding::Reflection, true});
       }},
      {"affine_grid.edges",
       [](Inputs x) {
         return affine_grid(x[0], {2, 1, 3, 5});
       },
       kFloatResult},
      {"affine_grid.corners",
       [](Inputs x) {
         return affine_grid(x[0], {2, 1, 3, 5}, true);
       },
       kFloatResult},

      {"cross_entropy.soft",
       [](Inputs x) { return cross_entropy(x[0], x[1], {.weight = optional_input(x, 2), .label_smoothing = 0.1}); },
       kFloatResult},
      {"kl_div.batchmean", [](Inputs x) { return kl_div(x[0], x[1], {.batchmean = true}); }, kFloatResult},
      {"kl_div.logs", [](Inputs x) { return kl_div(x[0], x[1], {.log_target = true, .reduction = Reduction::None}); },
       kFloatResult},
      {"l1_loss", [](Inputs x) { return l1_loss(x[0], x[1]); }, kFloatResult | kKinked},
      {"sigmoid_focal_loss", [](Inputs x) { return sigmoid_focal_loss(x[0], x[1]); }, kFloatResult},
      {"focal_loss", [](Inputs x) { return focal_loss(x[0], x[1], {.weight = x[2], .ignore_index = -1}); },
       kFloatResult},
      {"dice_loss.labels", [](Inputs x) { return dice_loss(x[0], x[1], {.ignore_index = -1}); }, kFloatResult},
      {"dice_loss.masks", [](Inputs x) { return dice_loss(x[0], x[1]); }, kFloatResult},
      {"ohem.threshold",
       [](Inputs x) {
         return ohem_cross_entropy(x[0], x[1], {0.2, 2, -1});
       },
       kFloatResult | kKinked},
      {"ohem.fewest",
       [](Inputs x) {
         return ohem_cross_entropy(x[0], x[1], {0.2, 19, -1});
       },
       kFloatResult | kKinked},
  };
}

}  // namespace halftone::test
