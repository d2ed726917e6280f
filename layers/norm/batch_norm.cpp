#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/norm.h>

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/comm/collective.h"
#include "core/launch/recorder.h"
#include "core/module/cast_policy.h"
#include "core/module/module_impl.h"
#include "core/ops/copy.h"
#include "core/tensor/tracer.h"
#include "layers/chain/chain.h"
#include "layers/chain/finish.h"
#include "layers/conv/moments/moments.h"
#include "layers/norm/siblings.h"
#include "layers/norm/statistics.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kBatchNorm = "batch_norm";

struct NormState {
  Tensor running_mean;
  Tensor running_var;
  Tensor weight;
  Tensor bias;
  Tensor batches_tracked;
  Communicator* ranks = nullptr;  ///< Set while a synchronised norm trains.
};

void check_options(const BatchNormOptions& options) {
  if (!(options.eps >= 0)) fail(kBatchNorm, "eps must not be negative, but is {}", options.eps);
  if (!(options.momentum >= 0 && options.momentum <= 1)) {
    fail(kBatchNorm, "the momentum must be in [0, 1], but is {}", options.momentum);
  }
}

void check_arguments(const Tensor& input, const NormState& state, bool training) {
  require_floating(kBatchNorm, "input", input);
  if (input.dim() < 2) fail(kBatchNorm, "the input must be [N, C, ...], but is {}", text_of(input.shape()));
  for (const auto& [role, tensor] : {std::pair{"running mean", state.running_mean},
                                     {"running variance", state.running_var},
                                     {"weight", state.weight},
                                     {"bias", state.bias}}) {
    if (!tensor.defined()) continue;
    require_floating(kBatchNorm, role, tensor);
    require_same_device(kBatchNorm, {input, tensor});
    if (tensor.shape() != Shape{input.size(1)}) {
      fail(kBatchNorm, "the {} has shape {}, but the input {} has {} channels", role, text_of(tensor.shape()),
           text_of(input.shape()), input.size(1));
    }
  }
  if (training && state.ranks == nullptr && input.numel() > 0 && input.numel() == input.size(1)) {
    fail(kBatchNorm, "training needs more than one value in each channel, but the input is {}", text_of(input.shape()));
  }
  if (!training && (!state.running_mean.defined() || !state.running_var.defined())) {
    fail(kBatchNorm, "evaluation needs the running mean and variance");
  }
}

Tensor as_row(const Tensor& tensor) { return tensor.defined() ? with_strides(tensor, {1}, tensor.dtype()) : tensor; }

/// The coefficients of the norm that is about to extend `chain`. Training, for which there are measurements, also
/// updates the running statistics.
Tensor compute_norm(const Chain& chain, const std::optional<Measurements>& measured, const NormState& state,
                    const BatchNormOptions& options) {
  const Tensor& x = chain.source;
  const int64_t channels = x.size(1);
  Tensor norm = new_contiguous({kNormRows, channels}, DType::Float32, x.device());

  const Tensor mean = as_row(state.running_mean);
  const Tensor variance = as_row(state.running_var);
  const int64_t rows = x.numel() / greater<int64_t>(channels, 1);
  Launch<FinishNorm> launch("finish_norm");
  launch->count = channels;
  launch->rows = static_cast<float>(rows);
  launch->momentum = static_cast<float>(options.momentum);
  launch->eps = static_cast<float>(options.eps);
  launch->centred = x.dtype() == DType::Float32;
  if (measured) {
    if (state.ranks != nullptr) {
      launch->ranks = state.ranks->size;
      launch.report(launch->lone_value,
                    "batch_norm: training needs more than one value in each channel, but all ranks together have {0}");
      launch.read(launch->moments_by_rank,
                  gather_over(*state.ranks, kBatchNorm, merge_moments(*measured, launch->rows), chain.norm_siblings));
    } else {
      launch->length = measured->partials.defined() ? measured->partials.size(1) : 0;
      launch->known_channels = measured->known_channels;
      launch.read(launch->moments, measured->partials);
      launch.write(launch->table, measured->table);
    }
    launch.read(launch->source_offset, measured->source_offset);
    launch.write(launch->running_mean, mean);
    launch.write(launch->running_variance, variance);
    launch.write(launch->batches_tracked, state.batches_tracked);
  } else {
    launch.read(launch->given_mean, mean);
    launch.read(launch->given_variance, variance);
  }
  launch.read(launch->weight, as_row(state.weight));
  launch.read(launch->bias, as_row(state.bias));
  launch.write(launch->norm, norm);
  if (chain.fp8) chain.fp8->is_normed = measured.has_value();
  if (chain.fp8 && !chain.before_norm) {
    launch.read(launch->source_bias, chain.bias);
    launch.update(launch->frame, chain.fp8->layer.next_frame);
    if (chain.fp8->is_compared)
      launch.write(launch->own_frame, chain.fp8->own_frame = new_like(chain.fp8->layer.next_frame, DType::Float32));
  }
  launch.run();
  for (const auto& [given, row] : {std::pair{state.running_mean, mean}, {state.running_var, variance}}) {
    if (measured && given.defined() && !given.is_contiguous()) copy_into(given, row);
  }
  return norm;
}

Tensor normalise(const Tensor& input, const NormState& state, bool training, const BatchNormOptions& options) {
  if (is_tracing() && !training) {
    return traced(kBatchNorm, {input, state.running_mean, state.running_var, state.weight, state.bias, options.eps},
                  [&] { return normalise(input, state, training, options); });
  }
  check_options(options);
  check_arguments(input, state, training);
  const Tensor x = input.to(op_dtype(Op::Norm, input.dtype()));
  const FusionScope fusing;
  const std::optional<Chain> pending = Chain::behind(x);
  const bool extends = pending && pending->can_take_norm();
  const std::optional<JoinedInput> joined = take_joined(x, training);
  Chain chain;
  if (joined) {
    chain.source = joined->source;
  } else {
    chain = extends ? *pending : Chain::starting_at(x);
  }
  std::optional<Measurements> measured;
  if (const std::optional<ChainByMoments> derived = training && extends ? try_moments(chain) : std::nullopt) {
    chain = derived->chain;
    measured = {{}, 0, derived->moments, derived->lacking};
  } else if (training) {
    measured = joined ? joined->measured : measure(chain);
  }
  if (state.ranks != nullptr) chain.norm_siblings = siblings_of_norm(x, state.weight);
  chain.norm = compute_norm(chain, measured, state, options);
  chain.norm_weight = state.weight;
  chain.norm_bias = state.bias;
  chain.batch_statistics = training;
  chain.is_norm_frozen = !training && !needs_tape({state.weight, state.bias});
  chain.norm_layer = current_layer();
  chain.norm_ranks = state.ranks;
  return extends ? chain.defer_in_place_of(x, pending->source) : chain.defer();
}

}  // namespace

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, bool training, const BatchNormOptions& options) {
  return normalise(input, {running_mean, running_var, weight, bias, {}}, training, options);
}

BatchNorm::BatchNorm(int64_t channels, const BatchNormOptions& options) : options_(options) {
  check_options(options);
  if (channels <= 0) fail("BatchNorm", "the number of channels must be positive, but is {}", channels);
  mark_as_norm();
  if (options.affine) {
    weight_ = add_parameter("weight", ones({channels}));
    bias_ = add_parameter("bias", zeros({channels}));
  }
  running_mean_ = add_buffer("running_mean", zeros({channels}));
  running_var_ = add_buffer("running_var", ones({channels}));
  batches_tracked_ = add_buffer("num_batches_tracked", zeros({}, {.dtype = DType::Int64}));
}

Tensor BatchNorm::forward(const Tensor& input) {
  ModuleImpl& module = ModuleImpl::of(*this);
  Communicator* ranks = is_training() ? observe(module.shared_from_this(), module.norm_ranks) : nullptr;
  return normalise(input, {running_mean_, running_var_, weight_, bias_, batches_tracked_, ranks}, is_training(),
                   options_);
}

Tensor BatchNorm1d::forward(const Tensor& input) {
  if (input.dim() != 2 && input.dim() != 3) {
    fail("BatchNorm1d", "the input must be [N, C] or [N, C, L], but is {}", text_of(input.shape()));
  }
  return BatchNorm::forward(input);
}

Tensor BatchNorm2d::forward(const Tensor& input) {
  if (input.dim() != 4) fail("BatchNorm2d", "the input must be [N, C, H, W], but is {}", text_of(input.shape()));
  return BatchNorm::forward(input);
}

}  // namespace halftone
