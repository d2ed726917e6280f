// The small kernels of a norm by moments. algebra.h names the quantities. C and c are the convolution's output and
// input channels, matrices are row-major, and all are FP32 unless they are an Input or an Output.
#pragma once

#include "core/kernels/generic.h"
#include "layers/chain/kernels.h"
#include "layers/conv/fp8/weight_kernels.h"

namespace halftone::detail {

/// Estimates each input channel's mean from a few pixels, and writes its negative. A row is a pack of channels.
struct FindRecentring {
  static constexpr int kSamples = 64;

  int64_t count = 0;
  int64_t length = kSamples;
  ChainView chain;
  Output recentre;

  template <class Team>
  HT_PORTABLE void row(int64_t pack, Team team) const {
    const int index = static_cast<int>(pack);
    chain.dtype == DType::Float16 ? estimate<Float16>(index, team) : estimate<BFloat16>(index, team);
  }

 private:
  template <class T, class Team>
  HT_PORTABLE void estimate(int pack, Team team) const {
    const ChainSteps<PackedAccess<T>> steps(chain, pack);
    float sums[kPack] = {};
    float squares[kPack] = {};
    HT_UNROLL_SOME
    for (int sample = team.lane(); sample < kSamples; sample += Team::kSize) {
      // Multiples of the golden ratio fall evenly on the images, and on the places within them.
      const std::uint32_t fraction = static_cast<std::uint32_t>(sample) * 0x9E3779B9U;
      float values[kPack];
      steps.norm_output(steps.load(chain.source, int64_t{fraction} * chain.rows >> 32), values);
      chain.last.apply<Curves::None>(values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        sums[i] += values[i];
        squares[i] += values[i] * values[i];
      }
    }
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      const float mean = team.reduce(sums[i], Plus{}) / kSamples;
      const float variance = team.reduce(squares[i], Plus{}) / kSamples - mean * mean;
      // A multiple of a power of two near half the deviation has so few bits that subtracting it is nearly always
      // exact. Its rounding errors would be the same for all values of one exponent, and would add up over the pixels.
      // And a mean that comes from one outlier among the samples becomes 0.
      const float grid = variance > 0 && is_finite(variance) ? ldexpf(0.5F, ilogbf(sqrtf(variance))) : 0;
      sums[i] = grid > 0 ? -rintf(mean / grid) * grid : -mean;
    }
    if (team.lane() == 0) store_pack(recentre.as<T>() + steps.first, sums);
  }
};

/// The rows of a table [kOutputRows, C]: what y lacks of the true output, and its mean over this rank's pixels.
enum OutputRow : std::uint8_t { kLacking, kOwnMean, kOutputRows };

/// A row is an output channel.
struct MomentsOfOutput {
  static constexpr bool kHasFewRows = true;

  int64_t count = 0;
  int64_t length = 0;
  float rows = 0;
  Input weight;
  Input bias;
  Input recentre;
  const float* input_sums = nullptr;
  const float* output_by_input = nullptr;
  float* table = nullptr;
  Moments* moments = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t channel, Team team) const {
    weight.dtype == DType::Float16 ? measure<Float16>(channel, team) : measure<BFloat16>(channel, team);
  }

 private:
  template <class T, class Team>
  HT_PORTABLE void measure(int64_t channel, Team team) const {
    const float added = bias ? bias.get(channel) : 0;
    float sum = 0;
    float squares = 0;
    float moved = 0;
    HT_UNROLL_SOME
    for (int64_t i = team.lane(); i < length; i += Team::kSize) {
      const float factor = to_float(weight.as<T>()[channel * length + i]);
      sum += factor * input_sums[i];
      squares += factor * output_by_input[channel * length + i];
      moved += recentre ? factor * to_float(recentre.as<T>()[i]) : 0;
    }
    sum = team.reduce(sum, Plus{});
    squares = team.reduce(squares, Plus{});
    const float lacking = added - team.reduce(moved, Plus{});
    if (team.lane() != 0) return;
    const float mean = sum / rows;
    table[kLacking * count + channel] = lacking;
    table[kOwnMean * count + channel] = mean;
    moments[channel] = {rows, mean + lacking, Largest{}(squares - sum * mean, 0.0F), 0};
  }
};

/// The sums that a norm's backward takes. A row is an output channel.
struct SumsOfOutputGradient {
  static constexpr bool kHasFewRows = true;

  int64_t count = 0;
  int64_t length = 0;
  Input weight;
  const float* norm = nullptr;
  const float* grad_sums = nullptr;
  const float* grad_by_input = nullptr;
  GradientSums* sums = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t channel, Team team) const {
    const float plain = grad_sums[channel];
    const float mean = norm[kMean * count + channel];
    const float weighted =
        weight.dtype == DType::Float16 ? by_output<Float16>(channel, team) : by_output<BFloat16>(channel, team);
    if (team.lane() == 0) sums[channel] = {plain, weighted - plain * mean};
  }

 private:
  template <class T, class Team>
  HT_PORTABLE float by_output(int64_t channel, Team team) const {
    float sum = 0;
    HT_UNROLL_SOME
    for (int64_t i = channel * length + team.lane(); i < (channel + 1) * length; i += Team::kSize)
      sum += to_float(weight.as<T>()[i]) * grad_by_input[i];
    return team.reduce(sum, Plus{});
  }
};

/// The gradient of y, which is scale * g + slope * y + offset in each channel.
struct OutputGradientView {
  int64_t channels = 0;
  float rows = 0;
  bool is_synchronised = false;
  const float* norm = nullptr;
  const float* correction = nullptr;
  const float* table = nullptr;
  const float* grad_sums = nullptr;

  HT_PORTABLE float scale(int64_t channel) const { return norm[kScale * channels + channel]; }
  HT_PORTABLE float slope(int64_t channel) const { return correction[kSlope * channels + channel]; }
  HT_PORTABLE float offset(int64_t channel) const { return correction[kOffset * channels + channel]; }
  /// Over this rank's pixels. Over all the pixels that the norm has seen it is exactly 0.
  HT_PORTABLE float mean(int64_t channel) const {
    if (!is_synchronised) return 0;
    return scale(channel) * grad_sums[channel] / rows + slope(channel) * table[kOwnMean * channels + channel] +
           offset(channel);
  }
};

/// An element is a weight. Either result may be null.
struct WeightGradientByMoments {
  int64_t count = 0;
  int inputs = 0;
  OutputGradientView output;
  Input weight;
  Input recentre;
  const float* input_sums = nullptr;
  const float* output_by_input = nullptr;
  const float* grad_by_input = nullptr;
  Output weight_grad;
  float* sloped_weight = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int channel = static_cast<int>(index) / inputs;
    const int input = static_cast<int>(index) % inputs;
    const float slope = output.slope(channel);
    const float recentred = output.scale(channel) * grad_by_input[index] + slope * output_by_input[index] +
                            output.offset(channel) * input_sums[input];
    const float whole = recentred - (recentre ? output.mean(channel) * output.rows * recentre.get(input) : 0);
    const float sloped = slope * weight.get(index);
    if (weight_grad) weight_grad.set(index, whole);
    if (sloped_weight != nullptr) sloped_weight[index] = sloped;
  }
};

/// Writes the weights [c, length] and the affine table of JoinedOperands. A row is an input channel.
struct JoinWeights {
  static constexpr bool kHasFewRows = true;
  static constexpr bool kHasLongRows = true;

  int64_t count = 0;
  int64_t length = 0;
  OutputGradientView output;
  const float* transposed_weight = nullptr;
  const float* feedback = nullptr;
  const float* input_sums = nullptr;
  const Fp8Scale* grad_scale = nullptr;  ///< With these two, `joined` gets codes that multiply the operands' codes.
  const Fp8Scale* input_scale = nullptr;
  Output joined;
  float* affine = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t input, Team team) const {
    const int64_t seam = length - count;
    const float* own_weights = transposed_weight + input * output.channels;
    const float* own_feedback = feedback + input * count;
    const auto exact = [&](int64_t k) {
      return k >= seam ? own_feedback[k - seam] : k < output.channels ? output.scale(k) * own_weights[k] : 0;
    };
    const bool is_fp8 = grad_scale != nullptr;
    const float units[] = {is_fp8 ? grad_scale->scale : 1, is_fp8 ? input_scale->scale : 1};
    const auto unit = [&](int64_t k) { return k >= seam ? units[1] : units[0]; };
    float largest = 0;
    HT_UNROLL_SOME
    for (int64_t k = team.lane(); k < length; k += Team::kSize) largest = Largest{}(largest, fabsf(exact(k) * unit(k)));
    largest = team.reduce(largest, Largest{});
    const float gain = is_fp8 ? 1 / scale_of_weights(largest) : gain_for(largest);

    // The offset comes from the rounded weights, so that their rounding errors do not add up over the pixels.
    float offset = 0;
    HT_UNROLL_SOME
    for (int64_t k = team.lane(); k < length; k += Team::kSize) {
      const float scaled = exact(k) * unit(k) * gain;
      const std::uint32_t code = encode<Fp8Format::E4M3>(scaled);
      const float rounded = is_fp8 ? decode<Fp8Format::E4M3>(code) : rounded_to(joined.dtype, scaled);
      const bool is_output = k < output.channels;
      const float operand_sum = k >= seam ? input_sums[k - seam] : is_output ? output.grad_sums[k] : 0;
      offset +=
          (is_output ? output.mean(k) * own_weights[k] : 0) - rounded / (gain * unit(k)) * (operand_sum / output.rows);
      joined.set(input * length + k, is_fp8 ? static_cast<float>(code) : rounded);
    }
    offset = team.reduce(offset, Plus{});
    if (team.lane() != 0) return;
    affine[input] = 1 / gain;
    affine[count + input] = offset;
  }

 private:
  /// A power of two that brings a row's weights near the top of FP16's range. The feedback shrinks with the gradient,
  /// and would otherwise be subnormal, as would all the weights under a norm whose own weight is near 0.
  HT_PORTABLE static float gain_for(float largest) {
    constexpr int kWantedExponent = 12;
    constexpr int kMostShift = 60;
    if (!is_finite(largest) || largest == 0) return 1;
    return ldexpf(1, lesser(greater(kWantedExponent - ilogbf(largest), -kMostShift), kMostShift));
  }
};

}  // namespace halftone::detail
