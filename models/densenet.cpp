// DenseNet-121 (Huang, Liu, van der Maaten and Weinberger, 2017), with a decoder that blends its blocks' results from
// the coarsest to the finest.
#include <halftone/core/error.h>
#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>
#include <halftone/layers/norm.h>
#include <halftone/layers/pool.h>
#include <halftone/layers/resize.h>
#include <halftone/models/segmenters.h>

namespace halftone::models {
namespace {

using std::int64_t;

constexpr int64_t kGrowth = 32;
constexpr int64_t kBottleneck = 4 * kGrowth;
constexpr int64_t kDecoderWidth = 128;

Conv2d convolution(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1) {
  Conv2d layer(in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false});
  init::kaiming_normal_(layer.weight());
  return layer;
}

struct DenseLayer : Module {
  explicit DenseLayer(int64_t in)
      : norm1(add("norm1", BatchNorm2d(in))), conv1(add("conv1", convolution(in, kBottleneck, 1))) {}

  Tensor forward(const Tensor& x) override { return conv2(relu(norm2(conv1(relu(norm1(x)))))); }

  BatchNorm2d& norm1;
  Conv2d& conv1;
  BatchNorm2d& norm2 = add("norm2", BatchNorm2d(kBottleneck));
  Conv2d& conv2 = add("conv2", convolution(kBottleneck, kGrowth, 3));
};

struct DenseBlock : Module {
  DenseBlock(int64_t in, int count) {
    for (int i = 0; i < count; ++i)
      layers.push_back(&add("denselayer" + std::to_string(i + 1), DenseLayer(in + i * kGrowth)));
  }

  Tensor forward(const Tensor& input) override {
    Tensor x = input;
    for (DenseLayer* layer : layers) x = cat({x, (*layer)(x)}, 1);
    return x;
  }

  std::vector<DenseLayer*> layers;
};

struct Transition : Module {
  explicit Transition(int64_t in) : norm(add("norm", BatchNorm2d(in))), conv(add("conv", convolution(in, in / 2, 1))) {}

  Tensor forward(const Tensor& x) override { return avg_pool2d(conv(relu(norm(x))), 2); }

  BatchNorm2d& norm;
  Conv2d& conv;
};

struct Features : Module {
  explicit Features(int64_t in) : conv0(add("conv0", convolution(in, 64, 7, 2))) {
    int64_t channels = 64;
    for (const int count : {6, 12, 24, 16}) {
      if (!blocks.empty()) {
        transitions.push_back(&add("transition" + std::to_string(blocks.size()), Transition(channels)));
        channels /= 2;
      }
      blocks.push_back(&add("denseblock" + std::to_string(blocks.size() + 1), DenseBlock(channels, count)));
      channels += count * kGrowth;
      widths.push_back(channels);
    }
  }

  /// Each block's result.
  std::vector<Tensor> operator()(const Tensor& images) {
    const Scope scope(*this);
    std::vector results{(*blocks[0])(max_pool2d(relu(norm0(conv0(images))), 3, {.stride = 2, .padding = 1}))};
    for (Transition* transition : transitions)
      results.push_back((*blocks[results.size()])((*transition)(results.back())));
    return results;
  }

  Conv2d& conv0;
  BatchNorm2d& norm0 = add("norm0", BatchNorm2d(64));
  std::vector<DenseBlock*> blocks;
  std::vector<Transition*> transitions;
  std::vector<int64_t> widths;
};

class DenseNetSegmenter : public Segmenter {
 public:
  explicit DenseNetSegmenter(const SegmenterOptions& options) : features_(add("features", Features(options.channels))) {
    for (const int64_t width : features_.widths) {
      lateral_.append(Sequential(BatchNorm2d(width), ReLU(), Conv2d(width, kDecoderWidth, 1, {.bias = false})));
    }
    while (blend_.size() + 1 < lateral_.size()) {
      blend_.append(Sequential(Conv2d(kDecoderWidth, kDecoderWidth, 3, {.padding = 1, .bias = false}),
                               BatchNorm2d(kDecoderWidth), ReLU()));
    }
    head_ = &add("head", Conv2d(kDecoderWidth, options.classes, 1));
  }

 protected:
  Scores score(const Tensor& images, bool /*with_auxiliary*/) override {
    const InterpolateOptions bilinear{.mode = Interpolation::Bilinear};
    const std::vector<Tensor> blocks = features_(images);
    std::size_t level = blocks.size() - 1;
    Tensor x = lateral_[level](blocks[level]);
    for (std::size_t step = 0; level-- > 0; ++step) {
      const Tensor tap = lateral_[level](blocks[level]);
      x = blend_[step](tap + interpolate(x, {tap.size(2), tap.size(3)}, bilinear));
    }
    return {interpolate((*head_)(x), {images.size(2), images.size(3)}, bilinear), {}};
  }

 private:
  Features& features_;
  Sequential& lateral_ = add("lateral", Sequential());
  Sequential& blend_ = add("blend", Sequential());
  Conv2d* head_ = nullptr;
};

}  // namespace

std::unique_ptr<Segmenter> densenet121_seg(const SegmenterOptions& options) {
  if (options.auxiliary) throw Error("densenet121_seg: this model has no auxiliary head");
  if (!options.backbone.empty()) throw Error("densenet121_seg: this model has no other backbone");
  return std::make_unique<DenseNetSegmenter>(options);
}

}  // namespace halftone::models
