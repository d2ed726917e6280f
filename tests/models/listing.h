#pragma once

#include "tests/support/catch.h"
#include "tests/support/compare.h"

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

inline std::int64_t parameters_in(const Module& model) {
  std::int64_t count = 0;
  for (const Tensor& parameter : model.parameters()) count += parameter.numel();
  return count;
}

}  // namespace halftone::test
