// An optimizer's step on the device: measure the gradients, decide, update. A parameter, its gradient and its state
// are dense and laid out alike, so each is one row of numbers.
#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/generic.h"
#include "core/kernels/philox.h"
#include "core/kernels/tensor_list.h"

namespace halftone::detail {

struct StepDecision {
  float grad_norm = 0;   ///< First, so that it can be viewed as a tensor.
  float multiplier = 0;  ///< Unscales and clips.
  float lr_factor = 0;
  float momentum = -1;  ///< The schedule's, or negative if it has none.
  std::int32_t skip = 0;
  int64_t steps = 0;  ///< Applied, this one included.
};

struct MeasuredTensor {
  Input values;
  int64_t elements = 0;
  float weight = 0;  ///< 0 for a tensor that only has to be finite.
};

/// One row sums the unscaled squares of a chunk. Anything that is not finite makes the sum so.
struct SumSquares : TensorList<MeasuredTensor> {
  static constexpr int64_t length = 2048;
  const float* unscale = nullptr;
  float* chunk_sums = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    int64_t chunk = index;
    const MeasuredTensor& tensor = locate(chunk);
    const float factor = tensor.weight * (unscale != nullptr ? *unscale : 1);
    const int64_t end = lesser((chunk + 1) * length, tensor.elements);
    float sum = 0;
    for (int64_t first = chunk * length + team.lane() * kPack; first < end; first += Team::kSize * kPack) {
      float values[kPack];
      tensor.values.get_pack(first, 1, static_cast<int>(lesser<int64_t>(kPack, end - first)), values);
      HT_UNROLL
      for (const float value : values) sum += (value * factor) * (value * factor);
    }
    sum = team.reduce(sum, Plus{});
    if (team.lane() == 0) chunk_sums[index] = sum;
  }
};

struct Decide {
  int64_t count = 1;
  const float* sum_of_squares = nullptr;
  const float* unscale = nullptr;
  const float* max_norm = nullptr;
  const float* schedule = nullptr;
  const float* momenta = nullptr;  ///< As long as the schedule.
  int64_t schedule_length = 0;
  StepDecision* decision = nullptr;

  HT_PORTABLE void operator()(int64_t /*index*/) const {
    const float factor = unscale != nullptr ? *unscale : 1;
    const float norm = sqrtf(*sum_of_squares);
    decision->grad_norm = norm;
    decision->skip = is_finite(norm) && is_finite(factor) ? 0 : 1;
    decision->multiplier = factor * lesser(*max_norm / (norm + 1e-6F), 1.0F);
    decision->lr_factor = schedule != nullptr ? schedule[lesser(decision->steps, schedule_length - 1)] : 1;
    decision->momentum = momenta != nullptr ? momenta[lesser(decision->steps, schedule_length - 1)] : -1;
    decision->steps += 1 - decision->skip;
  }
};

/// Adam corrects each parameter's moments by that parameter's own number of updates. An entry is a position in
/// `updates`.
struct CountUpdates : TensorList<std::int32_t> {
  const StepDecision* decision = nullptr;
  const float* used = nullptr;  ///< As in Update.
  int64_t* updates = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    if (used == nullptr || used[entries[index]] != 0) updates[entries[index]] += 1 - decision->skip;
  }
};

enum class Algorithm : std::uint8_t {
  Sgd,
  Adam,
  AdamW,
  Muon,
  Custom,  ///< Tensor ops have computed the new values, which come in place of the gradient.
};

struct UpdateRule {
  Algorithm algorithm = Algorithm::Sgd;
  bool nesterov = false;
  float weight_decay = 0;
  float momentum = 0;
  float eps = 0;
  // Of Adam's two betas. Taken from doubles, since 1 - 0.999F is 0.001 to only five digits.
  float one_minus_beta[2] = {};
  float log_beta[2] = {};
  // For Muon.
  bool normalizes = false;
  int orthogonalizing_steps = 0;
};

/// Rounds up with the probability of `value`'s way from the half below it to the one above, so that updates smaller
/// than a step still add up. `chance` is in [0, 1).
HT_PORTABLE float round_stochastically(float value, DType half, float chance) {
  const auto power = same_bits<float>(same_bits<std::uint32_t>(value) & 0x7F800000);
  const float step = half == DType::Float16 ? greater(power * 0x1p-10F, 0x1p-24F) : greater(power * 0x1p-7F, 0x1p-126F);
  const float below = floorf(value / step);
  return (chance < value / step - below ? below + 1 : below) * step;
}

/// Up to a pack of a parameter's elements.
struct Stretch {
  int64_t first;
  int width;

  HT_PORTABLE void load(const Input& from, float (&values)[kPack]) const { from.get_pack(first, 1, width, values); }
  HT_PORTABLE void store(const Output& to, const float (&values)[kPack]) const { to.set_pack(first, 1, width, values); }
};

struct UpdatedTensor {
  Output parameter;
  Input grad;
  float* master = nullptr;
  float* moments[2] = {};
  int64_t elements = 0;
  std::int32_t number = 0;  ///< Within its group.

  /// The master's values, except where the parameter has been overwritten since.
  HT_PORTABLE void load_weights(Stretch span, float (&weights)[kPack]) const {
    span.load(parameter.input(), weights);
    if (master == nullptr) return;
    float masters[kPack];
    span.load({master}, masters);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i)
      weights[i] = rounded_to(parameter.dtype, masters[i]) == weights[i] ? masters[i] : weights[i];
  }
};

/// What the kernels that update a group share.
struct GroupStep {
  UpdateRule rule;
  std::uint64_t group = 0;
  const StepDecision* decision = nullptr;
  const float* lr = nullptr;
  const float* used = nullptr;  ///< If given, 0 for the group's members that had a gradient on no rank.

  HT_PORTABLE float momentum() const { return decision->momentum >= 0 ? decision->momentum : rule.momentum; }

  HT_PORTABLE bool skips(const UpdatedTensor& tensor) const {
    return decision->skip != 0 || (used != nullptr && used[tensor.number] == 0);
  }

  HT_PORTABLE void store_weights(const UpdatedTensor& tensor, Stretch span, float (&weights)[kPack]) const {
    if (tensor.master != nullptr) {
      span.store({tensor.master}, weights);
    } else if (is_half(tensor.parameter.dtype)) {
      const RandomBits bits =
          philox(group << 32 | static_cast<std::uint32_t>(tensor.number), decision->steps, span.first);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const float chance = (static_cast<float>(bits.half_word(i)) + 0.5F) * 0x1p-16F;
        weights[i] = round_stochastically(weights[i], tensor.parameter.dtype, chance);
      }
    }
    span.store(tensor.parameter, weights);
  }
};

struct Update : TensorList<UpdatedTensor>, GroupStep {
  const int64_t* updates = nullptr;

  HT_PORTABLE void operator()(int64_t pack) const {
    const UpdatedTensor& tensor = locate(pack);
    if (skips(tensor)) return;
    const Stretch span{pack * kPack, static_cast<int>(lesser<int64_t>(kPack, tensor.elements - pack * kPack))};
    float weights[kPack];
    float grads[kPack];
    span.load(tensor.grad, grads);
    if (rule.algorithm == Algorithm::Custom) return store_weights(tensor, span, grads);
    tensor.load_weights(span, weights);

    const float rate = *lr * decision->lr_factor;
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      grads[i] *= decision->multiplier;
      if (rule.algorithm == Algorithm::AdamW) {
        weights[i] -= rate * rule.weight_decay * weights[i];
      } else {
        grads[i] += rule.weight_decay * weights[i];
      }
    }
    switch (rule.algorithm) {
      case Algorithm::Sgd:
        if (tensor.moments[0] != nullptr) momentum_direction(tensor, span, grads);
        break;
      case Algorithm::Adam:
      case Algorithm::AdamW: adam_direction(tensor, span, grads); break;
      case Algorithm::Muon:  // It has kernels of its own.
      case Algorithm::Custom: break;
    }
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) weights[i] -= rate * grads[i];
    store_weights(tensor, span, weights);
  }

 private:
  HT_PORTABLE void momentum_direction(const UpdatedTensor& tensor, Stretch span, float (&grads)[kPack]) const {
    float velocity[kPack];
    span.load({tensor.moments[0]}, velocity);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      velocity[i] = momentum() * velocity[i] + grads[i];
      grads[i] = rule.nesterov ? grads[i] + momentum() * velocity[i] : velocity[i];
    }
    span.store({tensor.moments[0]}, velocity);
  }

  HT_PORTABLE void adam_direction(const UpdatedTensor& tensor, Stretch span, float (&grads)[kPack]) const {
    float means[kPack];
    float squares[kPack];
    span.load({tensor.moments[0]}, means);
    span.load({tensor.moments[1]}, squares);
    const auto step = static_cast<float>(updates[tensor.number]);
    const bool is_scheduled = decision->momentum >= 0;
    const float mean_share = is_scheduled ? 1 - decision->momentum : rule.one_minus_beta[0];
    const float mean_correction = -1 / expm1f(step * (is_scheduled ? logf(decision->momentum) : rule.log_beta[0]));
    const float square_correction = -1 / expm1f(step * rule.log_beta[1]);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      means[i] += mean_share * (grads[i] - means[i]);
      squares[i] += rule.one_minus_beta[1] * (grads[i] * grads[i] - squares[i]);
      grads[i] = means[i] * mean_correction / (sqrtf(squares[i] * square_correction) + rule.eps);
    }
    span.store({tensor.moments[0]}, means);
    span.store({tensor.moments[1]}, squares);
  }
};

struct AveragedTensor {
  Input current;
  const float* master = nullptr;
  Output average;
  int64_t elements = 0;
};

struct Average : TensorList<AveragedTensor> {
  float one_minus_decay = 0;
  bool warms_up = false;
  const StepDecision* decision = nullptr;

  HT_PORTABLE void operator()(int64_t pack) const {
    if (decision->skip != 0) return;
    const AveragedTensor& tensor = locate(pack);
    const auto width = static_cast<int>(lesser<int64_t>(kPack, tensor.elements - pack * kPack));
    const float share = greater(one_minus_decay, warms_up ? 9 / static_cast<float>(10 + decision->steps) : 0);
    float current[kPack];
    float average[kPack];
    tensor.current.get_pack(pack * kPack, 1, width, current);
    if (tensor.master != nullptr) {
      Input{tensor.master}.get_pack(pack * kPack, 1, width, average);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i)
        current[i] = rounded_to(tensor.current.dtype, average[i]) == current[i] ? average[i] : current[i];
    }
    tensor.average.input().get_pack(pack * kPack, 1, width, average);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) average[i] += share * (current[i] - average[i]);
    tensor.average.set_pack(pack * kPack, 1, width, average);
  }
};

struct AccumulatedTensor {
  Input earlier;  ///< Either input may be absent.
  Input later;
  Output total;
  int64_t elements = 0;
};

struct Accumulate : TensorList<AccumulatedTensor> {
  const float* shares = nullptr;  ///< The factors on the earlier and the later gradient.

  HT_PORTABLE void operator()(int64_t pack) const {
    const AccumulatedTensor& tensor = locate(pack);
    const auto width = static_cast<int>(lesser<int64_t>(kPack, tensor.elements - pack * kPack));
    float earlier[kPack] = {};
    float later[kPack] = {};
    if (tensor.earlier) tensor.earlier.get_pack(pack * kPack, 1, width, earlier);
    if (tensor.later) tensor.later.get_pack(pack * kPack, 1, width, later);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) later[i] = shares[0] * earlier[i] + shares[1] * later[i];
    tensor.total.set_pack(pack * kPack, 1, width, later);
  }
};

}  // namespace halftone::detail
