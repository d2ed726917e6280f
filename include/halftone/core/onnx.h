// Giving an op of your own an ONNX form. The export itself is in halftone/train/export.h.
#pragma once

#include <halftone/core/tensor.h>

#include <map>
#include <variant>

namespace halftone {

/// True while this thread traces a model for export. An op can then return the same result from basic ops.
bool is_exporting();

using OnnxAttribute = std::variant<std::int64_t, double, std::string, Shape, std::vector<double>>;

struct OnnxNode {
  std::string op_type;
  /// Floating ones are converted to the output's type, if that is floating. An undefined one is an absent input.
  std::vector<Tensor> inputs{};
  std::map<std::string, OnnxAttribute> attributes{};
  std::string domain{};  ///< Empty for ONNX's own operators, which are those of opset 17. Any other has version 1.
};

/// Says that `node` computes `output`, however Halftone did. Return what this returns. Outside an export that is
/// `output` itself.
Tensor with_onnx(const Tensor& output, const OnnxNode& node);

}  // namespace halftone
