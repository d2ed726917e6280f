// Cross-entropy and negative log-likelihood. Backward recomputes the softmax, so only the scores are saved, and for
// many classes each target's Normaliser.
#include <halftone/core/autograd.h>

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/pending.h"
#include "core/ops/copy.h"
#include "core/ops/lines.h"
#include "core/ops/reduce.h"
#include "core/ops/softmax.h"
#include "core/tensor/tensor_impl.h"
#include "layers/loss/composite.h"
#include "layers/loss/kernels.h"
#include "layers/loss/reduction.h"
#include "layers/loss/resized_loss.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

struct Variant {
  std::string_view name;
  const char* bad_label;
  bool takes_logits;
};

constexpr Variant kCrossEntropy{
    "cross_entropy", "cross_entropy: label {0} is out of range for {1} classes, and is not the ignore index", true};
constexpr Variant kNll{"nll_loss", "nll_loss: label {0} is out of range for {1} classes, and is not the ignore index",
                       false};

constexpr const char* kAdviceOnOneClass = "For one logit a sample, use binary_cross_entropy_with_logits";

void require_class_weights(std::string_view op, const Tensor& scores, const Tensor& weights) {
  if (weights.defined() && weights.shape() != Shape{scores.size(1)}) {
    fail(op, "the class weights {} do not fit the input {}", text_of(weights.shape()), text_of(scores.shape()));
  }
}

/// `operands` are the scores, the targets, the class weights and the normalisers. `per_target` broadcasts to the
/// targets.
template <class Kernel>
Launch<Kernel> start_launch(const std::string& name, const ClassLoss& settings, const std::vector<Tensor>& operands,
                            const Tensor& per_target, const Tensor& scores_grad) {
  const NoGrad no_grad;
  Launch<Kernel> launch(name);
  static_cast<ClassLoss&>(*launch) = settings;
  const Tensor& target = operands[1];
  const Tensor& normalisers = operands[3].defined() ? operands[3] : target;
  walk_lines(*launch, 1,
             {operands[0], target.unsqueeze(1), per_target.expand(target.shape()).unsqueeze(1), scores_grad,
              normalisers.unsqueeze(1)});
  launch.read(launch->scores, operands[0]);
  launch.read(launch->targets, target);
  launch.read(launch->class_weights, operands[2]);
  return launch;
}

Tensor class_loss(const Variant& variant, const Tensor& scores, const Tensor& target,
                  const CrossEntropyOptions& options) {
  const std::string name(variant.name);
  require_floating(name, "input", scores);
  const bool is_soft = variant.takes_logits && target.defined() && is_floating(target.dtype()) && scores.dim() >= 2 &&
                       target.shape() == scores.shape();
  is_soft ? require_class_weights(name, scores, options.weight) : require_labels(name, scores, target, options.weight);
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail(name, "the label smoothing must be in [0, 1], but is {}", options.label_smoothing);
  }
  if (holds_probabilities(scores)) {
    warn(name, variant.takes_logits ? "the input comes from softmax, so softmax is applied twice. Pass the logits"
                                    : "the input comes from softmax, but must be log-probabilities. Use log_softmax");
  }
  if (is_soft && scores.size(1) == 1) {
    warn(name, fmt::format("the input {} has one class, so the loss is always 0. {}", text_of(scores.shape()),
                           kAdviceOnOneClass));
  }
  if (is_soft) return soft_cross_entropy(scores, target, options);
  ClassLoss settings;
  settings.takes_logits = variant.takes_logits;
  settings.smoothing = static_cast<float>(options.label_smoothing);
  settings.ignore_index = options.ignore_index;
  const Tensor weight = options.weight.defined() ? with_strides(options.weight, {1}, DType::Float32) : Tensor();

  // Side by side, so that one reduction sums both.
  const Tensor terms = new_contiguous({2, target.numel()}, DType::Float32, scores.device());
  Tensor loss = terms.select(0, 0).reshape(target.shape());
  const FusionScope fusing;
  const std::optional<Resampled> resized = variant.takes_logits ? bypass_resampling(scores) : std::nullopt;
  std::optional<ResizedCrossEntropy> fused;
  std::vector<Tensor> saved{scores, target, weight};
  if (resized) {
    fused = {resized->axes, settings, scores.size(1), scores.dtype()};
    saved = fused->forward(resized->input, target, weight, variant.bad_label, terms);
  } else {
    const bool saves_normalisers =
        variant.takes_logits && scores.size(1) >= ClassLoss::kShortestLongLine && needs_tape({scores});
    static_assert(sizeof(Normaliser) == sizeof(int64_t));
    saved.push_back(saves_normalisers ? new_contiguous(target.shape(), DType::Int64, scores.device()) : Tensor());
    auto forward = start_launch<ClassLossForward>(name, settings, saved, loss, scores);
    forward.report(forward->fault, variant.bad_label);
    forward.write(forward->losses, loss);
    forward.write(forward->target_weights, terms.select(0, 1));
    forward.write(forward->normalisers, saved.back());
    forward.run();
  }

  Tensor count;
  if (steps_of(options.reduction).sums) {
    const Tensor sums = sum_to(terms, {2, 1}).reshape({2});
    loss = sums.select(0, 0);
    if (steps_of(options.reduction).divides) {
      count = sums.select(0, 1);
      loss = mean_or_zero(loss, count);
    }
  }

  const auto backward = [name, settings, fused](const Backward& context) {
    if (fused) return std::vector{fused->backward(context.saved, context.grad, context.saved.back())};
    Tensor scores_grad = new_like(context.saved[0], context.saved[0].dtype());
    auto launch =
        start_launch<ClassLossBackward>(name + "_backward", settings, context.saved, context.grad, scores_grad);
    launch.read(launch->normalisers, context.saved[3]);
    launch.read(launch->grad, context.grad);
    launch.read(launch->divisor, context.saved.back());
    launch.write(launch->scores_grad, scores_grad);
    // A language model's scores are its largest tensor, and its peak of memory is here.
    if (scores_grad.strides() == context.saved[0].strides())
      launch.allow_overwrite(launch->scores, launch->scores_grad);
    launch.run();
    return std::vector{scores_grad};
  };
  saved.push_back(count);
  return marked_as(options.reduction, with_backward(name, loss, {resized ? resized->input : scores}, saved, backward),
                   count);
}

}  // namespace

void detail::require_labels(std::string_view op, const Tensor& scores, const Tensor& target,
                            const Tensor& class_weights) {
  require_floating(op, "input", scores);
  require_defined(op, "target", target);
  require_same_device(op, {scores, target, class_weights});
  if (is_floating(target.dtype())) {
    const bool has_one_logit = scores.dim() == 1 || (scores.dim() > 1 && scores.size(1) == 1);
    fail(op, "the target must hold integer labels, but is {}{}", text_of(target),
         has_one_logit ? fmt::format(". {}", kAdviceOnOneClass) : "");
  }
  if (scores.dim() < 2 || target.shape() != without(scores.shape(), 1)) {
    fail(op, "input {} and target {} do not fit: they must be [N, C, ...] and [N, ...]", text_of(scores.shape()),
         text_of(target.shape()));
  }
  require_class_weights(op, scores, class_weights);
}

Tensor detail::cross_entropies(std::string_view op, const char* bad_label, const Tensor& logits, const Tensor& target,
                               int64_t ignore_index) {
  return class_loss({op, bad_label, true}, logits, target,
                    {.ignore_index = ignore_index, .reduction = Reduction::None});
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  return class_loss(kCrossEntropy, logits, target, options);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const NllOptions& options) {
  return class_loss(kNll, log_probabilities, target, {options.weight, options.ignore_index, 0, options.reduction});
}

}  // namespace halftone
