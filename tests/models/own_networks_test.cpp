// Networks that the library has never seen get its fusions.
#include "examples/own_networks/mobilenet_v2.h"
#include "examples/own_networks/unet.h"
#include "tests/models/recorded.h"

namespace halftone::test {
namespace {

/// How often each launch occurs in a training step at O2.
std::map<std::string, int> launch_counts(Module& model, const Tensor& labels) {
  Rig rig({Level::O2}, model);
  const auto step = [&](const Tensor& input) { rig.amp.backward(cross_entropy(model(input), labels)); };
  std::map<std::string, int> counts;
  for (const std::string& name : plan_of(step, randn({2, 3, 32, 32})).launches) ++counts[name];
  return counts;
}

}  // namespace

TEST_CASE("A user's MobileNetV2 applies every ReLU6 but the last inside a convolution", "[models][host]") {
  MobileNetV2 model(1000);
  CHECK(train::parameter_count(model) == 3'504'872);  // As torchvision's.
  auto counts = launch_counts(model, randint(0, 1000, {2}));
  CHECK(counts["norm_relu6_conv_norm_statistics"] == 34);
  CHECK(counts["norm_relu6_conv_weight_gradient"] == 34);
  CHECK(counts["conv_data_gradient_norm_relu6_backward_sums"] == 34);
  CHECK(counts["norm_statistics"] == 0);
}

TEST_CASE("A user's U-Net takes its statistics and inner activations inside convolutions", "[models][host]") {
  Sequential model = unet(4);
  auto counts = launch_counts(model, randint(0, 4, {2, 32, 32}));
  CHECK(counts["conv_norm_statistics"] == 9);
  CHECK(counts["norm_relu_conv_norm_statistics"] == 9);
  CHECK(counts["norm_relu_conv_weight_gradient"] == 9);
  CHECK(counts["norm_statistics"] == 0);
}

}  // namespace halftone::test
