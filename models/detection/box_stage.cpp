#include "models/detection/box_stage.h"

#include <halftone/core/autograd.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/roi_align.h>

#include "models/detection/backbone.h"
#include "models/normal_init.h"

namespace halftone::models::detection {
namespace {

using std::int64_t;

constexpr int64_t kBoxBins = 7;
constexpr int64_t kBoxFeatures = 1024;

Sequential convolutional_box_head() {
  Sequential layers = four_convolutions(true);
  layers.append(Flatten());
  layers.append(Linear(kPyramidWidth * kBoxBins * kBoxBins, kBoxFeatures));
  layers.append(ReLU());
  return layers;
}

struct DenseBoxHead : Module {
  Linear& fc6 = add("fc6", Linear(kPyramidWidth* kBoxBins* kBoxBins, kBoxFeatures));
  Linear& fc7 = add("fc7", Linear(kBoxFeatures, kBoxFeatures));

  Tensor forward(const Tensor& x) override { return relu(fc7(relu(fc6(x.flatten(1))))); }
};

Tensor with_scaled_gradient(const Tensor& x, double factor) {
  if (factor == 1) return x;
  return with_backward("scale_gradient", x.detach(), {x}, {},
                       [factor](const Backward& context) { return std::vector{context.grad * factor}; });
}

}  // namespace

Tensor pool(const std::vector<Tensor>& levels, const Proposals& regions, int64_t bins) {
  return pyramid_roi_align(levels, regions.boxes, bins,
                           {.spatial_scale = 0.25, .sampling_ratio = 2, .valid = regions.valid});
}

Sequential four_convolutions(bool has_norms) {
  Sequential layers;
  for (int layer = 0; layer < 4; ++layer) {
    Sequential& block = layers.append(Sequential());
    const Conv2d& conv = block.append(Conv2d(kPyramidWidth, kPyramidWidth, 3, {.padding = 1, .bias = !has_norms}));
    init::kaiming_normal_(conv.weight(), {.mode = init::Fan::Out});
    if (has_norms) {
      block.append(GroupNorm(32, kPyramidWidth));
    } else {
      init::constant_(conv.bias(), 0);
    }
    block.append(ReLU());
  }
  return layers;
}

std::unique_ptr<Module> make_box_head(bool has_norms) {
  if (has_norms) return std::make_unique<Sequential>(convolutional_box_head());
  return std::make_unique<DenseBoxHead>();
}

BoxPredictor::BoxPredictor(int64_t classes, int64_t boxes)
    : logits_(add("cls_score", Linear(kBoxFeatures, classes))),
      deltas_(add("bbox_pred", Linear(kBoxFeatures, 4 * boxes))) {
  if (boxes > 1) return;
  // A cascade's next stage reads these boxes, so at first they must hardly move.
  init_normal(logits_, 0.01);
  init_normal(deltas_, 0.001);
}

std::pair<Tensor, Tensor> BoxPredictor::operator()(const Tensor& features) {
  const Scope scope(*this);
  return {logits_(features), deltas_(features)};
}

std::pair<Tensor, Tensor> BoxStage::classify(const std::vector<Tensor>& levels, const Proposals& regions,
                                             double share) const {
  const auto [logits, deltas] = predictor(head(with_scaled_gradient(pool(levels, regions, kBoxBins), share)));
  const int64_t images = regions.boxes.size(0);
  const int64_t each = regions.boxes.size(1);
  return {logits.reshape({images, each, logits.size(1)}), deltas.reshape({images, each, deltas.size(1) / 4, 4})};
}

Tensor BoxStage::refined(const Tensor& boxes, const Tensor& deltas, const Tensor& sizes) const {
  return clip_boxes(decode_boxes(deltas.detach().squeeze(2), boxes, weights), sizes);
}

}  // namespace halftone::models::detection
