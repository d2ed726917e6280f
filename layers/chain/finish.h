// The small kernels between a chain's passes: a team of threads merges the partial results of one channel.
#pragma once

#include "core/fp8/records.h"
#include "core/kernels/fault.h"
#include "core/kernels/generic.h"
#include "layers/chain/kernels.h"

namespace halftone::detail {

/// Merges the parts' moments. Deviations are taken from the first part's mean, so that a large mean loses no digits.
template <class Team>
HT_PORTABLE Moments merge_parts(const Moments* parts, int64_t length, float rows, Team team) {
  if (length == 0) return {};
  const float pivot = parts[0].mean;
  float sum = 0;
  float squares = 0;
  HT_UNROLL_SOME
  for (int64_t part = team.lane(); part < length; part += Team::kSize) {
    const Moments each = parts[part];
    const float deviation = each.mean - pivot;
    sum += each.count * deviation;
    squares += each.squares + each.count * deviation * deviation;
  }
  sum = team.reduce(sum, Plus{});
  const float offset = sum / rows;
  return {rows, pivot + offset, Largest{}(team.reduce(squares, Plus{}) - sum * offset, 0.0F), 0};
}

/// Merges the parts into one Moments for each channel, for SyncBN's all-gather or a concatenation's table.
struct MergeMoments {
  static constexpr bool kHasFewRows = true;

  int64_t count = 0;   ///< Channels.
  int64_t length = 0;  ///< Parts.
  float rows = 0;
  const Moments* moments = nullptr;
  Moments* merged = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t channel, Team team) const {
    const Moments whole = merge_parts(moments + channel * length, length, rows, team);
    if (team.lane() == 0) merged[channel] = whole;
  }
};

/// Turns statistics into a norm's coefficients. With neither kind of moments it uses the running statistics.
struct FinishNorm {
  static constexpr bool kHasFewRows = true;

  int64_t count = 0;                 ///< Channels.
  int64_t length = 0;                ///< Parts.
  const Moments* moments = nullptr;  ///< [channels - known_channels, parts].
  int64_t known_channels = 0;
  Moments* table = nullptr;                  ///< Gives the known channels' moments, and keeps the others'.
  const Moments* moments_by_rank = nullptr;  ///< [ranks, channels].
  int ranks = 0;
  Fault lone_value;  ///< For when all ranks together hold one value a channel.
  /// What the chain's source lacks of the value whose statistics these are: see LinearSource. It may be null.
  const float* source_offset = nullptr;
  Input weight;
  Input bias;
  Input given_mean;
  Input given_variance;
  Output running_mean;
  Output running_variance;
  int64_t* batches_tracked = nullptr;
  float rows = 0;
  float momentum = 0;
  float eps = 0;
  bool centred = false;
  float* norm = nullptr;
  /// If set, the frame (see FrameRow) in which later steps store the chain's source as FP8. This batch is merged into
  /// it.
  float* frame = nullptr;
  float* own_frame = nullptr;  ///< If set too, it gets the frame of this batch alone.
  Input source_bias;           ///< The chain's, for those.

  template <class Team>
  HT_PORTABLE void row(int64_t channel, Team team) const {
    // This kernel is latency-bound, so every load that does not depend on the parts is issued first.
    const float gain = weight ? weight.get(channel) : 1;
    const float offset = bias ? bias.get(channel) : 0;
    const float old_mean = running_mean ? running_mean.input().get(channel) : 0;
    const float old_variance = running_variance ? running_variance.input().get(channel) : 0;
    const float lacking = source_offset != nullptr ? source_offset[channel] : 0;
    const float added = source_bias ? source_bias.get(channel) : 0;
    float history[kFrameRows] = {};
    HT_UNROLL
    for (int row = 0; row < kFrameRows; ++row) history[row] = frame != nullptr ? frame[row * count + channel] : 0;
    const bool counts = batches_tracked != nullptr && channel == 0;
    const int64_t batches = counts ? *batches_tracked : 0;
    Moments batch{};
    const bool is_new = channel >= known_channels;
    if (is_new) batch = merge_parts(moments + (channel - known_channels) * length, length, rows, team);
    if (team.lane() != 0) return;
    if (!is_new) batch = table[channel];
    if (is_new && table != nullptr) table[channel] = batch;
    // In the ranks' order, so that all get the same bits.
    for (int rank = 0; rank < ranks; ++rank) batch.merge(moments_by_rank[rank * count + channel]);
    const float mean = given_mean ? given_mean.get(channel) : batch.mean;
    const float variance = given_variance ? given_variance.get(channel) : batch.squares / greater(batch.count, 1.0F);

    const float inverse_deviation = 1 / sqrtf(variance + eps);
    const float scale = gain * inverse_deviation;
    const float centre = centred ? mean : 0;
    norm[kScale * count + channel] = scale;
    norm[kShift * count + channel] = offset - (mean - lacking - centre) * scale;
    norm[kCentre * count + channel] = centre;
    norm[kMean * count + channel] = mean - lacking;
    norm[kInverseDeviation * count + channel] = inverse_deviation;
    if (frame != nullptr) fit_frame(frame + channel, history, mean - lacking - added, variance + eps);
    if (own_frame != nullptr) fit_frame(own_frame + channel, {}, mean - lacking - added, variance + eps);
    if (counts) *batches_tracked = batches + 1;
    if (ranks > 0 && batch.count == 1 && channel == 0) lone_value.raise(1, 0);
    if (batch.count < 2) return;
    if (running_mean) running_mean.set(channel, blend(old_mean, mean));
    if (running_variance) running_variance.set(channel, blend(old_variance, batch.squares / (batch.count - 1)));
  }

 private:
  /// Rounding's error grows with the distance from the centre, and the norm divides it by the batch's deviation. So the
  /// centre that suits the recent batches best weighs each one's mean by its inverse variance. That matters where they
  /// differ, as for a layer that is called on several inputs. The spread covers the widest of them.
  HT_PORTABLE void fit_frame(float* column, const float (&history)[kFrameRows], float mean, float variance) const {
    const float kept = 0.75F * history[kFrameWeight];
    const float total = kept + 1 / variance;
    const float distance = (history[kFrameCentre] - mean) * (kept / total);
    const float fading = kept > 0 ? 0.95F * history[kFrameSpread] : 0;
    column[kFrameCentre * count] = mean + distance;
    column[kFrameSpread * count] = greater(sqrtf(variance + distance * distance), fading);
    column[kFrameWeight * count] = total;
  }
  HT_PORTABLE float blend(float running, float value) const { return (1 - momentum) * running + momentum * value; }
};

/// Comes between the two passes that quantise a tensor whose scale is not known yet.
struct FitScale {
  int64_t count = 1;
  Fp8Format format = Fp8Format::E4M3;
  Fp8Scale* scale = nullptr;

  HT_PORTABLE void operator()(int64_t /*index*/) const { scale->scale = delayed_scale(scale->observed, format); }
};

template <class Team>
HT_PORTABLE GradientSums add_parts(const GradientSums* parts, int64_t length, Team team) {
  GradientSums sums{};
  HT_UNROLL_SOME
  for (int64_t part = team.lane(); part < length; part += Team::kSize) sums.merge(parts[part]);
  return {team.reduce(sums.plain, Plus{}), team.reduce(sums.weighted, Plus{})};
}

/// A rank's input to SyncBN's backward all-reduce: each channel's sums, and one more entry with its row count.
struct MergeGradientSums {
  static constexpr bool kHasFewRows = true;

  int64_t count = 0;   ///< Channels.
  int64_t length = 0;  ///< Parts.
  float rows = 0;
  const GradientSums* partial_sums = nullptr;
  GradientSums* merged = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t channel, Team team) const {
    const GradientSums sums = add_parts(partial_sums + channel * length, length, team);
    if (team.lane() != 0) return;
    merged[channel] = sums;
    if (channel == 0) merged[count] = {rows, 0};
  }
};

/// Turns gradient sums into the gradients of a bias or a norm's parameters, and the correction for batch statistics.
struct FinishGradientSums {
  static constexpr bool kHasFewRows = true;

  int64_t count = 0;   ///< Channels.
  int64_t length = 0;  ///< Parts.
  const GradientSums* partial_sums = nullptr;
  /// For SyncBN, the sums over all ranks, laid out as by MergeGradientSums. Only the correction uses them: the
  /// parameters get this rank's share, which the gradient all-reduce adds up later.
  const GradientSums* sums_of_ranks = nullptr;
  const float* norm = nullptr;
  float rows = 0;
  float* bias_grad = nullptr;
  float* weight_grad = nullptr;
  float* correction = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t channel, Team team) const {
    const auto coefficient = [&](NormRow which) { return norm != nullptr ? norm[which * count + channel] : 0; };
    const float inverse_deviation = coefficient(kInverseDeviation);
    const float scale = coefficient(kScale);
    const float mean = coefficient(kMean);
    const float centre = coefficient(kCentre);
    const GradientSums own = add_parts(partial_sums + channel * length, length, team);
    if (team.lane() != 0) return;
    if (bias_grad != nullptr) bias_grad[channel] = own.plain;
    if (weight_grad != nullptr) weight_grad[channel] = own.weighted * inverse_deviation;
    if (correction == nullptr) return;

    const GradientSums all = sums_of_ranks != nullptr ? sums_of_ranks[channel] : own;
    const float all_rows = greater(sums_of_ranks != nullptr ? sums_of_ranks[count].plain : rows, 1.0F);
    const float slope = -scale * inverse_deviation * (all.weighted * inverse_deviation / all_rows);
    correction[kSlope * count + channel] = slope;
    correction[kOffset * count + channel] = -scale * (all.plain / all_rows) - slope * (mean - centre);
  }
};

}  // namespace halftone::detail
