#include <fmt/ranges.h>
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
using train::onnx::Tracing;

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

std::string file_for(const Module& model, Tracing& tracing, std::vector<Axis>& axes, const ExportOptions& options) {
  std::vector<detail::Trace> traces = survey(tracing, axes);
  std::set<std::string> taken;
  const auto inputs = completed(options.input_names, "input", traces.front().inputs.size(), taken);
  const auto outputs = completed(options.output_names, "output", traces.front().outputs.size(), taken);
  std::vector<NamedTensor> names = model.named_parameters();
  std::ranges::copy(model.named_buffers(), std::back_inserter(names));
  train::onnx::Graph graph;
  train::onnx::Lowering(graph, std::move(traces), options.dtype, names).run(inputs, outputs, axes);
  return graph.serialized(options.metadata);
}

/// What is given up in turn while the graph cannot follow the sizes: the small ones, the large ones, both, all but the
/// batch, and then that too.
enum class Retreat : std::uint8_t { None, Small, Large, Both, Sizes, Batch };

std::vector<Axis> after(Retreat retreat, std::vector<Axis> axes, const std::string& reason) {
  for (Axis& axis : axes) {
    if (retreat == Retreat::None || axis.step == 0 || (axis.is_batch() && retreat != Retreat::Batch)) continue;
    axis.limit = reason;
    if (retreat >= Retreat::Sizes) axis.step = 0;
    if (retreat != Retreat::Large) axis.least = axis.size / 2 + 1;
    if (retreat != Retreat::Small) axis.most = 4 * axis.size;
  }
  return axes;
}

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
  Tracing tracing(forward, examples, options.dtype == DType::Float16);
  const std::vector<Axis> found = find_axes(tracing);
  std::vector<Axis> axes;
  std::string file;
  std::string reason;
  using enum Retreat;
  for (const Retreat retreat : {None, Small, Large, Both, Sizes, Batch}) {
    try {
      axes = after(retreat, found, reason);
      file = file_for(model, tracing, axes, options);
      break;
    } catch (const train::onnx::SizeError& refusal) {
      if (retreat == Batch) throw;
      reason = refusal.what();
    }
  }
  detail::write_file_atomically(path, file);

  std::vector<Shape> shapes = tracing.example();
  std::map<std::string, std::vector<std::string>> limits;
  for (const Axis& axis : axes) {
    if (!axis.limit.empty()) limits[axis.limit].push_back(text_of(axis));
    for (const std::size_t input : axis.inputs) shapes[input][axis.dim] = axis.step > 0 ? -1 : axis.size;
  }
  for (const auto& [cause, sizes] : limits)
    detail::warn(path, fmt::format("takes only {}: {}", fmt::join(sizes, ", and "), cause));
  return shapes;
}

Shape export_onnx(Module& model, const Tensor& example, const std::string& path, const ExportOptions& options) {
  const auto forward = [&model](const std::vector<Tensor>& inputs) { return std::vector{model(inputs[0])}; };
  return export_onnx(model, forward, {example}, path, options).front();
}

}  // namespace halftone
