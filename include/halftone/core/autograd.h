#pragma once

#include <halftone/core/tensor.h>

#include <string_view>

namespace halftone {

/// While one is alive, its thread's ops record nothing for backward.
class NoGrad {
 public:
  NoGrad();
  ~NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  bool previous_;
};

bool grad_enabled();

struct GradOptions {
  std::vector<Tensor> grad_outputs{};  ///< One for each output. They may be left out for outputs of one element.
  bool retain_graph = false;
  bool allow_unused = false;  ///< An input that no output depends on gets an undefined tensor, and not an error.
};

/// The gradients of `outputs` with respect to `inputs`, which need not be leaves, in FP32. No leaf's grad() changes,
/// and no loss scale is applied. The results have no derivatives of their own.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

/// What an op's backward function is given.
struct Backward {
  Tensor grad;                   ///< Of the output, with its shape and type.
  std::vector<Tensor> saved;     ///< As passed to with_backward; an error was thrown if one has changed since.
  std::vector<bool> needs_grad;  ///< For each input.
};

/// Returns a gradient for each input: of the input's shape and any floating type, or undefined for none.
using BackwardFunction = std::function<std::vector<Tensor>(const Backward&)>;

/// Defines a differentiable op. Compute `output` under NoGrad, then return what this returns. `backward` should
/// capture no tensors: those in `saved` (the output may be one) are checked for writes and freed after use.
Tensor with_backward(std::string_view name, const Tensor& output, const std::vector<Tensor>& inputs,
                     const std::vector<Tensor>& saved, BackwardFunction backward);

}  // namespace halftone
