// The two routes of attention.h, and what they share. They fill tensors that they are given, without the tape.
#pragma once

#include <optional>

#include "core/attention/attention.h"
#include "core/attention/scoring.h"
#include "core/launch/kernel_launch.h"

namespace halftone::detail {

/// Of all dimensions but the last two. Nothing if they do not merge into few enough.
std::optional<BatchStrides> batch_strides_of(const Tensor& matrices);

/// Dropout's choices, for Attention::kept.
Tensor draw_kept_scores(const Attention& attention);

/// A Scoring with the tensors that it will point to. They are made again for each pass.
class ScoringTensors {
 public:
  /// Launches what tiles the masks.
  explicit ScoringTensors(const Attention& attention);
  /// Tiles the masks again, with keys for rows.
  void transpose_masks(const Attention& attention);

  template <class Kernel>
  void bind(Launch<Kernel>& launch) const {
    launch->scoring = scoring_;
    for (int index = 0; index < scoring_.mask_count; ++index)
      launch.read(launch->scoring.masks[index].tiles, tiles_[index]);
    launch.read(launch->scoring.kept, kept_);
  }

 private:
  void tile_masks(const Attention& attention);

  Scoring scoring_;
  Tensor tiles_[kMostScoreMasks];
  Tensor kept_;
};

struct AttentionGradients {
  Tensor query;
  Tensor key;  ///< Undefined if neither it nor the next is needed.
  Tensor value;
  /// [batches, queries, keys rounded up to a whole pack], contiguous. Undefined unless a mask needs it.
  Tensor scores;
};

bool fits_flash(const Attention& attention);
/// `sums` is FP32 [batches, queries, 2], for backward, or undefined.
void flash_forward(const Attention& attention, const Tensor& output, const Tensor& sums);
void flash_backward(const Attention& attention, const Tensor& output, const Tensor& sums, const Tensor& output_grad,
                    const AttentionGradients& grads);

void chunked_forward(const Attention& attention, const Tensor& output);
void chunked_backward(const Attention& attention, const Tensor& output_grad, const AttentionGradients& grads);

}  // namespace halftone::detail
