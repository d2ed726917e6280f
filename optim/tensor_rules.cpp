// The optimizers that are written as a user's own would be, in tensor ops and with the public API alone.
#include <halftone/core/ops.h>
#include <halftone/optim/optimizer.h>

#include <cmath>

namespace halftone {
namespace {

void require_range(const char* optimizer, const char* what, double value, double end) {
  if (value >= 0 && value < end) return;
  throw Error(std::string(optimizer) + ": " + what + " must be " +
              (std::isinf(end) ? "finite and not negative" : "in [0, 1)") + ", but is " + std::to_string(value));
}

void update_rmsprop(const RmspropOptions& options, ParameterUpdate& u) {
  if (u.weight_decay != 0) u.grad += u.weight_decay * u.weight;
  Tensor variance = u.state("square_avg").lerp_(u.grad * u.grad, 1 - options.alpha);
  if (options.centered) {
    const Tensor mean_grad = u.state("grad_avg").lerp_(u.grad, 1 - options.alpha);
    variance = variance - mean_grad * mean_grad;
  }
  Tensor direction = u.grad / (sqrt(variance) + options.eps);
  if (u.momentum.defined() || options.momentum > 0) {
    direction =
        u.state("momentum_buffer").mul_(u.momentum.defined() ? Operand(u.momentum) : options.momentum).add_(direction);
  }
  u.weight -= u.lr * direction;
}

void update_lamb(const LambOptions& options, ParameterUpdate& u) {
  const Tensor beta1 = u.momentum.defined() ? u.momentum : full({}, options.beta1, {.device = u.weight.device()});
  const Tensor mean_grad = u.state("exp_avg").lerp_(u.grad, 1 - beta1);
  const Tensor mean_square = u.state("exp_avg_sq").lerp_(u.grad * u.grad, 1 - options.beta2);
  // 1 - beta2^t in FP32 would keep only four digits of 0.001.
  const Tensor square_share = -expm1(u.step * std::log(options.beta2));
  Tensor direction = mean_grad / (1 - pow(beta1, u.step)) / (sqrt(mean_square / square_share) + options.eps);
  if (u.weight_decay != 0) direction += u.weight_decay * u.weight;
  if (u.weight_decay != 0 || options.always_adapt) {
    const Tensor weight_norm = norm(u.weight);
    const Tensor step_norm = norm(direction);
    direction *= where(logical_and(weight_norm > 0, step_norm > 0), weight_norm / step_norm, 1);
  }
  u.weight -= u.lr * direction;
}

}  // namespace

RMSprop::RMSprop(const std::vector<Tensor>& parameters, const RmspropOptions& options)
    : Optimizer("RMSprop", parameters, {options.lr, options.weight_decay},
                [options](ParameterUpdate& update) { update_rmsprop(options, update); }) {
  require_range("RMSprop", "alpha", options.alpha, 1);
  require_range("RMSprop", "eps", options.eps, INFINITY);
  require_range("RMSprop", "the momentum", options.momentum, INFINITY);
}

LAMB::LAMB(const std::vector<Tensor>& parameters, const LambOptions& options)
    : Optimizer("LAMB", parameters, {options.lr, options.weight_decay},
                [options](ParameterUpdate& update) { update_lamb(options, update); }) {
  require_range("LAMB", "beta1", options.beta1, 1);
  require_range("LAMB", "beta2", options.beta2, 1);
  require_range("LAMB", "eps", options.eps, INFINITY);
}

}  // namespace halftone
