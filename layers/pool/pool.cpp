#include <halftone/layers/pool.h>

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "core/tensor/tracer.h"
#include "layers/chain/calls.h"
#include "layers/pool/halving.h"
#include "layers/pool/kernels.h"
#include "layers/pool/unpooled.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr int64_t kLargestSize = 1 << 24;

struct Windows {
  PoolAxis height;
  PoolAxis width;

  bool has_byte_taps() const { return int64_t{height.kernel} * width.kernel <= 256; }
  bool halve() const {
    const auto halves = [](const PoolAxis& axis) {
      return axis.kernel == 2 && axis.stride == 2 && axis.padding == 0 && axis.output == axis.input / 2;
    };
    return halves(height) && halves(width);
  }
};

void check_input(std::string_view op, const Tensor& input) {
  require_floating(op, "input", input);
  if (input.dim() != 4 || lesser(input.size(2), input.size(3)) < 1 ||
      greater(input.size(2), input.size(3)) > kLargestSize) {
    fail(op, "the input must be [N, C, H, W] with H and W from 1 to 2^24, but is {}", text_of(input.shape()));
  }
}

void check_size(std::string_view op, const char* what, Size2d size) {
  if (lesser(size.height, size.width) < 1 || greater(size.height, size.width) > kLargestSize) {
    fail(op, "the {} must be from 1 to 2^24, but is [{}, {}]", what, size.height, size.width);
  }
}

Windows fixed_windows(std::string_view op, const Tensor& input, Size2d kernel, const Pool2dOptions& options) {
  check_input(op, input);
  const Size2d stride = options.stride.value_or(kernel);
  check_size(op, "kernel", kernel);
  check_size(op, "stride", stride);
  const auto axis = [&](int64_t size, int64_t length, int64_t step, int64_t padding) {
    if (padding < 0 || padding > length / 2) {
      fail(op, "the padding must be from 0 to half the kernel, but is {} for a kernel of {}", padding, length);
    }
    const int64_t room = size + 2 * padding - length + (options.ceil_mode ? step - 1 : 0);
    if (room < 0) {
      fail(op, "the kernel [{}, {}] is larger than the padded input {}", kernel.height, kernel.width,
           text_of(input.shape()));
    }
    // The last window must start inside the input or the padding before it.
    const int64_t output = lesser(room / step + 1, ceil_div(size + padding, step));
    return PoolAxis{static_cast<int>(size), static_cast<int>(output), static_cast<int>(length), static_cast<int>(step),
                    static_cast<int>(padding)};
  };
  return {axis(input.size(2), kernel.height, stride.height, options.padding.height),
          axis(input.size(3), kernel.width, stride.width, options.padding.width)};
}

Windows adaptive_windows(std::string_view op, const Tensor& input, Size2d output) {
  check_input(op, input);
  check_size(op, "output size", output);
  const auto axis = [](int64_t size, int64_t count) {
    const int64_t longest = ceil_div(size, count) + (size % count != 0 ? 1 : 0);
    return PoolAxis{static_cast<int>(size), static_cast<int>(count), static_cast<int>(longest), 0, 0};
  };
  return {axis(input.size(2), output.height), axis(input.size(3), output.width)};
}

Tensor new_sized(const Tensor& like, int height, int width) {
  return new_channels_last({like.size(0), like.size(1), height, width}, like.dtype(), like.device());
}

int64_t pack_count(const Tensor& x) { return x.size(0) * x.size(2) * x.size(3) * ceil_div<int64_t>(x.size(1), kPack); }

template <class Kernel>
Launch<Kernel> start_launch(std::string_view name, const Windows& windows, const Chain& chain, const Tensor& result) {
  Launch<Kernel> launch(name);
  launch->count = pack_count(result);
  launch->height = windows.height;
  launch->width = windows.width;
  chain.bind(launch, launch->chain, result);
  return launch;
}

/// Calls visit(access, tap) with the template arguments of the max-pool kernel for this problem.
template <class Visit>
void visit_max_pool(const Windows& windows, const Chain& chain, const Tensor& like, const Visit& visit) {
  if (!windows.has_byte_taps()) return visit(GeneralAccess{}, int{});
  ChainView view = chain.outline(like);
  view.rows = like.size(0) * greater(windows.height.input, windows.height.output) *
              greater(windows.width.input, windows.width.output);
  visit_access(view, [&](auto access) { visit(access, std::uint8_t{}); });
}

/// The gradient of a max pool's input. The chain that feeds the pool can gather it row by row, so it is never stored.
class PendingUnpool : public ChainSource {
 public:
  PendingUnpool(std::string name, const Windows& windows, Tensor grad, Tensor winners)
      : name_(std::move(name)), windows_(windows), grad_(std::move(grad)), winners_(std::move(winners)) {}

  void compute(const std::vector<Tensor>& outputs) override {
    visit_max_pool(windows_, {}, grad_, [&]<class Access, class Tap>(Access /*access*/, Tap /*tap*/) {
      auto launch = start_launch<MaxPoolBackward<Access, Tap>>(name_, windows_, {}, outputs[0]);
      launch.read(launch->grad, grad_);
      launch.read(launch->winners, winners_);
      launch.write(launch->input_grad, outputs[0]);
      launch.run();
    });
  }

  using ChainSource::feed;
  bool feed(SumsCall& call) override { return gather_for(call); }
  bool feed(SourceGradientCall& call) override { return gather_for(call); }

 private:
  template <class Call>
  bool gather_for(Call& call) const {
    const auto overlap = [](const PoolAxis& axis) { return axis.stride == 0 ? 3 : ceil_div(axis.kernel, axis.stride); };
    const int windows = greater(overlap(windows_.height), overlap(windows_.width));
    if (windows > 2 || !windows_.has_byte_taps() || !is_half(grad_.dtype()) || !call.chain.is_packed(grad_) ||
        greater(call.leading.numel(), grad_.numel()) / kPack > INT32_MAX) {
      return false;
    }
    if (const int side = windows_.height.kernel; suits_cells(call)) {
      side == 2 ? launch_on_cells<2>(call) : launch_on_cells<3>(call);
    } else {
      windows == 1 ? launch_gathering<1>(call) : launch_gathering<2>(call);
    }
    return true;
  }

  template <class Call>
  bool suits_cells(const Call& call) const {
    if constexpr (std::is_same_v<Call, SumsCall>) {
      if (call.second_grad.defined() || call.mask.defined()) return false;
    }
    const auto& [height, width] = windows_;
    return call.chain.source.defined() && height.stride == 2 && width.stride == 2 && height.kernel == width.kernel &&
           (height.kernel == 2 || height.kernel == 3);
  }

  template <class Kernel>
  Launch<Kernel> start(const PassCall& call) const {
    const auto axis_of = [](const PoolAxis& axis) {
      return UnpoolAxis{axis, Divisor(Kernel::walked_extent(axis)), Divisor(axis.stride)};
    };
    Launch<Kernel> launch(name_ + "_" + call.name);
    launch->height = axis_of(windows_.height);
    launch->width = axis_of(windows_.width);
    launch.read(launch->leading, grad_);
    launch.read(launch->winners, winners_);
    return launch;
  }

  template <int kSide, class Call>
  void launch_on_cells(Call& call) const {
    using Kernel = UnpooledCells<typename Call::Kernel, kSide>;
    Launch<Kernel> launch = start<Kernel>(call);
    ChainView cells = call.chain.outline(call.leading);
    cells.rows = grad_.size(0) * launch->height.by_walked.value() * launch->width.by_walked.value();
    call.bind(launch, *launch, chain_parts(cells, grad_.device(), Kernel::kLoadsPerRow));
    launch->chain.rows = cells.rows;
    launch.run();
  }

  template <int kWindows, class Call>
  void launch_gathering(Call& call) const {
    auto launch = start<Unpooled<typename Call::Kernel, kWindows>>(call);
    call.bind(launch, *launch);
    launch.run();
  }

  std::string name_;
  Windows windows_;
  Tensor grad_;
  Tensor winners_;
};

Tensor max_pool_backward(std::string_view name, const Windows& windows, const Tensor& grad, const Tensor& winners) {
  const Tensor pooled = channels_last(grad, grad.dtype());
  force(pooled);
  Tensor input_grad = new_sized(grad, windows.height.input, windows.width.input);
  defer(std::make_shared<PendingUnpool>(std::string(name) + "_backward", windows, pooled, winners), {input_grad},
        {pooled, winners});
  return input_grad;
}

Tensor max_pool(std::string_view name, const Tensor& input, const Windows& windows) {
  const Tensor x = input.to(op_dtype(Op::Pool, input.dtype()));
  const FusionScope fusing;
  // A smooth activation is faster in a pass of its own than in each window that holds a pixel.
  std::optional<Chain> pending = loadable_chain(x);
  if (pending && pending->is_smooth()) pending.reset();
  const Chain chain = pending ? *pending : Chain::starting_at(x.detach());
  const Tensor output = new_sized(x, windows.height.output, windows.width.output);
  const DType tap_dtype = windows.has_byte_taps() ? DType::UInt8 : DType::Int32;
  const Tensor winners =
      needs_tape({x}) ? new_contiguous({pack_count(output), kPack}, tap_dtype, x.device()) : Tensor();
  if (!pending && windows.halve() && can_halve(x)) {
    defer_halving(chain.source, output, winners);
    return with_backward(name, output, {x}, {winners}, [name, windows](const Backward& context) {
      const Tensor input_grad = new_sized(context.grad, windows.height.input, windows.width.input);
      if (halve_backward(context.grad, context.saved[0], input_grad)) return std::vector{input_grad};
      return std::vector{max_pool_backward(name, windows, context.grad, context.saved[0])};
    });
  }
  const auto run = [&]<class Kernel>(const Kernel& /*kernel*/) {
    auto launch = start_launch<Kernel>((pending ? chain.name() + "_" : "") + std::string(name), windows, chain, output);
    launch.write(launch->output, output);
    launch.write(launch->winners, winners);
    launch.set_repeat(Repeat::Activation);
    launch.run();
  };
  visit_max_pool(windows, chain, x, [&]<class Access, class Tap>(Access /*access*/, Tap /*tap*/) {
    if constexpr (sizeof(typename Access::Raw) == 16) {
      const int side = windows.height.kernel == windows.width.kernel ? windows.height.kernel : 0;
      if (side == 2) return run(MaxPool<Access, Tap, 2>{});
      if (side == 3) return run(MaxPool<Access, Tap, 3>{});
    }
    run(MaxPool<Access, Tap>{});
  });
  return with_backward(name, output, {x}, {winners}, [name, windows](const Backward& context) {
    return std::vector{max_pool_backward(name, windows, context.grad, context.saved[0])};
  });
}

Tensor run_average(std::string_view name, const Tensor& x, const Windows& windows, bool counts_padding,
                   bool is_backward, DType dtype) {
  // One thread adds up a whole window, so a large one is taken an axis at a time.
  constexpr int64_t kLargestWindow = 256;
  const auto& [height, width] = windows;
  if (!is_backward && lesser(height.kernel, width.kernel) > 1 &&
      int64_t{height.kernel} * width.kernel > kLargestWindow) {
    const auto unchanged = [](int size) { return PoolAxis{size, size, 1, 1, 0}; };
    const Tensor columns =
        run_average(name, x, {height, unchanged(width.input)}, counts_padding, false, DType::Float32);
    return run_average(name, columns, {unchanged(height.output), width}, counts_padding, false, dtype);
  }
  Tensor result = new_channels_last(
      {x.size(0), x.size(1), is_backward ? height.input : height.output, is_backward ? width.input : width.output},
      dtype, x.device());
  Chain plain;
  plain.source = as_rows(x, x.dtype());
  auto launch = start_launch<AveragePool>(name, windows, plain, result);
  launch->is_backward = is_backward;
  launch->counts_padding = counts_padding;
  launch.write(launch->output, result);
  launch.run();
  return result;
}

/// The gradient of a global average's input.
class PendingSpread : public PendingBroadcast {
 public:
  PendingSpread(std::string name, Tensor grad, int64_t pixels)
      : name_(std::move(name)), grad_(std::move(grad)), share_(1.0 / static_cast<double>(pixels)) {
    // Bounds the recursion through pending values.
    force(grad_);
  }

  void compute(const std::vector<Tensor>& outputs) override { write(outputs[0]); }
  Tensor pixel() const override { return write(new_sized(grad_, 1, 1)); }

 private:
  Tensor write(const Tensor& result) const {
    map_into(name_, Arithmetic::Mul, result, {grad_, share_});
    return result;
  }

  std::string name_;
  Tensor grad_;
  double share_;
};

Tensor average_pool(std::string_view name, const Tensor& input, const Windows& windows, bool counts_padding) {
  const Tensor x = input.to(op_dtype(Op::Pool, input.dtype()));
  const auto is_whole = [](const PoolAxis& axis) {
    return axis.output == 1 && axis.kernel == axis.input && axis.padding == 0;
  };
  if (is_whole(windows.height) && is_whole(windows.width)) {
    // As basic ops, a global pool fuses with the gate that is made from it.
    return with_backward(name, mean_as(name, x.detach(), {2, 3}, x.dtype()), {x}, {}, [=](const Backward& context) {
      const Tensor input_grad = new_sized(context.grad, windows.height.input, windows.width.input);
      const int64_t pixels = int64_t{windows.height.input} * windows.width.input;
      defer(std::make_shared<PendingSpread>(std::string(name) + "_backward", context.grad, pixels), {input_grad},
            {context.grad});
      return std::vector{input_grad};
    });
  }
  return with_backward(name, run_average(name, x, windows, counts_padding, false, x.dtype()), {x}, {},
                       [=](const Backward& context) {
                         return std::vector{run_average(std::string(name) + "_backward", context.grad, windows,
                                                        counts_padding, true, context.grad.dtype())};
                       });
}

}  // namespace

Tensor max_pool2d(const Tensor& input, Size2d kernel, const Pool2dOptions& options) {
  if (is_tracing())
    return traced("max_pool2d", {input, kernel, options.stride.value_or(kernel), options.padding, options.ceil_mode},
                  [&] { return max_pool2d(input, kernel, options); });
  return max_pool("max_pool2d", input, fixed_windows("max_pool2d", input, kernel, options));
}

Tensor avg_pool2d(const Tensor& input, Size2d kernel, const Pool2dOptions& options) {
  if (is_tracing())
    return traced(
        "avg_pool2d",
        {input, kernel, options.stride.value_or(kernel), options.padding, options.ceil_mode, options.count_include_pad},
        [&] { return avg_pool2d(input, kernel, options); });
  return average_pool("avg_pool2d", input, fixed_windows("avg_pool2d", input, kernel, options),
                      options.count_include_pad);
}

Tensor adaptive_max_pool2d(const Tensor& input, Size2d output) {
  if (is_tracing())
    return traced("adaptive_max_pool2d", {input, output}, [&] { return adaptive_max_pool2d(input, output); });
  return max_pool("adaptive_max_pool2d", input, adaptive_windows("adaptive_max_pool2d", input, output));
}

Tensor adaptive_avg_pool2d(const Tensor& input, Size2d output) {
  if (is_tracing())
    return traced("adaptive_avg_pool2d", {input, output}, [&] { return adaptive_avg_pool2d(input, output); });
  return average_pool("adaptive_avg_pool2d", input, adaptive_windows("adaptive_avg_pool2d", input, output), true);
}

}  // namespace halftone
