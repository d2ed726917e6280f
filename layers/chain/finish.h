// The small kernels between a chain's passes: a team of threads merges the partial results of one channel.
#pragma once

#include "core/kernels/generic.h"
#include "layers/chain/kernels.h"

namespace halftone::detail {

/// Turns statistics into a norm's coefficients. Without `moments` it uses the running statistics.
struct FinishNorm {
  int64_t count = 0;   ///< Channels.
  int64_t length = 0;  ///< Parts.
  const Moments* moments = nullptr;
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

  template <class Team>
  HT_PORTABLE void row(int64_t channel, Team team) const {
    float mean = 0;
    float variance = 0;
    if (moments != nullptr) {
      // Each part adds its own M2, and that of its mean about the first part's.
      const Moments* parts = moments + channel * length;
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
      const float offset = team.reduce(sum, Plus{}) / rows;
      mean = pivot + offset;
      variance = Largest{}(team.reduce(squares, Plus{}) / rows - offset * offset, 0.0F);
    } else {
      mean = given_mean.get(channel);
      variance = given_variance.get(channel);
    }
    if (team.lane() != 0) return;

    const float inverse_deviation = 1 / sqrtf(variance + eps);
    const float scale = (weight ? weight.get(channel) : 1) * inverse_deviation;
    const float centre = centred ? mean : 0;
    norm[kScale * count + channel] = scale;
    norm[kShift * count + channel] = (bias ? bias.get(channel) : 0) - (mean - centre) * scale;
    norm[kCentre * count + channel] = centre;
    norm[kMean * count + channel] = mean;
    norm[kInverseDeviation * count + channel] = inverse_deviation;
    if (running_mean) blend(running_mean, channel, mean);
    if (running_variance) blend(running_variance, channel, variance * (rows / (rows - 1)));
    if (batches_tracked != nullptr && channel == 0) ++*batches_tracked;
  }

 private:
  HT_PORTABLE void blend(const Output& running, int64_t channel, float value) const {
    running.set(channel, (1 - momentum) * running.input().get(channel) + momentum * value);
  }
};

/// Turns gradient sums into the gradients of a bias or a norm's parameters, and the correction for batch statistics.
struct FinishGradientSums {
  int64_t count = 0;   ///< Channels.
  int64_t length = 0;  ///< Parts.
  const GradientSums* partial_sums = nullptr;
  const float* norm = nullptr;
  float rows = 0;
  float* bias_grad = nullptr;
  float* weight_grad = nullptr;
  float* correction = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t channel, Team team) const {
    float plain = 0;
    float weighted = 0;
    HT_UNROLL_SOME
    for (int64_t part = team.lane(); part < length; part += Team::kSize) {
      const GradientSums each = partial_sums[channel * length + part];
      plain += each.plain;
      weighted += each.weighted;
    }
    plain = team.reduce(plain, Plus{});
    weighted = team.reduce(weighted, Plus{});
    if (team.lane() != 0) return;

    if (bias_grad != nullptr) bias_grad[channel] = plain;
    if (norm == nullptr) return;
    const auto coefficient = [&](NormRow which) { return norm[which * count + channel]; };
    const float normalised_sum = weighted * coefficient(kInverseDeviation);
    if (weight_grad != nullptr) weight_grad[channel] = normalised_sum;
    if (correction == nullptr) return;
    const float slope = -coefficient(kScale) * coefficient(kInverseDeviation) * (normalised_sum / rows);
    correction[kSlope * count + channel] = slope;
    correction[kOffset * count + channel] =
        -coefficient(kScale) * (plain / rows) - slope * (coefficient(kMean) - coefficient(kCentre));
  }
};

}  // namespace halftone::detail
