// Losses read inputs of any floating type, and compute and return FP32. A mean over no targets is 0, with a zero
// gradient. A mean carries its count of targets, by which Amp weights micro-batches.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone {

enum class Reduction : std::uint8_t { Mean, Sum, None };

// These tell Amp::backward how to combine a scalar loss of your own over micro-batches and ranks.
/// It is a mean over `count` things, such as samples or valid pixels. The parts are averaged, weighted by their counts.
Tensor as_mean(const Tensor& loss, const Operand& count);
/// The parts count alike, unless the loss comes straight from a loss function, whose count it then keeps.
Tensor as_mean(const Tensor& loss);
/// The parts are added.
Tensor as_sum(const Tensor& loss);

struct CrossEntropyOptions {
  Tensor weight{};  ///< For each class.
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  Reduction reduction = Reduction::Mean;
};

/// logits [N, C, ...] and integer targets [N, ...]. A target outside [0, C) is an error; a GPU reports it at the
/// next read or a few steps later, and that step's loss is NaN. A floating target of the logits' shape holds each
/// class's probability instead.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options = {});

struct NllOptions {
  Tensor weight{};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::Mean;
};

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const NllOptions& options = {});

struct FocalOptions {
  double gamma = 2;
  Tensor weight{};  ///< For each class. A mean divides by the targets' weights, as cross_entropy's does.
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::Mean;
};

/// Cross-entropy times (1 - p)^gamma, where p is the probability of the right class (Lin and others, 2017).
Tensor focal_loss(const Tensor& logits, const Tensor& target, const FocalOptions& options = {});

struct OhemOptions {
  double threshold = 0.7;
  std::int64_t min_kept = 100'000;
  std::int64_t ignore_index = -100;
};

/// The mean cross-entropy of the hard targets: those whose right class has a probability below the threshold, and in
/// any case the `min_kept` hardest of this batch, with any that tie.
Tensor ohem_cross_entropy(const Tensor& logits, const Tensor& target, const OhemOptions& options = {});

struct DiceOptions {
  double smooth = 1;
  std::int64_t ignore_index = -100;  ///< For labels.
};

/// 1 less the mean over classes of (2 * sum(p * t) + smooth) / (sum(p) + sum(t) + smooth), with sums over this batch.
/// With labels [N, ...], p is the softmax of logits [N, C, ...]. With a target of their shape, it is their sigmoid.
Tensor dice_loss(const Tensor& logits, const Tensor& target, const DiceOptions& options = {});

// The losses below take an input and a target of the same shape: broadcasting them is nearly always a mistake.

struct MseOptions {
  Reduction reduction = Reduction::Mean;
};

Tensor mse_loss(const Tensor& input, const Tensor& target, const MseOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const MseOptions& options = {});

struct SmoothL1Options {
  double beta = 1;  ///< 0 gives the L1 loss.
  Reduction reduction = Reduction::Mean;
};

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1Options& options = {});

struct BceOptions {
  Tensor weight{};      ///< Broadcast to the input.
  Tensor pos_weight{};  ///< Broadcast to the input.
  Reduction reduction = Reduction::Mean;
};

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target, const BceOptions& options = {});

struct SigmoidFocalOptions {
  double alpha = 0.25;  ///< The positives' weight. A negative one weights neither kind.
  double gamma = 2;
  Reduction reduction = Reduction::None;  ///< As in torchvision.
};

Tensor sigmoid_focal_loss(const Tensor& logits, const Tensor& target, const SigmoidFocalOptions& options = {});

struct KlOptions {
  /// The mean is over the first dimension alone, which gives the divergence itself. Otherwise it is over all elements.
  bool batchmean = false;
  bool log_target = false;
  Reduction reduction = Reduction::Mean;
};

/// target * (log(target) - log_probabilities).
Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KlOptions& options = {});

}  // namespace halftone
