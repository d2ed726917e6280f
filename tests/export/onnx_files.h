// Writing exported files with the results that they must give. tests/cli/onnx_files.py runs them in ONNX Runtime, and
// the tests that write them are hidden, since they check nothing without it.
#pragma once

#include <halftone/halftone.h>
#include <halftone/train/export.h>

#include "core/base/placement.h"
#include "tests/support/catch.h"

namespace halftone::test {

using Tensors = std::vector<Tensor>;
using Forward = std::function<Tensors(const Tensors&)>;

/// NAME.onnx, and NAME.safetensors with "TRIAL/in0", "TRIAL/out0" and so on, in the folder $HALFTONE_ONNX_FILES.
class OnnxFile {
 public:
  OnnxFile(const std::string& name, Module& model, Forward forward, const Tensors& examples,
           DType dtype = DType::Float32)
      : stem_(detail::environment_variable("HALFTONE_ONNX_FILES") + "/" + name + "." + name_of(dtype)),
        forward_(std::move(forward)) {
    REQUIRE(!detail::environment_variable("HALFTONE_ONNX_FILES").empty());
    model.eval();
    shapes = export_onnx(model, forward_, examples, stem_ + ".onnx", {.dtype = dtype});
  }

  void expect(const Tensors& inputs, const Tensors& outputs) {
    const auto keep = [&](const char* role, const Tensors& all) {
      for (std::size_t i = 0; i < all.size(); ++i) {
        expected_[std::to_string(trials_) + role + std::to_string(i)] =
            is_floating(all[i].dtype()) ? all[i].detach().to(DType::Float32) : all[i];
      }
    };
    keep("/in", inputs);
    keep("/out", outputs);
    ++trials_;
    save_safetensors(stem_ + ".safetensors", expected_);
  }

  /// What Halftone gives.
  void expect_own(const Tensors& inputs) {
    const NoGrad no_grad;
    Tensors copies;
    for (const Tensor& input : inputs) copies.push_back(input.clone());
    expect(inputs, forward_(copies));
  }

  std::vector<Shape> shapes;

 private:
  std::string stem_;
  Forward forward_;
  StateDict expected_;
  int trials_ = 0;
};

inline Forward calling(Module& model) {
  return [&model](const Tensors& inputs) { return Tensors{model(inputs[0])}; };
}

/// A fresh norm's statistics are 0 and 1, which would hide a mistake in folding them.
inline void vary_statistics(const Module& model) {
  for (const auto& [name, buffer] : model.named_buffers()) {
    if (name.ends_with("running_mean")) buffer.copy_(randn(buffer.shape()) / 8);
    if (name.ends_with("running_var")) buffer.copy_(0.5 + rand(buffer.shape()));
  }
}

}  // namespace halftone::test
