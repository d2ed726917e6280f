#include "tests/models/recorded.h"

namespace halftone::test {
namespace {

void switch_off_dropout(Module& layer) {
  if (dynamic_cast<Dropout*>(&layer) != nullptr || dynamic_cast<Dropout2d*>(&layer) != nullptr ||
      dynamic_cast<DropPath*>(&layer) != nullptr) {
    layer.eval();
  }
}

void require_modern_step(const std::string& name, Level level) {
  CAPTURE(name);
  const Untimed untimed;
  const StateDict recorded = with_prefix(fixture("modern"), name + "/");
  const Tensor images = copy_of(fixture("modern").at("images"), DType::Float32);
  const std::unique_ptr<Module> model = train::recipe_for(name).build({5, 3, images.size(2), images.size(3)});
  require_pytorchs_tensors(*model, name);
  fill_parameters(*model, fixture("modern").at("pool"));
  model->apply(switch_off_dropout);
  if (name == "mobilenet_v2") model->eval();  // As in scripts/fixtures/modern.py, which says why.
  const std::vector<Tensor> parameters = model->parameters();
  const std::vector<int> matters = recorded.at("matters").to_vector<int>();
  for (std::size_t i = 0; i < parameters.size(); ++i) parameters[i].set_requires_grad(matters[i] != 0);
  set_precision(*model, level);
  const double scale = level == Level::O0 ? 1 : 256;
  auto step = capture([&](const Tensor& labels) {
    const Tensor scores = (*model)(images);
    const Tensor loss = cross_entropy(scores, labels);
    (loss * scale).backward();
    return std::vector{loss, scores.flatten(1).slice(1, 0, 1024)};
  });
  const std::vector<Tensor> results = step(copy_of(recorded.at("labels"), DType::UInt8));

  const double rounding = rounding_error(level == Level::O0 ? DType::Float32 : DType::Float16);
  const double forward_tolerance = 100 * rounding + 2e-5;
  const double backward_tolerance = 6 * std::sqrt(rounding);
  require_close(results[0], recorded.at("loss"), forward_tolerance);
  require_close_in_norm(results[1], recorded.at("scores"), forward_tolerance);
  require_pytorchs_gradients(*model, recorded, scale, backward_tolerance, backward_tolerance);
}

}  // namespace

TEST_CASE("Modern networks have PyTorch's tensors, scores and gradients", "[models][device]") {
  require_modern_step(GENERATE("mobilenet_v2", "efficientnet_b0", "convnext_tiny", "vit_small", "segformer_b0"),
                      Level::O0);
}

TEST_CASE("Modern networks have them in half precision too", "[models][gpu]") {
  require_modern_step(GENERATE("mobilenet_v2", "efficientnet_b0", "convnext_tiny", "vit_small", "segformer_b0"),
                      Level::O2);
}

}  // namespace halftone::test
