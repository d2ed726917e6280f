#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/deform_conv.h>

#include <numeric>

#include "core/base/check.h"
#include "core/indexing/sort.h"
#include "core/launch/kernel_launch.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/ops/matmul.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"
#include "layers/conv/arguments.h"
#include "layers/conv/deform_kernels.h"
#include "layers/default_init.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kDeformConv2d = "deform_conv2d";

enum : std::uint8_t { kInput, kOffset, kWeight, kMask, kInputCount };

Deformation describe(const ConvProblem& conv, const Tensor& input, const Tensor& offset, const Tensor& mask) {
  require_floating(kDeformConv2d, "offset", offset);
  require_same_device(kDeformConv2d, {input, offset, mask});
  Deformation shape;
  shape.conv = conv;
  const int64_t taps = int64_t{conv.height.kernel} * conv.width.kernel;
  const int64_t groups = offset.dim() == 4 ? offset.size(1) / (2 * taps) : 0;
  const auto shape_with = [&](int64_t channels) {
    return Shape{conv.batch, channels, conv.height.output, conv.width.output};
  };
  if (groups < 1 || conv.in_channels < groups || conv.in_channels % groups != 0 ||
      offset.shape() != shape_with(2 * groups * taps)) {
    fail(kDeformConv2d,
         "the offset is {}, but for the input {} it must be {}, or have that many channels for each of some equal "
         "groups",
         text_of(offset.shape()), text_of(input.shape()), text_of(shape_with(2 * taps)));
  }
  if (mask.defined() && (mask.shape() != shape_with(groups * taps) || !is_floating(mask.dtype()))) {
    fail(kDeformConv2d, "the mask is {}, but must be a floating {}", text_of(mask), text_of(shape_with(groups * taps)));
  }
  if (greater(offset.numel() / 2, 4 * groups * conv.input_pixels()) > kLongestSortedRow) {
    fail(kDeformConv2d, "the input {} and offset {} are too large: the limit is 2^30 samples and 2^28 pixels",
         text_of(input.shape()), text_of(offset.shape()));
  }
  shape.offset_groups = static_cast<int>(groups);
  shape.vector_width = std::gcd(std::gcd(conv.in_channels / conv.groups, shape.offset_group_size()), kPack);
  return shape;
}

/// The op's tensors, all channels-last.
class Deformed {
 public:
  Deformed(const Deformation& shape, std::vector<Tensor> tensors) : shape_(shape), tensors_(std::move(tensors)) {}

  Tensor forward() const {
    const ConvProblem& conv = shape_.conv;
    const Tensor by_group = gemm(kDeformConv2d, columns(), filters().transpose(1, 2), conv.dtype);
    return by_group.transpose(0, 1)
        .reshape({conv.batch, conv.height.output, conv.width.output, conv.out_channels})
        .permute({0, 3, 1, 2});
  }

  std::vector<Tensor> backward(const Backward& context) const {
    const ConvProblem& conv = shape_.conv;
    const Tensor grad = channels_last(context.grad, conv.dtype)
                            .permute({0, 2, 3, 1})
                            .reshape({conv.output_pixels(), conv.groups, conv.out_channels / conv.groups})
                            .transpose(0, 1);
    std::vector<Tensor> grads(kInputCount);
    if (context.needs_grad[kWeight]) {
      // The columns are sampled again, since they are as large as the input for each tap.
      grads[kWeight] =
          gemm("deform_weight_gradient", grad.transpose(1, 2), columns(), DType::Float32)
              .reshape({conv.out_channels, conv.height.kernel, conv.width.kernel, conv.in_channels / conv.groups})
              .permute({0, 3, 1, 2});
    }
    const bool deforms = context.needs_grad[kOffset] || context.needs_grad[kMask];
    if (!deforms && !context.needs_grad[kInput]) return grads;
    const Tensor column_grads = gemm("deform_data_gradient", grad, filters(), conv.dtype);
    if (context.needs_grad[kInput]) grads[kInput] = input_gradient(column_grads);
    if (!deforms) return grads;

    auto launch = start<DeformationGradient>("deform_offset_gradient", samples());
    launch->length = shape_.offset_group_size() / shape_.vector_width;
    launch.read(launch->input, tensors_[kInput]);
    launch.read(launch->column_grads, column_grads);
    if (context.needs_grad[kOffset]) launch.write(launch->offset_grad, grads[kOffset] = new_gradient(kOffset));
    if (context.needs_grad[kMask]) launch.write(launch->mask_grad, grads[kMask] = new_gradient(kMask));
    launch.run();
    return grads;
  }

 private:
  int64_t samples() const { return tensors_[kOffset].numel() / 2; }
  Device device() const { return tensors_[kInput].device(); }
  Tensor new_gradient(int of) const { return new_channels_last(tensors_[of].shape(), tensors_[of].dtype(), device()); }

  template <class Kernel>
  Launch<Kernel> start(std::string_view name, int64_t count) const {
    Launch<Kernel> launch(name);
    static_cast<Deformation&>(*launch) = shape_;
    launch->count = count;
    launch.read(launch->offset, tensors_[kOffset]);
    launch.read(launch->mask, tensors_[kMask]);
    return launch;
  }

  /// [groups, filters of a group, filter_size()]
  Tensor filters() const {
    const ConvProblem& conv = shape_.conv;
    return tensors_[kWeight]
        .permute({0, 2, 3, 1})
        .reshape({conv.groups, conv.out_channels / conv.groups, conv.filter_size()});
  }

  /// [groups, output pixels, filter_size()]
  Tensor columns() const {
    const ConvProblem& conv = shape_.conv;
    Tensor sampled = new_contiguous({conv.groups, conv.output_pixels(), conv.filter_size()}, conv.dtype, device());
    auto launch = start<SampleColumns>("deform_columns", sampled.numel() / shape_.vector_width);
    launch.read(launch->input, tensors_[kInput]);
    launch.write(launch->columns, sampled);
    launch.run();
    return sampled;
  }

  Tensor input_gradient(const Tensor& column_grads) const {
    constexpr std::string_view kSorting = "deform_cells";
    const Tensor keys = new_contiguous({1, samples()}, DType::Int64, device());
    auto make = start<CellKeys>(kSorting, samples());
    make.write(make->keys, keys);
    make.run();
    const Tensor sorted = largest_keys(kSorting, keys, samples());

    const Tensor starts = new_contiguous({shape_.cell_of(shape_.conv.batch, 0, -1, -1) + 1}, DType::Int32, device());
    Launch<CellStarts> find(kSorting, {starts.numel(), static_cast<int>(samples())});
    find.read(find->keys, sorted);
    find.write(find->starts, starts);
    find.run();

    Tensor input_grad = new_gradient(kInput);
    auto gather = start<GatherInputGradient>("deform_input_gradient", input_grad.numel() / shape_.vector_width);
    gather.read(gather->keys, sorted);
    gather.read(gather->starts, starts);
    gather.read(gather->column_grads, column_grads);
    gather.write(gather->input_grad, input_grad);
    gather.run();
    return input_grad;
  }

  Deformation shape_;
  std::vector<Tensor> tensors_;
};

}  // namespace

Tensor deform_conv2d(const Tensor& input, const Tensor& offset, const Tensor& weight, const Tensor& bias,
                     const Conv2dOptions& options, const Tensor& mask) {
  if (is_tracing())
    return traced(
        "deform_conv2d",
        {input, weight, bias, options.stride, options.padding, options.dilation, options.groups, offset, mask},
        [&] { return deform_conv2d(input, offset, weight, bias, options, mask); });
  check_conv_arguments(kDeformConv2d, input, weight, bias, options);
  const DType dtype = op_dtype(Op::Conv, input.dtype(), weight.dtype());
  const Deformation shape =
      describe(make_conv_problem(input.shape(), weight.shape(), options, dtype), input, offset, mask);
  const std::vector saved{channels_last(input, input.dtype()), channels_last(offset, offset.dtype()),
                          channels_last(weight, dtype), mask.defined() ? channels_last(mask, mask.dtype()) : mask};
  const Tensor output = with_backward(
      kDeformConv2d, channels_last(Deformed(shape, saved).forward(), dtype), {input, offset, weight, mask}, saved,
      [shape](const Backward& context) { return Deformed(shape, context.saved).backward(context); });
  return add_conv_bias(kDeformConv2d, output, weight, bias);
}

DeformConv2d::DeformConv2d(int64_t in_channels, int64_t out_channels, Size2d kernel, const Conv2dOptions& options)
    : options_(options) {
  check_conv_options(kDeformConv2d, options);
  weight_ = add_parameter("weight", new_conv_weight("DeformConv2d", in_channels, out_channels, kernel, options.groups));
  if (options.bias) bias_ = add_parameter("bias", default_init(empty({out_channels}), weight_.numel() / out_channels));
}

Tensor DeformConv2d::operator()(const Tensor& input, const Tensor& offset, const Tensor& mask) {
  const Scope scope(*this);
  return deform_conv2d(input, offset, weight_, bias_, options_, mask);
}

}  // namespace halftone
