#pragma once

#include <halftone/core/module.h>

namespace halftone {

/// input [..., in], weight [out, in], bias [out] or undefined. Outside a mixed-precision model it runs in the
/// weight's type.
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});

struct LinearOptions {
  bool bias = true;
};

class Linear : public Module {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});

  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Tensor weight_;
  Tensor bias_;
};

}  // namespace halftone
