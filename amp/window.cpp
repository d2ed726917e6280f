#include "amp/window.h"

#include <halftone/core/ops.h>

#include <algorithm>

#include "core/autograd/tape.h"
#include "core/launch/recorder.h"
#include "optim/optimizer_impl.h"

namespace halftone::detail {

bool Window::is_open() { return observe(shared_from_this(), losses_) != Losses::None; }

std::vector<std::size_t> Window::find_cleared(const std::vector<Tensor>& parameters) {
  std::vector<std::size_t> cleared;
  const auto left = observe(shared_from_this(), gradients_);
  for (std::size_t index = 0; left && index < lesser(left->size(), parameters.size()); ++index) {
    if ((*left)[index] && !leaf_gradient(parameters[index]).defined()) cleared.push_back(index);
  }
  return cleared;
}

bool Window::drop_if_cleared(const std::vector<Tensor>& parameters, Communicator* ranks) {
  const auto has_gradient = [](const Tensor& parameter) { return leaf_gradient(parameter).defined(); };
  if (!is_open() || std::ranges::any_of(parameters, has_gradient) || find_cleared(parameters).empty()) return false;
  // If they overflowed, the scale must come down though no step has seen them. Otherwise a loop that moves the weights
  // along a first gradient, as SAM does, would only ever show its step a loss that is NaN.
  const NoGrad no_grad;
  std::vector<std::pair<Tensor, float>> dropped;
  for (const auto& gradient : *observe(shared_from_this(), gradients_)) {
    if (gradient) dropped.emplace_back(TensorImpl::wrap(gradient), 0);
  }
  if (observe(shared_from_this(), scale_).defined()) {
    const Tensor squares = weighted_squares(dropped, {}, dropped.front().first.device());
    scaler_.note_dropped(ranks != nullptr ? sum_over(*ranks, "dropped gradients", squares) : squares);
  }
  close();
  return true;
}

void Window::add(const std::vector<Tensor>& parameters, const WholeLoss& loss, const Pass& pass) {
  const auto self = shared_from_this();
  const Losses kind = loss.targets.defined() ? Losses::Means : Losses::Sums;
  const bool opens = !is_open();
  if (!opens && observe(self, losses_) != kind) {
    fail("Amp::backward",
         "a mean loss and another kind of loss cannot share one step: means are averaged and the others add. Add them "
         "first and call backward once, or mark both with as_mean or as_sum");
  }
  if (const std::vector<std::size_t> cleared = find_cleared(parameters); kind == Losses::Means && !cleared.empty()) {
    const Tensor before = observe(self, restarts_);
    const Tensor restarts = zeros({std::ssize(parameters)}, {.device = loss.value.device()});
    if (before.defined()) restarts.slice(0, 0, before.numel()).copy_(before);
    for (const std::size_t index : cleared) restarts.select(0, static_cast<int64_t>(index)).copy_(scaler_.targets());
    assign(self, restarts_, restarts);
  }

  const Tensor seed = scaler_.seed_for(loss.value, loss.targets, opens);
  if (opens) assign(self, scale_, scaler_.is_always_one() ? Tensor() : seed.reshape({}));
  apply_scale(parameters);
  const auto run = [&] { pass(loss.weight.defined() ? seed * loss.weight : seed, observe(self, scale_)); };
  opens ? run() : add_to_earlier(parameters, loss.targets, run);

  auto left = std::make_shared<Gradients>();
  for (const Tensor& parameter : parameters) left->push_back(TensorImpl::handle(leaf_gradient(parameter)));
  assign(self, gradients_, std::move(left));
  assign(self, losses_, kind);
}

void Window::add_to_earlier(const std::vector<Tensor>& parameters, const Tensor& targets,
                            const std::function<void()>& pass) {
  // The earlier gradients step aside, so that one kernel can weigh and add them all afterwards.
  const Tensor scale = observe(shared_from_this(), scale_);
  std::vector<Tensor> earlier;
  for (const Tensor& parameter : parameters) {
    earlier.push_back(leaf_gradient(parameter));
    parameter.clear_grad();
  }
  const auto restore_scales = [&] {
    for (const Tensor& parameter : parameters) {
      if (leaf_gradient(parameter).defined()) set_gradient_scale(parameter, scale);
    }
  };
  try {
    pass();
  } catch (...) {
    for (std::size_t index = 0; index < parameters.size(); ++index)
      set_leaf_gradient(parameters[index], earlier[index]);
    restore_scales();
    throw;
  }
  if (const Tensor restarts = observe(shared_from_this(), restarts_); restarts.defined()) {
    const Tensor counted = scaler_.targets() - restarts;
    const Tensor newest = where(counted == 0, 1, targets / counted);
    const Tensor shares = stack({where(counted == 0, 1, 1 - newest), newest}, 1);
    for (int64_t index = 0; index < std::ssize(parameters); ++index) {
      accumulate_gradients({parameters[index]}, {earlier[index]}, shares.select(0, lesser(index, shares.size(0) - 1)));
    }
  } else {
    accumulate_gradients(parameters, earlier, scaler_.shares());
  }
  restore_scales();
}

void Window::close() {
  const auto self = shared_from_this();
  assign(self, losses_, Losses::None);
  assign(self, gradients_, nullptr);
  assign(self, restarts_, {});
}

void Window::apply_scale(const std::vector<Tensor>& parameters) {
  const NoGrad no_grad;
  const Tensor scale = observe(shared_from_this(), scale_);
  for (const Tensor& parameter : parameters) rescale_leaf_gradient(parameter, scale);
}

void Window::forget_scale() { assign(shared_from_this(), scale_, {}); }

}  // namespace halftone::detail
