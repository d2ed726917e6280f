// Writing a network as an ONNX file. Link to halftone::trainer.
//
//     ht::export_onnx(model, ht::empty({1, 3, 224, 224}), "model.onnx");
#pragma once

#include <halftone/core/module.h>

namespace halftone {

struct ExportOptions {
  /// Float32, or Float16 for the ops that mixed precision runs in half. Floating inputs and outputs stay FP32.
  DType dtype = DType::Float32;
  // Those that are missing are "input", "input_1" and so on, and "output", "output_1" and so on.
  std::vector<std::string> input_names{};
  std::vector<std::string> output_names{};
  std::map<std::string, std::string> metadata{};
};

/// Traces `model` in eval mode, without running it or changing it. Only the example's shape and type matter. Returns
/// the shape of the file's input, with -1 for each size that is free: any that the model accepts other values of.
Shape export_onnx(Module& model, const Tensor& example, const std::string& path, const ExportOptions& options = {});

/// For a model with several inputs or outputs, or with steps around it. `forward` calls `model`. Sizes that are equal,
/// and in the same place in their inputs, stay equal.
std::vector<Shape> export_onnx(Module& model,
                               const std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>& forward,
                               const std::vector<Tensor>& examples, const std::string& path,
                               const ExportOptions& options = {});

}  // namespace halftone
