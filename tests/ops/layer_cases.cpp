// The twins of scripts/fixtures/layer_cases.py.
#include <halftone/halftone.h>

#include "tests/ops/cases.h"

namespace halftone::test {
namespace {

constexpr Reduction kSum = Reduction::Sum;
constexpr Reduction kNone = Reduction::None;

Tensor convolve(Inputs x, const Conv2dOptions& options) { return conv2d(x[0], x[1], optional_input(x, 2), options); }

Tensor same_conv(const Tensor& image, const Tensor& weight, const Tensor& bias = {}) {
  return conv2d(image, weight, bias, {.padding = weight.size(2) / 2});
}

Tensor frozen_norm(const Tensor& input, Inputs x, std::size_t first) {
  return batch_norm(input, x[first], x[first + 1], x[first + 2], x[first + 3], false);
}

/// Convolves the first input with the one at `weight`, and normalises it with those after that.
Tensor conv_norm(Inputs x, std::size_t weight) { return train_norm(same_conv(x[0], x[weight]), x, weight + 1); }

Tensor weighted_smoothed(Inputs x, Reduction reduction) {
  return cross_entropy(x[0], x[1],
                       {.weight = x[2], .ignore_index = 255, .label_smoothing = 0.2, .reduction = reduction});
}

Tensor bce(Inputs x, const BceOptions& options) { return binary_cross_entropy_with_logits(x[0], x[1], options); }

Tensor conv_used_twice(Inputs x) {
  const Tensor convolved = same_conv(x[0], x[1]);
  return relu(train_norm(convolved, x, 2)) + convolved;
}

Tensor bn_used_twice(Inputs x) {
  const Tensor normalised = train_norm(x[0], x, 1);
  return relu(normalised) + normalised;
}

Tensor relu_used_twice(Inputs x) {
  const Tensor active = relu(train_norm(x[0], x, 1));
  return active * active;
}

}  // namespace

std::vector<OpCase> layer_cases() {
  return {
      {"relu", [](Inputs x) { return relu(x[0]); }, kKinked},
      {"relu6", [](Inputs x) { return relu6(x[0]); }, kKinked},
      {"leaky_relu", [](Inputs x) { return leaky_relu(x[0]); }, kKinked},
      {"leaky_relu.steep", [](Inputs x) { return leaky_relu(x[0], 0.2); }, kKinked},
      {"leaky_relu.negative", [](Inputs x) { return leaky_relu(x[0], -0.5); }, kKinked},
      {"gelu", [](Inputs x) { return gelu(x[0]); }},
      {"silu", [](Inputs x) { return silu(x[0]); }},
      {"sigmoid", [](Inputs x) { return sigmoid(x[0]); }},
      {"tanh", [](Inputs x) { return tanh(x[0]); }},
      {"dropout.off", [](Inputs x) { return dropout(x[0], 0.5, false); }},
      {"dropout.never", [](Inputs x) { return dropout(x[0], 0); }},
      {"dropout.empty", [](Inputs x) { return dropout(x[0]); }},

      {"conv2d", [](Inputs x) { return convolve(x, {}); }},
      {"conv2d.padded", [](Inputs x) { return convolve(x, {.padding = 1}); }},
      {"conv2d.strided", [](Inputs x) { return convolve(x, {.stride = 2, .padding = 1}); }},
      {"conv2d.skipping", [](Inputs x) { return convolve(x, {.stride = 2}); }},
      {"conv2d.stem", [](Inputs x) { return convolve(x, {.stride = 2, .padding = 3}); }},
      {"conv2d.dilated", [](Inputs x) { return convolve(x, {.padding = 2, .dilation = 2}); }},
      {"conv2d.grouped", [](Inputs x) { return convolve(x, {.groups = 2}); }},
      {"conv2d.depthwise", [](Inputs x) { return convolve(x, {.padding = 1, .groups = x[0].size(1)}); }},
      {"conv2d.oblong",
       [](Inputs x) {
         return convolve(x, {.stride = {2, 1}, .padding = {0, 3}, .dilation = {1, 2}});
       }},
      {"linear", [](Inputs x) { return linear(x[0], x[1], optional_input(x, 2)); }},

      {"batch_norm.train", [](Inputs x) { return train_norm(x[0], x, 1); }},
      {"batch_norm.eval", [](Inputs x) { return frozen_norm(x[0], x, 1); }},
      {"batch_norm.options",
       [](Inputs x) { return batch_norm(x[0], x[1], x[2], x[3], x[4], true, {.eps = 0.25, .momentum = 0.3}); }},
      {"batch_norm.no_affine", [](Inputs x) { return batch_norm(x[0], x[1], x[2], {}, {}, true); }},
      {"batch_norm.no_affine_eval", [](Inputs x) { return batch_norm(x[0], x[1], x[2], {}, {}, false); }},
      {"batch_norm.untracked", [](Inputs x) { return batch_norm(x[0], {}, {}, x[1], x[2], true); }},

      {"max_pool2d", [](Inputs x) { return max_pool2d(x[0], 2); }, kKinked},
      {"max_pool2d.padded", [](Inputs x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); }, kKinked},
      {"max_pool2d.ceil", [](Inputs x) { return max_pool2d(x[0], 3, {.stride = 2, .ceil_mode = true}); }, kKinked},
      {"max_pool2d.ceil_padded", [](Inputs x) { return max_pool2d(x[0], 2, {.padding = 1, .ceil_mode = true}); },
       kKinked},
      {"max_pool2d.oblong",
       [](Inputs x) {
         return max_pool2d(x[0], {2, 3}, {.stride = Size2d(3, 1), .padding = {1, 0}});
       },
       kKinked},
      {"max_pool2d.wide", [](Inputs x) { return max_pool2d(x[0], 17, {.stride = 1}); }, kKinked},
      {"avg_pool2d", [](Inputs x) { return avg_pool2d(x[0], 2); }},
      {"avg_pool2d.padded", [](Inputs x) { return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1}); }},
      {"avg_pool2d.padding_uncounted",
       [](Inputs x) { return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1, .count_include_pad = false}); }},
      {"avg_pool2d.ceil", [](Inputs x) { return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true}); }},
      {"avg_pool2d.ceil_uncounted",
       [](Inputs x) {
         return avg_pool2d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false});
       }},
      {"avg_pool2d.oblong",
       [](Inputs x) {
         return avg_pool2d(x[0], {2, 3}, {.stride = Size2d(3, 1), .padding = {1, 0}});
       }},
      {"avg_pool2d.wide", [](Inputs x) { return avg_pool2d(x[0], 17, {.stride = 1}); }},
      {"adaptive_max_pool2d",
       [](Inputs x) {
         return adaptive_max_pool2d(x[0], {3, 4});
       },
       kKinked},
      {"adaptive_max_pool2d.global", [](Inputs x) { return adaptive_max_pool2d(x[0], 1); }, kKinked},
      {"adaptive_avg_pool2d",
       [](Inputs x) {
         return adaptive_avg_pool2d(x[0], {3, 4});
       }},
      {"adaptive_avg_pool2d.global", [](Inputs x) { return adaptive_avg_pool2d(x[0], 1); }},

      {"cross_entropy", [](Inputs x) { return cross_entropy(x[0], x[1]); }, kFloatResult},
      {"cross_entropy.narrow_labels", [](Inputs x) { return cross_entropy(x[0], x[1]); }, kFloatResult},
      {"cross_entropy.smoothed", [](Inputs x) { return cross_entropy(x[0], x[1], {.label_smoothing = 0.1}); },
       kFloatResult},
      {"cross_entropy.ignoring_a_class", [](Inputs x) { return cross_entropy(x[0], x[1], {.ignore_index = 1}); },
       kFloatResult},
      {"cross_entropy.weighted_smoothed", [](Inputs x) { return weighted_smoothed(x, Reduction::Mean); }, kFloatResult},
      {"cross_entropy.weighted_smoothed_none", [](Inputs x) { return weighted_smoothed(x, kNone); }, kFloatResult},
      {"cross_entropy.weighted",
       [](Inputs x) { return cross_entropy(x[0], x[1], {.weight = x[2], .ignore_index = 255}); }, kFloatResult},
      {"cross_entropy.sum", [](Inputs x) { return cross_entropy(x[0], x[1], {.reduction = kSum}); }, kFloatResult},
      {"cross_entropy.none", [](Inputs x) { return cross_entropy(x[0], x[1], {.reduction = kNone}); }, kFloatResult},
      {"cross_entropy.no_targets", [](Inputs x) { return cross_entropy(x[0], x[1]); }, kFloatResult},
      {"nll_loss", [](Inputs x) { return nll_loss(x[0], x[1]); }, kFloatResult},
      {"nll_loss.weighted", [](Inputs x) { return nll_loss(x[0], x[1], {.weight = x[2], .ignore_index = 255}); },
       kFloatResult},
      {"nll_loss.sum", [](Inputs x) { return nll_loss(x[0], x[1], {.reduction = kSum}); }, kFloatResult},
      {"nll_loss.none", [](Inputs x) { return nll_loss(x[0], x[1], {.reduction = kNone}); }, kFloatResult},
      {"nll_loss.no_targets", [](Inputs x) { return nll_loss(x[0], x[1]); }, kFloatResult},
      {"mse_loss", [](Inputs x) { return mse_loss(x[0], x[1]); }, kFloatResult},
      {"mse_loss.sum", [](Inputs x) { return mse_loss(x[0], x[1], {.reduction = kSum}); }, kFloatResult},
      {"mse_loss.none", [](Inputs x) { return mse_loss(x[0], x[1], {.reduction = kNone}); }, kFloatResult},
      {"mse_loss.no_targets", [](Inputs x) { return mse_loss(x[0], x[1]); }, kFloatResult},
      {"smooth_l1_loss", [](Inputs x) { return smooth_l1_loss(x[0], x[1]); }, kFloatResult},
      {"smooth_l1_loss.sum", [](Inputs x) { return smooth_l1_loss(x[0], x[1], {.reduction = kSum}); }, kFloatResult},
      {"smooth_l1_loss.none", [](Inputs x) { return smooth_l1_loss(x[0], x[1], {.reduction = kNone}); }, kFloatResult},
      {"smooth_l1_loss.no_targets", [](Inputs x) { return smooth_l1_loss(x[0], x[1]); }, kFloatResult},
      {"smooth_l1_loss.narrow", [](Inputs x) { return smooth_l1_loss(x[0], x[1], {.beta = 0.3}); }, kFloatResult},
      {"smooth_l1_loss.l1", [](Inputs x) { return smooth_l1_loss(x[0], x[1], {.beta = 0}); }, kFloatResult | kKinked},
      {"bce", [](Inputs x) { return bce(x, {}); }, kFloatResult},
      {"bce.sum", [](Inputs x) { return bce(x, {.reduction = kSum}); }, kFloatResult},
      {"bce.none", [](Inputs x) { return bce(x, {.reduction = kNone}); }, kFloatResult},
      {"bce.no_targets", [](Inputs x) { return bce(x, {}); }, kFloatResult},
      {"bce.weighted", [](Inputs x) { return bce(x, {.weight = x[2], .pos_weight = x[3]}); }, kFloatResult},

      {"chain.conv_bn_relu", [](Inputs x) { return relu(conv_norm(x, 1)); }, kChain | kKinked},
      {"chain.conv_bias_bn", [](Inputs x) { return train_norm(same_conv(x[0], x[1], x[2]), x, 3); }, kChain},
      {"chain.conv_bn_add_relu", [](Inputs x) { return relu(conv_norm(x, 1) + x[6]); }, kChain | kKinked},
      {"chain.identity_block", [](Inputs x) { return relu(x[0] + conv_norm(x, 1)); }, kChain | kKinked},
      {"chain.projection_block", [](Inputs x) { return relu(conv_norm(x, 1) + conv_norm(x, 6)); }, kChain | kKinked},
      {"chain.conv_relu_bn", [](Inputs x) { return train_norm(relu(same_conv(x[0], x[1], x[2])), x, 3); }, kChain},
      {"chain.bn_relu_conv", [](Inputs x) { return same_conv(relu(train_norm(x[0], x, 1)), x[5]); }, kChain | kKinked},
      {"chain.conv_used_twice", conv_used_twice, kChain | kKinked},
      {"chain.eval_conv_bn_relu", [](Inputs x) { return relu(frozen_norm(same_conv(x[0], x[1], x[2]), x, 3)); },
       kChain | kKinked},
      {"chain.frozen_block", [](Inputs x) { return relu(frozen_norm(same_conv(x[0], x[1]), x, 2) + x[6]); },
       kChain | kKinked},
      {"chain.bn_relu", [](Inputs x) { return relu(train_norm(x[0], x, 1)); }, kChain | kKinked},
      {"chain.bn_relu_max_pool",
       [](Inputs x) { return max_pool2d(relu(train_norm(x[0], x, 1)), 3, {.stride = 2, .padding = 1}); },
       kChain | kKinked},
      {"chain.bn_max_pool", [](Inputs x) { return max_pool2d(train_norm(x[0], x, 1), 2); }, kChain | kKinked},
      {"chain.bn_relu_avg_pool", [](Inputs x) { return adaptive_avg_pool2d(relu(train_norm(x[0], x, 1)), 1); },
       kChain | kKinked},
      {"chain.bn_gelu", [](Inputs x) { return gelu(train_norm(x[0], x, 1)); }, kChain},
      {"chain.bn_silu", [](Inputs x) { return silu(train_norm(x[0], x, 1)); }, kChain},
      {"chain.bn_leaky_relu", [](Inputs x) { return leaky_relu(train_norm(x[0], x, 1), 0.2); }, kChain | kKinked},
      {"chain.bn_used_twice", bn_used_twice, kChain | kKinked},
      {"chain.relu_used_twice", relu_used_twice, kChain | kKinked},
      {"chain.bn_add_silu", [](Inputs x) { return silu(train_norm(x[0], x, 1) + x[5]); }, kChain},
      {"chain.add_relu", [](Inputs x) { return relu(x[0] + x[1]); }, kChain | kKinked},
      {"chain.add_leaky_relu", [](Inputs x) { return leaky_relu(x[0] + x[1], 0.2); }, kChain | kKinked},
      {"chain.add_relu6", [](Inputs x) { return relu6(x[0] + x[1]); }, kChain | kKinked},
      {"chain.bias_relu6", [](Inputs x) { return relu6(linear(x[0], x[1], x[2])); }, kChain | kKinked},
      {"chain.add_gelu", [](Inputs x) { return gelu(x[0] + x[1]); }, kChain},
      {"chain.add_silu", [](Inputs x) { return silu(x[0] + x[1]); }, kChain},
      {"chain.linear_relu", [](Inputs x) { return relu(linear(x[0], x[1], x[2])); }, kChain},
  };
}

}  // namespace halftone::test
