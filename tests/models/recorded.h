// Holding a model to what was recorded of PyTorch's.
#pragma once

#include "tests/support/steps.h"
#include "train/config/recipe.h"

namespace halftone::test {

/// Each recorded entry holds the tensor's place in PyTorch's list, and then its sizes.
inline void require_listing(const std::vector<NamedTensor>& tensors, const StateDict& recorded) {
  REQUIRE(tensors.size() == recorded.size());
  std::int64_t place = 0;
  for (const NamedTensor& named : tensors) {
    INFO(named.name);
    REQUIRE(recorded.contains(named.name));
    Shape listing = named.tensor.shape();
    listing.insert(listing.begin(), place++);
    REQUIRE(listing == recorded.at(named.name).to_vector<std::int64_t>());
  }
}

/// By name, order and shape.
inline void require_pytorchs_tensors(const Module& model, const std::string& name) {
  const StateDict recorded = with_prefix(fixture("model_shapes"), name + "/");
  require_listing(model.named_parameters(), with_prefix(recorded, "parameters/"));
  require_listing(model.named_buffers(), with_prefix(recorded, "buffers/"));
}

/// As scripts/fixtures/segmenters.py does.
inline void fill_parameters(const Module& model, const Tensor& recorded_pool) {
  const NoGrad no_grad;
  const Tensor pool = copy_of(recorded_pool, DType::Float32);
  std::int64_t place = 0;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const std::int64_t first = 97 * place++ % pool.numel();
    const Tensor tiled = pool.expand({parameter.numel() / pool.numel() + 2, pool.numel()}).flatten();
    const Tensor values = tiled.slice(0, first, first + parameter.numel()).reshape(parameter.shape());
    const double shift = name.find("denselayer") != std::string::npos ? 0.5 : 0;
    const double level = name.ends_with("bn3.weight") ? 0.125 : name.ends_with("weight") ? 1 : shift;
    const std::int64_t fan_in = parameter.numel() / parameter.size(0);
    parameter.copy_(parameter.dim() > 1 ? values / std::sqrt(fan_in) : level + values / 16);
  }
}

constexpr std::int64_t kSampledValues = 16;

/// The norm of each gradient that is `scale` times too large, and its first values relative to that norm.
inline void require_pytorchs_gradients(const Module& model, const StateDict& recorded, double scale,
                                       double norm_tolerance, double sample_tolerance) {
  std::vector<Tensor> norms;
  std::vector<Tensor> samples;
  for (const Tensor& parameter : model.parameters()) {
    if (!parameter.requires_grad()) continue;
    const Tensor gradient = parameter.grad().flatten() / scale;
    norms.push_back(sqrt(sum(gradient * gradient)));
    samples.push_back(gradient.slice(0, 0, kSampledValues) / maximum(norms.back(), 1e-20) *
                      std::sqrt(gradient.numel()));
  }
  const Tensor ratios = (stack(norms) + 1e-12) / (copy_of(recorded.at("gradient_norms"), DType::Float32) + 1e-12);
  require_close(ratios, ones_like(ratios), norm_tolerance);
  require_close_in_norm(cat(samples), recorded.at("gradient_samples"), sample_tolerance);
}

/// The many shapes of a large model would each start a timed search.
class Untimed {
  detail::ScopedValue<detail::Atomic<bool>> by_rule_{detail::settings().deterministic, true};
};

}  // namespace halftone::test
