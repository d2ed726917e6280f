#include "cli/bench/bench.h"

#include <halftone/core/ops.h>
#include <halftone/core/profile.h>
#include <halftone/layers/lstm.h>
#include <halftone/layers/resize.h>
#include <halftone/layers/roi_align.h>
#include <halftone/train/inference.h>

#include <algorithm>

#include "cli/bench/workload.h"
#include "cli/doctor/hardware.h"
#include "core/comm/collective.h"
#include "core/device/gpu.h"
#include "core/device/memory.h"
#include "train/base/stopwatch.h"
#include "train/tasks/task.h"

namespace halftone::train {
namespace {

using std::int64_t;

constexpr std::pair<const char*, LstmSizes> kLstmWorkloads[] = {{"lstm_small", {26, 32, 64, 32, true}},
                                                                {"lstm_medium", {256, 64, 256, 256}},
                                                                {"lstm_large", {256, 64, 1024, 1024}}};

double median(std::vector<double> values) {
  std::nth_element(values.begin(), values.begin() + std::ssize(values) / 2, values.end());
  return values[values.size() / 2];
}

/// The median of seven rounds of five steps, after ten steps to warm up. A CPU gets three single steps after one.
double median_milliseconds(const std::function<void()>& step, Device device) {
  const bool on_gpu = device == Device::CUDA;
  for (int i = 0; i < (on_gpu ? 10 : 1); ++i) step();
  std::vector<double> rounds(on_gpu ? 7 : 3);
  const int steps = on_gpu ? 5 : 1;
  for (double& milliseconds : rounds) {
    synchronize();
    const Stopwatch stopwatch;
    for (int i = 0; i < steps; ++i) step();
    synchronize();
    milliseconds = 1000 * stopwatch.seconds() / steps;
  }
  return median(rounds);
}

Record profile_launches(const std::function<void()>& step) {
  Record launches = Record::array();
  for (const Profile::Launch& launch : profile(step).launches) {
    Record entry{{"name", launch.name},
                 {"layer", launch.layer},
                 {"ms", rounded(launch.milliseconds, 4)},
                 {"bytes", launch.bytes}};
    if (!launch.route.empty()) entry["route"] = launch.route;
    if (!launch.collective.empty()) entry.update({{"collective", launch.collective}, {"beside", launch.overlaps}});
    if (default_device() == Device::CUDA) entry["floor_ms"] = rounded(launch.floor_milliseconds, 4);
    launches.push_back(std::move(entry));
  }
  return launches;
}

/// Memory in use, up to a constant. On a GPU this is the driver's figure, which includes cached blocks and rounding.
int64_t memory_level(Device device) {
  return device == Device::CUDA ? -detail::available_bytes(device) : detail::allocated_bytes(device);
}

struct Usage {
  int64_t level = 0;
  int64_t allocated = 0;
};

/// Adds the timings to `result`, and returns the memory in use while the workload still holds all of its own.
Usage time_steps(const std::function<void()>& step, int64_t parameters, int64_t batch_size, const BenchOptions& options,
                 Record& result) {
  const Device device = options.execution.device;
  const double milliseconds = median_milliseconds(step, device);
  const Usage usage{memory_level(device), detail::allocated_bytes(device)};
  result.update({{"batch_size", batch_size},
                 {"parameters", parameters},
                 {"ms", rounded(milliseconds, 3)},
                 {"peak_mib", nullptr}});
  if (options.profile) result["launches"] = profile_launches(step);
  return usage;
}

int64_t arena_mib(const PlanSummary& plan) { return std::llround(detail::in_mib(plan.arena_bytes)); }

Record training_keys(const PlanSummary& plan, const Tensor& loss, Amp& amp) {
  Record keys{
      {"arena_mib", arena_mib(plan)}, {"loss", rounded(loss.item(), 4)}, {"skipped_steps", amp.status().skipped_steps}};
  if (plan.memory.fp8_share > 0) keys["fp8_share"] = rounded(plan.memory.fp8_share, 3);
  return keys;
}

int64_t own_share(int64_t whole_batch) {
  const auto [first, end] = detail::share_of(whole_batch);
  return end - first;
}

/// `measure` makes a workload, times it, and destroys it.
Record run_measured(const std::string& name, const BenchOptions& options,
                    const std::function<Usage(Record&)>& measure) {
  const Execution& execution = options.execution;
  execution.activate();
  manual_seed(0);
  Record result{{"workload", name},
                {"amp", name_of(execution.level)},
                {"dtype", execution.dtype_name()},
                {"conv", name_of(execution.conv_kernels)},
                {"memory", name_of(execution.memory_mode)},
                {"gpu", hardware_name(execution.device)},
                {"ranks", detail::joined_size()}};
  // Peak memory is taken as what destroying the workload frees. That leaves out the CUDA context and library code,
  // which load lazily and so cannot be measured beforehand.
  const Usage busy = measure(result);
  detail::release_cached_memory(execution.device);
  // The pool cannot free a block that still holds something, such as the random state, so such blocks are added.
  const int64_t kept = execution.device == Device::CUDA ? detail::gpu::pooled_bytes() : 0;
  // The driver counts for the whole card, so another process that takes memory meanwhile could even make this negative.
  const int64_t measured = busy.level - memory_level(execution.device) + kept;
  result["peak_mib"] = std::llround(detail::in_mib(std::max(measured, busy.allocated)));
  return result;
}

/// Times the step of a single layer, which has no loss and no update.
Usage time_layer(const std::function<void()>& body, int64_t parameters, int64_t batch_size, const BenchOptions& options,
                 Record& result) {
  auto step = capture(body);
  const Usage usage = time_steps([&] { step(); }, parameters, batch_size, options, result);
  result["arena_mib"] = arena_mib(step.last_plan());
  return usage;
}

DType input_dtype(const Execution& execution) { return execution.level == Level::O0 ? DType::Float32 : execution.half; }

constexpr int64_t kFrameHeight = 1024;
constexpr int64_t kFrameWidth = 2048;

/// Pads to 672 x 1344, the next multiples of 32.
Tensor padded(const Tensor& scaled) { return pad(scaled, {0, 11, 0, 6}); }

Tensor masks_of(const Tensor& boxes) {
  const auto is_between = [&](int64_t side, int64_t axis) {
    const Tensor places = arange(side);
    return logical_and(places >= boxes.slice(2, axis, axis + 1), places < boxes.slice(2, axis + 2, axis + 3));
  };
  return logical_and(is_between(kFrameHeight, 1).unsqueeze(3), is_between(kFrameWidth, 0).unsqueeze(2));
}

/// Nearest-neighbour resizing along one dimension.
Tensor shrunk(const Tensor& masks, int64_t dim, int64_t side) {
  Shape line(masks.dim(), 1);
  Shape shape = masks.shape();
  line[dim] = shape[dim] = side;
  return gather(masks, dim, (arange(side) * masks.size(dim) / side).to(DType::Int64).reshape(line).expand(shape));
}

/// A training step on frames with 16 objects each, which it first scales to 666 x 1333, as torchvision's models do.
/// Every layer trains, and batch norms use batch statistics.
Usage time_detector(const Recipe& recipe, int64_t whole_batch, const BenchOptions& options, Record& result) {
  constexpr int64_t kClasses = 9;
  constexpr int64_t kObjects = 16;
  constexpr int64_t kScaledHeight = 666;
  constexpr int64_t kScaledWidth = 1333;
  const int64_t count = own_share(whole_batch);
  const std::unique_ptr<models::Detector> model = recipe.build_detector({.classes = kClasses});
  Adam optimizer(model->parameters(), {.lr = 1e-4});
  Amp amp(*model, optimizer, options.execution.level, options.execution.amp_options(256));
  const Tensor means = tensor(imagenet_normalization().mean).reshape({3, 1, 1});
  const Tensor deviations = tensor(imagenet_normalization().std).reshape({3, 1, 1});
  const Tensor sizes = tensor({kScaledHeight, kScaledWidth}).to(DType::Float32).expand({count, 2}).contiguous();
  const Tensor box_scales = tensor({kScaledWidth, kScaledHeight, kScaledWidth, kScaledHeight}) /
                            tensor({kFrameWidth, kFrameHeight, kFrameWidth, kFrameHeight});
  options.execution.sharing.apply_to(*model);
  const Tensor corners = rand({count, kObjects, 2}) * tensor({1700.0, 700.0});
  const Tensor boxes = cat({corners, corners + 32 + 268 * rand(corners.shape())}, 2);
  const Tensor frames = rand({count, 3, kFrameHeight, kFrameWidth});
  const Tensor labels = randint(1, kClasses, {count, kObjects});
  const Tensor masks = recipe.detector && recipe.detector->masks ? masks_of(boxes) : Tensor();

  // As in the PyTorch baseline, the step reads its inputs in place. Arguments of a captured step are copied.
  auto step = capture([&] {
    const Tensor scaled = interpolate(frames, {kScaledHeight, kScaledWidth}, {.mode = Interpolation::Bilinear});
    models::Objects objects{boxes * box_scales, labels};
    if (masks.defined()) objects.masks = padded(shrunk(shrunk(pack_masks(masks), 2, kScaledHeight), 3, kScaledWidth));
    Tensor loss = amp.backward(model->losses(padded((scaled - means) / deviations), sizes, objects).total());
    amp.step();
    return loss;
  });
  Tensor loss;
  const Usage usage = time_steps([&] { loss = step(); }, parameter_count(*model), whole_batch, options, result);
  result.update(training_keys(step.last_plan(), loss, amp));
  return usage;
}

/// Forward and backward of 512 boxes an image, pooled to 7 x 7 from four levels of images of 800 x 1344.
Usage time_roi_align(int64_t whole_batch, const BenchOptions& options, Record& result) {
  constexpr int64_t kBoxes = 512;
  const int64_t images = own_share(whole_batch);
  const auto random_maps = [&](int64_t count, int64_t height, int64_t width) {
    return randn({count, height, width, 256}, {.dtype = input_dtype(options.execution)}).permute({0, 3, 1, 2});
  };
  std::vector<Tensor> levels;
  for (const int64_t stride : {4, 8, 16, 32})
    levels.push_back(random_maps(images, 800 / stride, 1344 / stride).set_requires_grad());
  const Tensor extents = 16 * pow(2, 5 * rand({images, kBoxes, 1})) * (0.7 + 0.6 * rand({images, kBoxes, 2}));
  const Tensor corners = rand(extents.shape()) * (tensor({1344.0, 800.0}) - extents);
  const Tensor boxes = cat({corners, corners + extents}, 2);
  const Tensor output_grad = random_maps(images * kBoxes, 7, 7) / 16;
  const auto step = [&] {
    pyramid_roi_align(levels, boxes, 7, {.spatial_scale = 0.25, .sampling_ratio = 2}).backward(output_grad);
    for (const Tensor& level : levels) level.clear_grad();
  };
  return time_layer(step, 0, whole_batch, options, result);
}

int64_t detector_batch(const Recipe& recipe) { return recipe.model == "faster_rcnn" ? 1 : recipe.batch_size; }

Usage time_inference(const Recipe& recipe, int64_t batch_size, const BenchOptions& options, Record& result) {
  std::unique_ptr<Module> model;
  Size2d size{800, 1344};
  if (recipe.detector) {
    model = recipe.build_detector({});
  } else {
    const Workload::Definition usual = Workload::define(recipe.model);
    size = {usual.height, usual.width};
    model = usual.build({usual.classes, 3, size.height, size.width});
  }
  const int64_t parameters = parameter_count(*model);
  const Inference served(std::move(model), {options.execution.level, options.execution.half});
  const Tensor images = randn({batch_size, size.height, size.width, 3}).permute({0, 3, 1, 2});
  const auto call = [&] { recipe.detector ? served.detect(images).boxes : served(images); };
  const Usage usage = time_steps(call, parameters, batch_size, options, result);
  const auto call_and_wait = [&] {
    call();
    synchronize();
  };
  result.update({{"latency_ms", rounded(median_milliseconds(call_and_wait, options.execution.device), 3)},
                 {"images_per_second", rounded(1000 * static_cast<double>(batch_size) / number_in(result, "ms"), 1)}});
  return usage;
}

}  // namespace

std::vector<Record> run_inference(const std::string& name, const BenchOptions& options) {
  if (!is_registered(name)) return {};
  const Recipe& recipe = recipe_for(name);
  const int64_t usual = recipe.detector ? detector_batch(recipe) : Workload::define(name).batch_size;
  std::vector<Record> results;
  for (const int64_t batch_size : std::set{options.batch_size.value_or(1), options.batch_size.value_or(usual)})
    results.push_back(run_measured(
        name, options, [&](Record& result) { return time_inference(recipe, batch_size, options, result); }));
  return results;
}

std::vector<std::string> workload_names() {
  std::vector<std::string> names{"small_cnn", "resnet18_cifar", "resnet50", "deeplabv3", "densenet121_seg"};
  for (const auto& [name, sizes] : kLstmWorkloads) names.emplace_back(name);
  names.insert(names.end(), {"faster_rcnn", "mask_rcnn", "roi_align", "speedrun"});
  names.insert(names.end(), {"efficientnet_b0", "convnext_tiny", "vit_small", "segformer_b0"});
  return names;
}

Record run_workload(const std::string& name, const BenchOptions& options) {
  for (const auto& [known, sizes] : kLstmWorkloads) {
    if (known == name) return run_lstm_workload(name, sizes, options);
  }
  return run_measured(name, options, [&](Record& result) {
    if (name == "roi_align") return time_roi_align(options.batch_size.value_or(2), options, result);
    if (const Recipe& recipe = recipe_for(name); recipe.detector)
      return time_detector(recipe, options.batch_size.value_or(detector_batch(recipe)), options, result);
    Workload work(name, options.execution, options.batch_size);
    work.fill_inputs();
    Tensor loss;
    const auto step = [&] { loss = work.step(work.images, work.labels); };
    const Usage usage = time_steps(step, parameter_count(*work.model), work.whole_batch, options, result);
    result.update(training_keys(work.step.last_plan(), loss, work.amp));
    return usage;
  });
}

Record run_lstm_workload(const std::string& name, const LstmSizes& sizes, const BenchOptions& options) {
  const int64_t whole_batch = options.batch_size.value_or(sizes.batch);
  const int64_t batch = own_share(whole_batch);
  const DType dtype = input_dtype(options.execution);
  return run_measured(name, options, [&](Record& result) {
    LSTM model(sizes.features, sizes.hidden, {.bidirectional = sizes.bidirectional});
    set_precision(model, options.execution.level, {.half = options.execution.half});
    const Tensor input = randn({sizes.steps, batch, sizes.features}, {.dtype = dtype, .requires_grad = true});
    const Tensor grad =
        randn({sizes.steps, batch, sizes.hidden * (sizes.bidirectional ? 2 : 1)}, {.dtype = dtype}) / 16;
    const auto step = [&] {
      model(input).output.backward(grad);
      input.clear_grad();
      for (const Tensor& parameter : model.parameters()) parameter.clear_grad();
    };
    return time_layer(step, parameter_count(model), whole_batch, options, result);
  });
}

}  // namespace halftone::train
