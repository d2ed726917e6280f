#include "train/config/speedrun.h"

namespace halftone::train {

Optimizer Speedrun::optimizer_for(const Module& model, double filter_lr, std::int64_t batch_size) const {
  std::vector<Tensor> by_dimensions[5];
  for (const Tensor& parameter : model.parameters()) by_dimensions[parameter.dim()].push_back(parameter);
  Muon muon(by_dimensions[4],
            {.lr = filter_lr, .momentum = filter_momentum, .weight_decay = 0, .ns_steps = 3, .normalize = true});
  const auto sgd = [&](double lr) {
    return SgdOptions{lr * static_cast<double>(batch_size), momentum, decay / lr, true};
  };
  muon.add_sgd_group(by_dimensions[1], sgd(bias_lr));
  muon.add_sgd_group(by_dimensions[2], sgd(head_lr));
  return muon;
}

}  // namespace halftone::train
