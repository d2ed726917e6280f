#include "tests/models/recorded.h"

namespace halftone::test {
namespace {

constexpr std::int64_t kClasses = 5;

std::unique_ptr<models::Segmenter> build(const std::string& name, std::int64_t classes) {
  return name == "deeplabv3" ? models::deeplabv3({.classes = classes, .auxiliary = true})
                             : models::densenet121_seg({.classes = classes});
}

Tensor thinned(const Tensor& scores) { return scores.slice(2, 0, scores.size(2), 3).slice(3, 0, scores.size(3), 5); }

void require_pytorchs_step(const std::string& name, Level level) {
  CAPTURE(name);
  const Untimed untimed;
  const StateDict recorded = with_prefix(fixture("segmenters"), name + "/");
  const std::unique_ptr<models::Segmenter> model = build(name, kClasses);
  fill_parameters(*model, fixture("segmenters").at("pool"));
  if (name == "deeplabv3") {
    for (const char* dropout : {"classifier.0.project.3", "aux_classifier.3"}) model->at(dropout).eval();
  }
  set_precision(*model, level);
  const double scale = level == Level::O0 ? 1 : 1024;
  const Tensor images = copy_of(recorded.at("images"), DType::Float32);
  auto step = capture([&](const Tensor& labels) {
    const auto [out, aux] = model->scores(images);
    Tensor loss = cross_entropy(out, labels, {.ignore_index = kClasses});
    if (aux.defined()) loss = loss + 0.4 * cross_entropy(aux, labels, {.ignore_index = kClasses});
    (loss * scale).backward();
    return std::vector{loss, thinned(out), aux.defined() ? thinned(aux) : aux};
  });
  const std::vector<Tensor> results = step(copy_of(recorded.at("labels"), DType::UInt8));

  // As for resnet8, but through many times its depth.
  const double rounding = rounding_error(level == Level::O0 ? DType::Float32 : DType::Float16);
  const double forward_tolerance = 40 * rounding + 2e-5;
  // One flipped ReLU in a map of a few pixels puts PyTorch's own FP32 gradients 0.8% from its FP64 ones.
  const double backward_tolerance = std::max(12 * std::sqrt(rounding), 2e-2);
  require_close(results[0], recorded.at("loss"), forward_tolerance);
  require_close_in_norm(results[1], recorded.at("out"), forward_tolerance);
  if (recorded.contains("aux")) require_close_in_norm(results[2], recorded.at("aux"), forward_tolerance);
  require_pytorchs_gradients(*model, recorded, scale, backward_tolerance, backward_tolerance);
  std::vector<Tensor> means;
  for (const auto& [path, buffer] : model->named_buffers()) {
    if (path.ends_with("mean")) means.push_back(buffer.slice(0, 0, kSampledValues));
  }
  require_close_in_norm(cat(means), recorded.at("running_means"), forward_tolerance);

  model->eval();
  const NoGrad no_grad;
  require_close_in_norm(thinned((*model)(images)), recorded.at("eval_out"), forward_tolerance);
}

}  // namespace

TEST_CASE("Segmenters have PyTorch's tensors, by name, order and shape", "[models][host]") {
  for (const char* name : {"deeplabv3", "densenet121_seg"}) require_pytorchs_tensors(*build(name, 19), name);
  throws_with([] { models::densenet121_seg({.auxiliary = true}); }, {"auxiliary"});
}

TEST_CASE("Segmenters give PyTorch's scores, gradients and statistics", "[models][device]") {
  require_pytorchs_step(GENERATE("deeplabv3", "densenet121_seg"), Level::O0);
}

TEST_CASE("So do they in half precision", "[models][device]") {
  require_pytorchs_step(GENERATE("deeplabv3", "densenet121_seg"), Level::O2);
}

}  // namespace halftone::test
