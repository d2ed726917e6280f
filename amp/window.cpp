#include "amp/window.h"

#include <halftone/core/ops.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/autograd/tape.h"
#include "core/launch/recorder.h"
#include "optim/optimizer_impl.h"

namespace halftone::detail {
namespace {

/// Attached to a gradient scale that is a verdict.
struct IsVerdict {};

/// Unscales one optimizer's gradients, and returns the verdict on them: 1, or NaN if any is not finite. That is the
/// scale which they carry from now on, so a step that divides by it finds the overflow again, whatever has been done to
/// the gradients meanwhile, and spreads it over the ranks with them. Undefined if none had a scale.
Tensor unscale_together(std::vector<Tensor> leaves) {
  std::erase_if(leaves, [](const Tensor& leaf) { return !gradient_scale(leaf).defined(); });
  if (leaves.empty()) return {};
  const Device device = leaves.front().device();
  std::vector<std::pair<Tensor, float>> checked;
  std::set<const TensorImpl*> earlier_verdicts;
  for (const Tensor& leaf : leaves) {
    checked.emplace_back(leaf_gradient(leaf), 0);
    const Tensor scale = gradient_scale(leaf);
    if (!TensorImpl::of(scale).attached<IsVerdict>()) {
      rescale_leaf_gradient(leaf, {});
    } else if (earlier_verdicts.insert(&TensorImpl::of(scale)).second) {
      checked.emplace_back(scale, 0);
    }
  }
  Tensor verdict = weighted_squares(checked, {}, device) + 1;
  TensorImpl::of(verdict).attach(std::make_shared<IsVerdict>());
  for (const Tensor& leaf : leaves) set_gradient_scale(leaf, verdict);
  return verdict;
}

}  // namespace

Window::Window(const LossScaler& scaler) : scaler_(scaler) {
  if (scaler.is_dynamic()) verdict_ = ones({}, {.device = scaler.unscale().device()});
}

bool Window::is_open() { return observe(shared_from_this(), losses_) != Losses::None; }

std::vector<std::size_t> Window::find_cleared(const std::vector<Tensor>& parameters) {
  std::vector<std::size_t> cleared;
  const std::vector<bool> had = observe(shared_from_this(), had_gradient_);
  for (std::size_t index = 0; index < lesser(had.size(), parameters.size()); ++index) {
    if (had[index] && !leaf_gradient(parameters[index]).defined()) cleared.push_back(index);
  }
  return cleared;
}

bool Window::drop_if_cleared(const std::vector<Tensor>& parameters, Communicator* ranks) {
  const auto has_gradient = [](const Tensor& parameter) { return leaf_gradient(parameter).defined(); };
  if (!is_open() || std::ranges::any_of(parameters, has_gradient) || find_cleared(parameters).empty()) return false;
  // If they overflowed, the scale must come down though no step has seen them. Otherwise a loop that moves the weights
  // along a first gradient, as SAM does, would only ever show its step a loss that is NaN.
  if (scaler_.is_dynamic()) {
    const NoGrad no_grad;
    Tensor squares = verdict_;
    if (const auto gradients = observe(shared_from_this(), gradients_)) {
      std::vector<std::pair<Tensor, float>> dropped;
      for (const auto& gradient : *gradients) dropped.emplace_back(TensorImpl::wrap(gradient), 0);
      squares = weighted_squares(dropped, {}, verdict_.device());
    }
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
  if (opens) {
    assign(self, scale_, scaler_.is_always_one() ? Tensor() : seed.reshape({}));
    assign(self, other_leaves_, nullptr);
  }
  apply_scale(parameters);
  const auto run = [&] { pass(loss.weight.defined() ? seed * loss.weight : seed, observe(self, scale_)); };
  opens ? run() : add_to_earlier(parameters, loss.targets, run);

  std::vector<bool> has_gradient;
  Gradients left;
  for (const Tensor& parameter : parameters) {
    has_gradient.push_back(leaf_gradient(parameter).defined());
    if (has_gradient.back()) left.push_back(TensorImpl::handle(leaf_gradient(parameter)));
  }
  assign(self, had_gradient_, has_gradient);
  if (scaler_.is_dynamic()) assign(self, gradients_, std::make_shared<const Gradients>(std::move(left)));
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
  assign(self, had_gradient_, {});
  assign(self, gradients_, nullptr);
  assign(self, restarts_, {});
}

void Window::note_other_leaves(const std::vector<Tensor>& leaves) {
  if (leaves.empty() || scaler_.is_always_one()) return;
  const auto earlier = observe(shared_from_this(), other_leaves_);
  Leaves all = earlier ? *earlier : Leaves{};
  std::erase_if(all, [](const auto& leaf) { return leaf.expired(); });
  std::set<std::weak_ptr<TensorImpl>, std::owner_less<>> known(all.begin(), all.end());
  for (const Tensor& leaf : leaves) {
    if (known.insert(TensorImpl::handle(leaf)).second) all.push_back(TensorImpl::handle(leaf));
  }
  assign(shared_from_this(), other_leaves_, std::make_shared<const Leaves>(std::move(all)));
}

void Window::unscale(const std::vector<std::vector<Tensor>>& by_optimizer) {
  const NoGrad no_grad;
  const auto self = shared_from_this();
  Tensor overall;
  for (const std::vector<Tensor>& parameters : by_optimizer) {
    const Tensor verdict = unscale_together(parameters);
    if (verdict.defined()) overall = overall.defined() ? overall * verdict : verdict;
  }
  if (overall.defined() && scaler_.is_dynamic()) {
    verdict_.copy_(overall);
    assign(self, gradients_, nullptr);
  }

  const auto others = observe(self, other_leaves_);
  if (!others) return;
  // The optimizers that the Amp was not given must skip their steps too.
  std::vector<std::vector<Tensor>> groups;
  std::map<std::shared_ptr<OptimizerImpl>, std::size_t> group_of;
  for (const auto& weak : *others) {
    const Tensor leaf = TensorImpl::wrap(weak.lock());
    if (!leaf.defined()) continue;
    if (const auto optimizer = OptimizerImpl::updater_of(leaf)) {
      const auto [entry, is_new] = group_of.try_emplace(optimizer, groups.size());
      (is_new ? groups.emplace_back() : groups[entry->second]).push_back(leaf);
    } else {
      rescale_leaf_gradient(leaf, {});
    }
  }
  for (const std::vector<Tensor>& group : groups) unscale_together(group);
}

void Window::apply_scale(const std::vector<Tensor>& parameters) {
  const NoGrad no_grad;
  const Tensor scale = observe(shared_from_this(), scale_);
  for (const Tensor& parameter : parameters) rescale_leaf_gradient(parameter, scale);
}

void Window::forget_scale() { assign(shared_from_this(), scale_, {}); }

}  // namespace halftone::detail
