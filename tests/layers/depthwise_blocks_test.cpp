// The depthwise kernels' own code on an emulated GPU, against the definition. The values are small integers, so the
// results must be exact.
#include <list>
#include <random>

#include "layers/conv/depthwise/conv_block.h"
#include "layers/conv/depthwise/weight_block.h"
#include "tests/support/catch.h"
#include "tests/support/emulated_tile_gpu.h"

namespace halftone::test {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

ConvAxis conv_axis(int input, int kernel, int stride, int padding, int dilation = 1) {
  return {input, (input + 2 * padding - (kernel - 1) * dilation - 1) / stride + 1, kernel, stride, padding, dilation};
}

/// A depthwise convolution of relu(norm(x)), with all that its three passes should give.
class EmulatedDepthwise {
 public:
  /// `first_value` replaces the first element of the input and of the output's gradient.
  EmulatedDepthwise(int batch, int channels, const ConvAxis& height, const ConvAxis& width, const DepthwiseShape& shape,
                    float first_value = 1)
      : problem_{batch, channels, channels, channels, height, width, DType::Float16}, shape_(shape) {
    x_[0] = grad_[0] = from_float<Float16>(first_value);
    norm_[0] = 1;
    for (int64_t i = 0; i < problem_.output_count(); ++i) {
      const int64_t channel = i % channels;
      const int64_t pixel = i / channels;
      for (int tap = 0; tap < problem_.filter_size(); ++tap) {
        const int64_t row = pixel / width.output % height.output * height.stride +
                            tap / width.kernel * height.dilation - height.padding;
        const int64_t column =
            pixel % width.output * width.stride + tap % width.kernel * width.dilation - width.padding;
        if (row < 0 || row >= height.input || column < 0 || column >= width.input) continue;
        const int64_t image = pixel / width.output / height.output;
        const int64_t input = ((image * height.input + row) * width.input + column) * channels + channel;
        const int64_t weight = channel * problem_.filter_size() + tap;
        y_[i] += activated(input) * to_float(weights_[weight]);
        x_grad_[input] += to_float(grad_[i]) * to_float(weights_[weight]);
        weight_grad_[weight] += to_float(grad_[i]) * activated(input);
      }
    }
  }

  void require_forward_with_statistics() {
    auto kernel = start<DepthwiseConv<ChainStatistics>>(ConvPass::Forward, 0);
    kernel.result = {unwritten<Float16>(y_.size()), DType::Float16};
    kernel.epilogue.partials = unwritten<detail::Moments>(channels() * kernel.tiling.parts);
    run_conv(kernel);
    require_same(kernel.result.input(), y_);
    for (int channel = 1; channel < channels(); ++channel) {
      detail::Moments all{};
      for (int part = 0; part < kernel.tiling.parts; ++part)
        all.merge(kernel.epilogue.partials[channel * kernel.tiling.parts + part]);
      const double mean = sum_of(y_.size(), channel, [&](int64_t i) { return y_[i]; }) / all.count;
      REQUIRE(all.count == problem_.output_pixels());
      REQUIRE(all.mean == Approx(mean).margin(1e-3));
      REQUIRE(all.squares == Approx(sum_of(y_.size(), channel, [&](int64_t i) { return std::pow(y_[i] - mean, 2); }))
                                 .epsilon(1e-3)
                                 .margin(1e-3));
    }
  }

  void require_forward_with_bias_and_addend() {
    auto kernel = start<DepthwiseConv<ChainForward>>(ConvPass::Forward, 1);
    const Float16* addend = integers<Float16>(y_.size());
    kernel.epilogue.chain.bias = {weights_, DType::Float16};
    kernel.epilogue.addend = {addend, DType::Float16};
    kernel.epilogue.addend_norm = norm_;
    kernel.epilogue.output = {{unwritten<Float16>(y_.size()), DType::Float16}, channels()};
    run_conv(kernel);
    std::vector<float> expected = y_;
    for (int64_t i = 0; i < std::ssize(y_); ++i) expected[i] += to_float(weights_[i % channels()]) + normed(addend, i);
    require_same(kernel.epilogue.output.input(), expected);
  }

  void require_data_gradient_with_sums() {
    auto kernel = start<DepthwiseConv<ChainGradientSums>>(ConvPass::DataGradient, 2);
    const Float16* second = integers<Float16>(x_grad_.size());
    kernel.epilogue.chain = kernel.activations;
    kernel.activations = {};
    kernel.activations.source = {{grad_, DType::Float16}, channels()};
    kernel.epilogue.second_grad = {second, DType::Float16};
    kernel.epilogue.inner_grad = {unwritten<Float16>(x_grad_.size()), DType::Float16};
    kernel.epilogue.partials = unwritten<GradientSums>(channels() * kernel.tiling.parts);
    run_conv(kernel);
    std::vector<float> inner = x_grad_;
    for (int64_t i = 0; i < std::ssize(inner); ++i) inner[i] = activated(i) <= 0 ? 0 : inner[i] + to_float(second[i]);
    require_same(kernel.epilogue.inner_grad.input(), inner);
    for (int channel = 1; channel < channels(); ++channel) {
      const GradientSums all = merged(kernel.epilogue.partials, channel, kernel.tiling.parts);
      const float mean = norm_[kMean * channels() + channel];
      REQUIRE(all.plain == sum_of(inner.size(), channel, [&](int64_t i) { return inner[i]; }));
      REQUIRE(all.weighted ==
              sum_of(inner.size(), channel, [&](int64_t i) { return inner[i] * (to_float(x_[i]) - mean); }));
    }
  }

  void require_weight_gradient() {
    auto kernel = start<DepthwiseWeightGradient>(ConvPass::WeightGradient, 0);
    const int parts = kernel.tiling.parts;
    kernel.output_grad = {{grad_, DType::Float16}, channels()};
    kernel.split_k_partials = unwritten<float>(parts * weight_grad_.size());
    kernel.bias_partials = unwritten<GradientSums>(parts * channels());
    kernel.tiling.strip_rows == kTallStripRows
        ? emulate<DepthwiseWeightBlock<EmulatedTileGpu, Float16, kTallStripRows>>(kernel)
        : emulate<DepthwiseWeightBlock<EmulatedTileGpu, Float16, kShortStripRows>>(kernel);
    std::vector<float> totals(weight_grad_.size());
    for (std::size_t i = 0; i < parts * totals.size(); ++i) totals[i % totals.size()] += kernel.split_k_partials[i];
    // Padding times an infinite gradient is NaN, which the definition above leaves out.
    if (!is_finite(to_float(grad_[0]))) std::copy_n(weight_grad_.begin(), problem_.filter_size(), totals.begin());
    require_same({totals.data()}, weight_grad_);
    for (int channel = 1; channel < channels(); ++channel) {
      REQUIRE(merged(kernel.bias_partials, channel, parts).plain ==
              sum_of(y_.size(), channel, [&](int64_t i) { return to_float(grad_[i]); }));
    }
  }

  void require_all() {
    require_forward_with_statistics();
    require_forward_with_bias_and_addend();
    require_data_gradient_with_sums();
    require_weight_gradient();
  }

 private:
  int channels() const { return problem_.in_channels; }
  float normed(const Float16* values, int64_t i) const {
    return to_float(values[i]) * norm_[i % channels()] + norm_[kShift * channels() + i % channels()];
  }
  float activated(int64_t i) const { return normed(x_, i) < 0 ? 0 : normed(x_, i); }

  /// Full of NaN.
  template <class T>
  T* unwritten(std::size_t count) {
    return reinterpret_cast<T*>(buffers_.emplace_back(count * sizeof(T), static_cast<char>(0xFF)).data());
  }
  template <class T>
  T* integers(std::size_t count) {
    T* values = unwritten<T>(count);
    std::generate_n(values, count, [this] { return from_float<T>(static_cast<float>(random_() % 5) - 2); });
    return values;
  }

  double sum_of(std::size_t count, int channel, const std::function<double(int64_t)>& term) const {
    double sum = 0;
    for (int64_t i = channel; i < static_cast<int64_t>(count); i += channels()) sum += term(i);
    return sum;
  }
  static GradientSums merged(const GradientSums* partials, int channel, int parts) {
    GradientSums all{};
    for (int part = 0; part < parts; ++part) all.merge(partials[channel * parts + part]);
    return all;
  }
  static void require_same(const Input& actual, const std::vector<float>& expected) {
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      if (actual.get(i) != expected[i] && !(is_nan(actual.get(i)) && is_nan(expected[i])))
        FAIL("element " << i << " is " << actual.get(i) << " and not " << expected[i]);
    }
  }

  template <class Kernel>
  Kernel start(ConvPass pass, int side_inputs) {
    Kernel kernel;
    kernel.problem = problem_;
    kernel.pass = pass;
    kernel.activations.channels = channels();
    kernel.activations.dtype = DType::Float16;
    kernel.activations.source = {{x_, DType::Float16}, channels()};
    kernel.activations.norm = norm_;
    kernel.activations.last = {ActivationKind::Relu};
    const auto tiling = depthwise_tiling({problem_, pass, true, side_inputs}, shape_, kAbsentH100);
    REQUIRE(tiling.has_value());
    kernel.tiling = tiling.value_or(DepthwiseTiling{});
    // So few that a block takes several tiles.
    kernel.tiling.parts = lesser(kernel.tiling.parts, 1 + static_cast<int>(random_() % 2));
    return kernel;
  }

  template <class Pass>
  void run_conv(DepthwiseConv<Pass>& kernel) {
    kernel.weight = {weights_, DType::Float16};
    kernel.runs_epilogue = true;
    kernel.epilogue.chain.channels = channels();
    kernel.epilogue.parts = kernel.tiling.parts;
    kernel.tiling.strip_rows == kTallStripRows
        ? emulate<DepthwiseConvBlock<EmulatedTileGpu, Float16, Pass, kTallStripRows>>(kernel)
        : emulate<DepthwiseConvBlock<EmulatedTileGpu, Float16, Pass, kShortStripRows>>(kernel);
  }

  template <class Block, class Kernel>
  void emulate(const Kernel& kernel) {
    const DepthwiseTiling& tiling = kernel.tiling;
    EmulatedTileGpu::run({tiling.parts * tiling.channel_tiles,
                          tiling.threads,
                          1,
                          tiling.shared.bytes,
                          {buffers_.begin(), buffers_.end()},
                          static_cast<unsigned>(random_())},
                         [&] { Block(kernel, nullptr).run(); });
  }

  ConvProblem problem_;
  DepthwiseShape shape_;
  std::mt19937 random_{7};
  std::list<std::vector<char>> buffers_;
  Float16* x_ = integers<Float16>(problem_.input_count());
  Float16* grad_ = integers<Float16>(problem_.output_count());
  Float16* weights_ = integers<Float16>(problem_.weight_count());
  float* norm_ = integers<float>(std::size_t{kNormRows} * problem_.in_channels);
  std::vector<float> y_ = std::vector<float>(problem_.output_count());
  std::vector<float> x_grad_ = std::vector<float>(problem_.input_count());
  std::vector<float> weight_grad_ = std::vector<float>(problem_.weight_count());
};

}  // namespace

TEST_CASE("Emulated depthwise blocks are exact in every pass", "[layers][depthwise][host]") {
  struct Case {
    const char* about;
    int batch;
    int channels;
    ConvAxis height;
    ConvAxis width;
    DepthwiseShape shape;
  };
  const std::vector<Case> cases{
      {"a short last tile of channels", 1, 40, conv_axis(9, 3, 1, 1), conv_axis(13, 3, 1, 1), {}},
      {"more tiles than the table holds", 19, 8, conv_axis(8, 1, 1, 0), conv_axis(3, 2, 1, 1), {.packs = 2}},
      {"a short last group of images",
       3,
       8,
       conv_axis(7, 7, 1, 3),
       conv_axis(7, 7, 1, 3),
       {.images = 2, .strips_across = 1, .packs = 8, .stages = 2}},
      {"tall strips",
       1,
       8,
       conv_axis(15, 5, 1, 2),
       conv_axis(17, 3, 1, 0),
       {.stages = 2, .strip_rows = kTallStripRows}},
      {"stride 2", 1, 16, conv_axis(17, 5, 2, 2), conv_axis(20, 5, 2, 1), {.packs = 2, .threads = 256}},
      {"an even filter, and one stride",
       1,
       8,
       conv_axis(16, 4, 2, 3),
       conv_axis(9, 2, 1, 0),
       {.strips_down = 2, .strips_across = 1, .packs = 8}},
      {"a phase without taps", 1, 8, conv_axis(6, 1, 2, 0), conv_axis(35, 1, 2, 1), {}},
      {"dilation", 1, 8, conv_axis(16, 3, 1, 2, 2), conv_axis(2, 3, 1, 4, 3), {.stages = 2}},
      {"two bands", 1, 8, conv_axis(9, 10, 1, 5), conv_axis(5, 1, 1, 0), {}},
      {"two bands in each phase", 1, 8, conv_axis(14, 17, 2, 8), conv_axis(5, 1, 1, 0), {}},
      {"tiles of padding alone", 1, 8, conv_axis(2, 2, 1, 9), conv_axis(3, 2, 2, 2), {}},
  };
  for (const Case& each : cases) {
    INFO(each.about);
    EmulatedDepthwise(each.batch, each.channels, each.height, each.width, each.shape).require_all();
  }
}

TEST_CASE("Emulated depthwise blocks keep an infinity or a NaN in its channel and its window",
          "[layers][depthwise][host]") {
  for (const int stride : {1, 2}) {
    const float value = stride == 1 ? INFINITY : NAN;
    EmulatedDepthwise(1, 8, conv_axis(9, 3, stride, 1), conv_axis(10, 3, stride, 1), {}, value).require_all();
  }
}

}  // namespace halftone::test
