// Losses that are formulas of basic ops and of the other losses, in FP32.
#include "layers/loss/composite.h"

#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>

#include <cmath>

#include "core/autograd/loss_kind.h"
#include "core/base/check.h"
#include "core/indexing/scatter.h"
#include "core/ops/softmax.h"
#include "layers/loss/reduction.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

Tensor count_of(const Operand& count, const Tensor& beside) { return full({}, count, {.device = beside.device()}); }

/// A mean is divided by `count`, which Amp then weights it by.
Tensor reduced(const Tensor& losses, Reduction reduction, const Operand& count) {
  switch (reduction) {
    case Reduction::None: return losses;
    case Reduction::Sum: return marked_as(reduction, sum(losses), {});
    case Reduction::Mean: {
      const Tensor divisor = count_of(count, losses);
      return marked_as(reduction, sum(losses) / where(divisor == 0, 1, divisor), divisor);
    }
  }
  fail("loss", "there is no reduction {}", static_cast<int>(reduction));
}

void require_same_shape(std::string_view op, const Tensor& input, const Tensor& target) {
  require_floating(op, "input", input);
  require_defined(op, "target", target);
  require_same_device(op, {input, target});
  if (input.shape() != target.shape()) {
    fail(op, "input {} and target {} must have the same shape", text_of(input.shape()), text_of(target.shape()));
  }
}

/// (1 - p)^gamma, whose derivative at p = 1 is infinite for a gamma below 1. The loss is 0 there, so it is left out.
Tensor focusing(std::string_view op, const Tensor& miss, double gamma) {
  if (!(gamma >= 0)) fail(op, "gamma must not be negative, but is {}", gamma);
  const Tensor is_hit = miss <= 0;
  return where(is_hit, gamma == 0 ? 1 : 0, pow(where(is_hit, 1, miss), gamma));
}

Tensor declared(std::string_view op, const Tensor& loss, LossKind kind) {
  require_floating(op, "loss", loss);
  if (loss.numel() != 1) fail(op, "the loss must have one element, but is {}", text_of(loss));
  // A new handle, so that `loss` itself keeps its meaning.
  Tensor result = loss.reshape(loss.shape());
  kind.is_declared = true;
  set_loss_kind(result, std::move(kind));
  return result;
}

}  // namespace

Tensor as_mean(const Tensor& loss, const Operand& count) {
  require_defined("as_mean", "loss", loss);
  const OperandContents& given = contents_of(count);
  if (given.is_number ? !(given.number >= 0 && std::isfinite(given.number)) : given.tensor.numel() != 1) {
    fail("as_mean", "the count must be one number that is not negative");
  }
  return declared("as_mean", loss, {count_of(given.is_number ? count : given.tensor.detach().reshape({}), loss)});
}

Tensor as_mean(const Tensor& loss) {
  require_defined("as_mean", "loss", loss);
  const Tensor own = loss_kind(loss).mean_count;
  return own.defined() ? as_mean(loss, own) : as_mean(loss, 1);
}

Tensor as_sum(const Tensor& loss) { return declared("as_sum", loss, {{}, true}); }

Tensor detail::soft_cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  const int64_t classes = logits.size(1);
  Tensor wanted = target.to(DType::Float32);
  if (options.label_smoothing > 0)
    wanted = wanted * (1 - options.label_smoothing) + options.label_smoothing / static_cast<double>(classes);
  Shape by_class(logits.dim(), 1);
  by_class[1] = classes;
  if (options.weight.defined()) wanted = wanted * options.weight.reshape(by_class);
  const Tensor losses = -sum(wanted * log_softmax(logits.to(DType::Float32), 1), {1});
  return reduced(losses, options.reduction, losses.numel());
}

Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KlOptions& options) {
  require_same_shape("kl_div", log_probabilities, target);
  if (holds_probabilities(log_probabilities))
    warn("kl_div", "the input comes from softmax, but must be log-probabilities. Use log_softmax");
  const Tensor input = log_probabilities.to(DType::Float32);
  const Tensor given = target.to(DType::Float32);
  const Tensor wanted = options.log_target ? exp(given) : given;
  // A class that the target rules out adds nothing, even if the input rules it out too.
  const Tensor is_ruled_out = wanted == 0;
  const Tensor log_wanted = options.log_target ? given : log(where(is_ruled_out, 1, given));
  const Tensor losses = wanted * where(is_ruled_out, 0, log_wanted - input);
  if (options.batchmean && options.reduction != Reduction::Mean)
    fail("kl_div", "batchmean is a kind of Reduction::Mean");
  return reduced(losses, options.reduction, options.batchmean && input.dim() > 0 ? input.size(0) : input.numel());
}

Tensor sigmoid_focal_loss(const Tensor& logits, const Tensor& target, const SigmoidFocalOptions& options) {
  require_same_shape("sigmoid_focal_loss", logits, target);
  if (!(options.alpha <= 1)) fail("sigmoid_focal_loss", "alpha must be at most 1, but is {}", options.alpha);
  const Tensor scores = logits.to(DType::Float32);
  const Tensor wanted = target.to(DType::Float32);
  const Tensor miss = sigmoid(-scores) * wanted + sigmoid(scores) * (1 - wanted);
  Tensor losses = binary_cross_entropy_with_logits(scores, wanted, {.reduction = Reduction::None}) *
                  focusing("sigmoid_focal_loss", miss, options.gamma);
  if (options.alpha >= 0) losses = losses * (options.alpha * wanted + (1 - options.alpha) * (1 - wanted));
  return reduced(losses, options.reduction, losses.numel());
}

Tensor focal_loss(const Tensor& logits, const Tensor& target, const FocalOptions& options) {
  require_labels("focal_loss", logits, target, options.weight);
  const Tensor plain = cross_entropies(
      "focal_loss", "focal_loss: label {0} is out of range for {1} classes, and is not the ignore index", logits,
      target, options.ignore_index);
  const Tensor is_counted = target != options.ignore_index;
  Tensor weights = is_counted.to(DType::Float32);
  if (options.weight.defined()) weights = weights * options.weight[where(is_counted, target, 0).to(DType::Int64)];
  return reduced(weights * plain * focusing("focal_loss", -expm1(-plain), options.gamma), options.reduction,
                 sum(weights).detach());
}

Tensor dice_loss(const Tensor& logits, const Tensor& target, const DiceOptions& options) {
  require_floating("dice_loss", "input", logits);
  require_defined("dice_loss", "target", target);
  if (!(options.smooth > 0)) fail("dice_loss", "smooth must be positive, but is {}", options.smooth);
  Tensor predicted;
  Tensor wanted;
  if (logits.dim() >= 2 && target.shape() == logits.shape()) {
    predicted = sigmoid(logits.to(DType::Float32)).transpose(0, 1).unsqueeze(-1).flatten(1);
    wanted = target.to(DType::Float32).transpose(0, 1).unsqueeze(-1).flatten(1);
  } else {
    require_labels("dice_loss", logits, target, {});
    if (logits.size(1) < 2)
      fail("dice_loss", "with one channel, the target must have the input's shape, {}", text_of(logits.shape()));
    const Tensor is_counted = (target != options.ignore_index).flatten();
    const Tensor labels =
        checked_positions("dice_loss", where(is_counted, target.flatten(), 0), logits.size(1), false,
                          "dice_loss: label {0} is out of range for {1} classes, and is not the ignore index");
    predicted = softmax(logits.to(DType::Float32), 1).transpose(0, 1).flatten(1) * is_counted;
    wanted = logical_and(labels == arange(logits.size(1), {.device = logits.device()}).unsqueeze(1), is_counted);
  }
  const Tensor scores =
      (2 * sum(predicted * wanted, {1}) + options.smooth) / (sum(predicted, {1}) + sum(wanted, {1}) + options.smooth);
  return marked_as(Reduction::Mean, 1 - mean(scores), count_of(logits.size(0), logits));
}

Tensor ohem_cross_entropy(const Tensor& logits, const Tensor& target, const OhemOptions& options) {
  require_labels("ohem_cross_entropy", logits, target, {});
  if (!(options.threshold > 0 && options.threshold <= 1) || options.min_kept < 0) {
    fail("ohem_cross_entropy", "the threshold must be in (0, 1] and min_kept not negative, but they are {} and {}",
         options.threshold, options.min_kept);
  }
  const Tensor losses =
      cross_entropies("ohem_cross_entropy",
                      "ohem_cross_entropy: label {0} is out of range for {1} classes, and is not the ignore index",
                      logits, target, options.ignore_index)
          .flatten();
  const Tensor is_counted = (target != options.ignore_index).flatten();
  const Tensor hardness = where(is_counted, losses.detach(), -1);
  // Written so that a NaN is kept, and shows in the loss.
  Tensor is_easy = hardness <= -std::log(options.threshold);
  if (const int64_t fewest = lesser(options.min_kept, losses.numel()); fewest > 0) {
    is_easy = logical_and(is_easy, hardness < topk(hardness, fewest).values.select(0, -1));
  }
  const Tensor is_kept = logical_and(is_counted, logical_not(is_easy));
  return reduced(where(is_kept, losses, 0), Reduction::Mean, sum(is_kept));
}

}  // namespace halftone
