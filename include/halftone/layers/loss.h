// Losses read inputs of any floating type, and compute and return FP32. A mean over no targets is 0, with a zero
// gradient. A mean carries its count of targets, by which Amp weights micro-batches.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone {

enum class Reduction : std::uint8_t { Mean, Sum, None };

struct CrossEntropyOptions {
  Tensor weight{};  ///< For each class.
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
  Reduction reduction = Reduction::Mean;
};

/// logits [N, C, ...] and integer targets [N, ...]. A target outside [0, C) is an error; a GPU reports it at the
/// next read or a few steps later, and that step's loss is NaN.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options = {});

struct NllOptions {
  Tensor weight{};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::Mean;
};

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const NllOptions& options = {});

// The losses below take an input and a target of the same shape: broadcasting them is nearly always a mistake.

struct MseOptions {
  Reduction reduction = Reduction::Mean;
};

Tensor mse_loss(const Tensor& input, const Tensor& target, const MseOptions& options = {});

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

}  // namespace halftone
