#include <halftone/optim/ema.h>

#include "core/comm/replicas.h"
#include "core/io/state.h"
#include "core/launch/list_launch.h"
#include "core/launch/recorder.h"
#include "core/module/master.h"
#include "optim/optimizer_impl.h"

namespace halftone {
namespace detail {

class WeightAverage : public StepFollower, public std::enable_shared_from_this<WeightAverage> {
 public:
  struct Entry {
    std::string name;
    Tensor current;
    Tensor average;  ///< Undefined for a buffer of integers, which is passed on as it is.
  };

  WeightAverage(const Module& model, const EmaOptions& options) : options_(options) {
    for (const auto& list : {model.named_parameters(), model.named_buffers()}) {
      for (const auto& [name, tensor] : list) {
        entries.push_back({name, tensor, is_floating(tensor.dtype()) ? full_precision_copy(tensor) : Tensor()});
        if (!entries.back().average.defined()) continue;
        mark_use(entries.back().average, Use::OptimizerState);
        averaged_.push_back(entries.back());
      }
    }
  }

  void follow(const Tensor& decision) override {
    // A plan that updates this average ends with it.
    observe(shared_from_this(), options_.decay);
    launch_over<Average>(
        "average_weights", averaged_,
        [&](auto& launch) {
          launch->one_minus_decay = static_cast<float>(1 - options_.decay);
          launch->warms_up = options_.warm_up;
          launch.read(launch->decision, decision);
        },
        [](auto& launch, const Entry& each) {
          AveragedTensor& entry = launch->append(ceil_div<int64_t>(each.current.numel(), kPack));
          entry.elements = each.current.numel();
          launch.read(entry.current, each.current);
          if (!is_sharded(each.current)) launch.read(entry.master, master_of(each.current));
          launch.update(entry.average, each.average);
        });
  }

  std::vector<Entry> entries;

 private:
  EmaOptions options_;
  std::vector<Entry> averaged_;
};

}  // namespace detail

Ema::Ema(const Module& model, Optimizer& optimizer, const EmaOptions& options) {
  detail::forbid_in_capture("Ema", "starting an average");
  if (!(options.decay >= 0 && options.decay < 1))
    detail::fail("Ema", "the decay must be in [0, 1), but is {}", options.decay);
  average_ = std::make_shared<detail::WeightAverage>(model, options);
  detail::OptimizerImpl::of(optimizer)->add_follower(average_);
}

StateDict Ema::state_dict() const {
  StateDict state;
  for (const auto& [name, current, average] : average_->entries)
    state[name] = detail::as_state_copy((average.defined() ? average : current).clone());
  return state;
}

void Ema::load_state_dict(const StateDict& state) {
  for (const auto& [name, current, average] : average_->entries)
    detail::read_entry("Ema::load_state_dict", state, name, current.shape());
  for (const auto& [name, current, average] : average_->entries) {
    if (average.defined()) average.copy_(state.at(name).detach());
  }
}

}  // namespace halftone
