#include <halftone/core/autograd.h>
#include <halftone/train/export.h>

#include <set>

#include "core/base/files.h"
#include "core/launch/recorder.h"
#include "core/module/module_impl.h"
#include "train/export/lowering.h"

namespace halftone {
namespace {

using train::onnx::Axis;

constexpr std::string_view kExport = "export_onnx";

/// Puts a model in eval mode, and later gives each layer back the mode that it had.
class InEvalMode {
 public:
  explicit InEvalMode(Module& model) {
    model.apply([this](Module& layer) {
      if (detail::ModuleImpl& impl = detail::ModuleImpl::of(layer); impl.training) training_.push_back(&impl);
    });
    model.eval();
  }
  ~InEvalMode() {
    for (detail::ModuleImpl* layer : training_) layer->training = true;
  }
  InEvalMode(const InEvalMode&) = delete;
  InEvalMode& operator=(const InEvalMode&) = delete;

 private:
  std::vector<detail::ModuleImpl*> training_;
};

std::vector<std::string> completed(std::vector<std::string> names, const char* role, std::size_t count,
                                   std::set<std::string>& taken) {
  if (names.size() > count)
    detail::fail(kExport, "there are {} {} names for {} {}(s)", names.size(), role, count, role);
  while (names.size() < count) names.push_back(names.empty() ? role : fmt::format("{}_{}", role, names.size()));
  for (const std::string& name : names) {
    if (name.empty() || name.starts_with('/') || !taken.insert(name).second)
      detail::fail(kExport, "the name '{}' is empty, starts with a slash, or is used twice", name);
  }
  return names;
}

std::string file_for(const Module& model, std::vector<detail::Trace> traces, const ExportOptions& options) {
  std::set<std::string> taken;
  const auto inputs = completed(options.input_names, "input", traces.front().inputs.size(), taken);
  const auto outputs = completed(options.output_names, "output", traces.front().outputs.size(), taken);
  std::vector<NamedTensor> names = model.named_parameters();
  std::ranges::copy(model.named_buffers(), std::back_inserter(names));
  train::onnx::Graph graph;
  train::onnx::Lowering(graph, std::move(traces), options.dtype, names).run(inputs, outputs);
  return graph.serialized(options.metadata);
}

bool is_batch(const Axis& axis) { return axis.dim == 0 && axis.inputs.front() == 0; }

}  // namespace

std::vector<Shape> export_onnx(Module& model, const train::onnx::Forward& forward, const std::vector<Tensor>& examples,
                               const std::string& path, const ExportOptions& options) {
  detail::forbid_in_capture(kExport, "exporting");
  if (options.dtype != DType::Float32 && options.dtype != DType::Float16)
    detail::fail(kExport, "the type must be fp32 or fp16, but is {}", name_of(options.dtype));
  if (examples.empty()) detail::fail(kExport, "the model needs an example of each input");
  for (const Tensor& example : examples) detail::require_defined(kExport, "example", example);
  const InEvalMode eval_mode(model);
  const NoGrad no_grad;
  const train::onnx::Tracing tracing(forward, examples, options.dtype == DType::Float16);

  std::string batch_refusal;
  std::string size_refusal;
  std::vector<Axis> axes = tracing.free_axes(batch_refusal);
  std::string file;
  while (file.empty()) {
    try {
      file = file_for(model, tracing.over(axes), options);
    } catch (const train::onnx::SizeError& refusal) {
      const bool fixes_sizes = std::erase_if(axes, [](const Axis& axis) { return !is_batch(axis); }) > 0;
      (fixes_sizes ? size_refusal : batch_refusal) = refusal.what();
      if (!fixes_sizes) axes.clear();
    }
  }
  detail::write_file_atomically(path, file);
  if (examples.front().dim() > 0 && std::ranges::none_of(axes, is_batch)) {
    detail::warn(path, fmt::format("takes only batches of {}: {}", examples.front().size(0), batch_refusal));
  } else if (!size_refusal.empty()) {
    detail::warn(path, fmt::format("has no free size but the batch: {}", size_refusal));
  }

  std::vector<Shape> shapes;
  shapes.reserve(examples.size());
  for (const Tensor& example : examples) shapes.push_back(example.shape());
  for (const Axis& axis : axes) {
    for (const std::size_t input : axis.inputs) shapes[input][axis.dim] = -1;
  }
  return shapes;
}

Shape export_onnx(Module& model, const Tensor& example, const std::string& path, const ExportOptions& options) {
  const auto forward = [&model](const std::vector<Tensor>& inputs) { return std::vector{model(inputs[0])}; };
  return export_onnx(model, forward, {example}, path, options).front();
}

}  // namespace halftone
