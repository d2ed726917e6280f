#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/norm.h>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/pending.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"
#include "layers/norm/group_kernels.h"
#include "layers/norm/group_programs.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kGroupNorm = "group_norm";

void check_groups(int64_t channels, int64_t groups, double eps) {
  if (groups < 1 || channels < 1 || channels % groups != 0) {
    fail(kGroupNorm, "{} channels do not split into {} groups", channels, groups);
  }
  if (!(eps >= 0)) fail(kGroupNorm, "eps must not be negative, but is {}", eps);
}

/// The input and the weight, which every kernel takes.
struct Grouped {
  Tensor x;
  Tensor weight;
  int64_t groups;

  int64_t pixels() const { return element_count({x.shape().begin() + 2, x.shape().end()}); }
  int64_t parts() const { return ceil_div(pixels(), GroupShape::kPixelsPerPart); }
  Tensor new_floats(const Shape& shape) const { return new_contiguous(shape, DType::Float32, x.device()); }

  /// For an element kernel, `positions` is the number of pixels or parts that it covers in each image.
  template <class Kernel>
  Launch<Kernel> start(std::string_view name, int64_t positions = 0) const {
    Launch<Kernel> launch(name);
    launch->pixels = pixels();
    launch->channels = static_cast<int>(x.size(1));
    launch->group_size = static_cast<int>(x.size(1) / groups);
    launch->parts = parts();
    if constexpr (RowKernel<Kernel>) {
      launch->count = pixels() > 0 ? x.size(0) * groups : 0;
      launch->length = launch->group_size * parts();
    } else {
      launch->count = x.size(0) * positions * ceil_div<int64_t>(x.size(1), kPack);
      launch.read(launch->input, x);
    }
    launch.read(launch->weight, weight);
    return launch;
  }
};

Tensor measure_groups(const Grouped& grouped, double eps) {
  const Tensor& x = grouped.x;
  const Tensor partials = grouped.new_floats({x.size(0), x.size(1), grouped.parts(), sizeof(Moments) / sizeof(float)});
  auto measure = grouped.start<GroupMoments>("group_statistics", grouped.parts());
  measure.write(measure->partials, partials);
  measure.run();

  Tensor statistics = grouped.new_floats({x.size(0), grouped.groups, 2});
  auto finish = grouped.start<FinishGroups>("finish_groups");
  finish->eps = static_cast<float>(eps);
  finish.read(finish->partials, partials);
  finish.write(finish->statistics, statistics);
  finish.run();
  return statistics;
}

std::vector<Tensor> group_gradients(const Grouped& grouped, const Tensor& statistics, const Tensor& grad,
                                    const std::vector<bool>& needs_grad) {
  const Tensor& x = grouped.x;
  const Tensor partials = grouped.new_floats({x.size(0), x.size(1), grouped.parts(), 2});
  auto sums = grouped.start<GroupGradientSums>("group_norm_backward_sums", grouped.parts());
  sums.read(sums->statistics, statistics);
  sums.read(sums->grad, grad);
  sums.write(sums->partials, partials);
  sums.run();

  std::vector<Tensor> grads(3);
  if (needs_grad[1]) grads[1] = sum(partials.select(3, 1), {0, 2});
  if (needs_grad[2]) grads[2] = sum(partials.select(3, 0), {0, 2});
  if (!needs_grad[0]) return grads;

  const Tensor means = new_like(statistics, DType::Float32);
  auto finish = grouped.start<FinishGroupGradients>("finish_group_sums");
  finish.read(finish->partials, partials);
  finish.write(finish->means, means);
  finish.run();

  grads[0] = new_channels_last(x.shape(), x.dtype(), x.device());
  auto back = grouped.start<GroupInputGradient>("group_norm_backward", grouped.pixels());
  back.read(back->statistics, statistics);
  back.read(back->means, means);
  back.read(back->grad, grad);
  back.write(back->input_grad, grads[0]);
  back.run();
  return grads;
}

std::vector<Tensor> group_norm_backward(const Grouped& grouped, const Tensor& statistics, const Backward& context) {
  const Tensor grad = channels_last(context.grad, grouped.x.dtype());
  force(grad);
  const std::size_t first = recorded_launches();
  std::vector<Tensor> grads = group_gradients(grouped, statistics, grad, context.needs_grad);
  describe_launches(first, "group_norm_backward", [&](ProgramBuilder& program) {
    describe_group_norm_backward(program, grouped.x, grouped.weight, statistics, grad, grads);
  });
  return grads;
}

}  // namespace

Tensor group_norm(const Tensor& input, int64_t groups, const Tensor& weight, const Tensor& bias,
                  const GroupNormOptions& options) {
  if (is_tracing())
    return traced("group_norm", {input, groups, weight, bias, options.eps},
                  [&] { return group_norm(input, groups, weight, bias, options); });
  require_floating(kGroupNorm, "input", input);
  if (input.dim() < 2) fail(kGroupNorm, "the input must be [N, C, ...], but is {}", text_of(input.shape()));
  check_groups(input.size(1), groups, options.eps);
  require_same_device(kGroupNorm, {input, weight, bias});
  const auto as_row = [&](const char* role, const Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    if (tensor.shape() != Shape{input.size(1)} || !is_floating(tensor.dtype())) {
      fail(kGroupNorm, "the {} {} does not fit the input {}", role, text_of(tensor), text_of(input.shape()));
    }
    return with_strides(tensor, {1}, tensor.dtype());
  };
  const Grouped grouped{channels_last(input, op_dtype(Op::Norm, input.dtype())), as_row("weight", weight), groups};
  const Tensor shifts = as_row("bias", bias);
  for (const Tensor& each : {grouped.x, grouped.weight, shifts}) force(each);
  const std::size_t first = recorded_launches();
  const Tensor statistics = measure_groups(grouped, options.eps);

  const Tensor output = new_channels_last(input.shape(), grouped.x.dtype(), input.device());
  auto launch = grouped.start<NormaliseGroups>(kGroupNorm, grouped.pixels());
  launch.read(launch->statistics, statistics);
  launch.read(launch->bias, shifts);
  launch.write(launch->output, output);
  launch.set_repeat(Repeat::Activation);
  launch.run();
  describe_launches(first, kGroupNorm, [&](ProgramBuilder& program) {
    describe_group_norm(program, grouped.x, grouped.weight, shifts, static_cast<float>(options.eps), statistics,
                        output);
  });
  return with_backward(
      kGroupNorm, output, {input, weight, bias}, {grouped.x, grouped.weight, statistics},
      [groups](const Backward& context) {
        return group_norm_backward({context.saved[0], context.saved[1], groups}, context.saved[2], context);
      });
}

GroupNorm::GroupNorm(int64_t groups, int64_t channels, const GroupNormOptions& options)
    : groups_(groups), options_(options) {
  check_groups(channels, groups, options.eps);
  mark_as_norm();
  if (!options.affine) return;
  weight_ = add_parameter("weight", ones({channels}));
  bias_ = add_parameter("bias", zeros({channels}));
}

}  // namespace halftone
