#include "core/base/check.h"
#include "core/device/settings.h"
#include "tests/models/listing.h"
#include "tests/models/pooled_weights.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

using models::Detector;
using models::Objects;

/// As in scripts/fixtures/detection.py, where mask_rcnn is the frozen one.
std::unique_ptr<Detector> recorded_model(const std::string& name) {
  const bool has_masks = name == "mask_rcnn";
  auto model = (has_masks ? models::mask_rcnn : models::faster_rcnn)({.classes = 4,
                                                                      .frozen_norms = has_masks,
                                                                      .frozen_stages = has_masks ? 2 : 0,
                                                                      .training_proposals = 100,
                                                                      .proposals = 20,
                                                                      .anchor_samples = 64,
                                                                      .box_samples = 16,
                                                                      .random_samples = false,
                                                                      .detections = 6});
  fill_parameters(*model, fixture("detectors").at("pool"));
  return model;
}

Tensor given(const std::string& name) { return fixture("detectors").at(name).to(default_device()); }
Tensor given_images() { return given("images").to(DType::Float32); }
Objects given_objects() { return {given("boxes"), given("labels"), pack_masks(given("masks"))}; }

Tensor stacked(const models::DetectorLosses& losses) {
  std::vector all{losses.objectness, losses.proposal_boxes, losses.classes, losses.boxes};
  if (losses.masks.defined()) all.push_back(losses.masks);
  return stack(all);
}

/// The many shapes of a detector would each start a timed search.
class Untimed {
  detail::ScopedValue<detail::Atomic<bool>> by_rule_{detail::settings().deterministic, true};
};

/// Of a training step of mask_rcnn on one image of 800 x 1344.
std::int64_t activation_bytes(const models::DetectorOptions& options, const std::string& layer) {
  const std::unique_ptr<Detector> model = models::mask_rcnn(options);
  SGD sgd(model->parameters());
  Amp amp(*model, sgd, Level::O2);
  auto step = capture(
      [&](const Tensor& images, const Tensor& sizes, const Tensor& boxes, const Tensor& labels, const Tensor& masks) {
        amp.backward(model->losses(images, sizes, {boxes, labels, masks}).total());
        amp.step();
      });
  const MemoryReport report =
      step.memory(empty({1, 3, 800, 1344}), empty({1, 2}), empty({1, 8, 4}), empty({1, 8}, {.dtype = DType::Int64}),
                  empty({1, 1, 800, 1344}, {.dtype = DType::UInt8}));
  std::int64_t bytes = 0;
  for (const auto& [name, own] : report.layers) bytes += name.starts_with(layer) ? own : 0;
  return bytes;
}

}  // namespace

TEST_CASE("Detectors have torchvision's tensors, by name, order and shape", "[models][detectors][host]") {
  require_pytorchs_tensors(*models::faster_rcnn(), "faster_rcnn");
  require_pytorchs_tensors(*models::mask_rcnn(), "mask_rcnn");
  throws_with([] { models::faster_rcnn({.classes = 1}); }, {"classes is 1"});
}

TEST_CASE("Detectors give torchvision's losses, gradients and detections", "[models][detectors][device]") {
  const std::string name = GENERATE("faster_rcnn", "mask_rcnn");
  CAPTURE(name);
  const Untimed untimed;
  const StateDict recorded = with_prefix(fixture("detectors"), name + "/");
  const std::unique_ptr<Detector> model = recorded_model(name);
  const Objects objects = given_objects();
  auto step = capture([&](const Tensor& images, const Tensor& sizes) {
    const models::DetectorLosses losses = model->losses(images, sizes, objects);
    losses.total().backward();
    return stacked(losses);
  });
  require_close(step(given_images(), given("sizes")), recorded.at("losses"), 1e-4);
  std::vector<Tensor> norms;
  std::vector<Tensor> samples;
  for (const Tensor& parameter : model->parameters()) {
    if (!parameter.requires_grad()) continue;
    const Tensor gradient = parameter.grad().flatten();
    norms.push_back(sqrt(sum(gradient * gradient)));
    samples.push_back(gradient.slice(0, 0, 16) / maximum(norms.back(), 1e-20) * std::sqrt(gradient.numel()));
  }
  // As for the segmenters, where one ReLU can flip.
  const Tensor expected_norms = copy_of(recorded.at("gradient_norms"), DType::Float32) + 1e-12;
  require_close((stack(norms) + 1e-12) / expected_norms, ones_like(expected_norms), 1e-2);
  require_close_in_norm(cat(samples), recorded.at("gradient_samples"), 2e-2);

  model->eval();
  const models::Detections found = model->detect(given_images(), given("sizes"));
  require_values(found.counts, {6, 6});
  require_equal(found.labels, recorded.at("found_labels"));
  require_close(found.scores, recorded.at("found_scores"), 1e-4);
  require_close(found.boxes, recorded.at("found_boxes"), {0, 1e-2});
  REQUIRE(found.masks.defined() == recorded.contains("found_masks"));
  if (found.masks.defined()) require_close(found.masks.unsqueeze(2), recorded.at("found_masks"), {0, 1e-4});
}

TEST_CASE("A detector ignores padding, and takes images with nothing in them (B6)", "[models][detectors][device]") {
  const Untimed untimed;
  const std::unique_ptr<Detector> model = recorded_model("mask_rcnn");
  const Level level = GENERATE(Level::O0, Level::O2);
  set_precision(*model, level);
  const NoGrad no_grad;
  const auto losses_of = [&](const Objects& objects) {
    return stacked(model->losses(given_images(), given("sizes"), objects));
  };
  const Objects objects = given_objects();
  const Tensor losses = losses_of(objects);
  // Rounding may draw other proposals.
  require_close(losses, fixture("detectors").at("mask_rcnn/losses"), level == Level::O0 ? 1e-4 : 0.1);
  const Tensor more_masks = cat({given("masks"), rand({2, 7, 64, 96}) < 0.5}, 1);
  require_equal(losses_of({pad(objects.boxes, {0, 0, 0, 7}, {.value = NAN}), pad(objects.labels, {0, 7}),
                           pack_masks(more_masks)}),
                losses);
  if (level == Level::O2) return;

  const Tensor of_none =
      losses_of({objects.boxes.slice(1, 0, 0), objects.labels.slice(1, 0, 0), objects.masks.slice(1, 0, 0)});
  require_values(of_none > 0, {1, 0, 1, 0, 0});
  require_values(isfinite(of_none), {1, 1, 1, 1, 1});
  const Tensor flat = objects.boxes.clone();
  flat.select(0, 1).select(0, 0).copy_(tensor({10, 10, 10, 30}));
  throws_with([&] { losses_of({flat, objects.labels, objects.masks}).to_vector(); }, {"box 0 of image 1", "no area"});
  throws_with([&] { losses_of({objects.boxes, objects.labels, given("masks")}); }, {"pack_masks", "[2, 1, 64, 96]"});
}

TEST_CASE("A detector's step is skipped for a bad image, and takes no images at all", "[models][detectors][device]") {
  const Untimed untimed;
  const std::unique_ptr<Detector> model = recorded_model("mask_rcnn");
  SGD sgd(model->parameters(), {.lr = 1e-3});
  Amp amp(*model, sgd, Level::O0);
  const auto step_on = [&](const Tensor& images) {
    const auto first = [&](const Tensor& all) { return all.slice(0, 0, images.size(0)); };
    const Objects objects = given_objects();
    const Tensor loss = amp.backward(
        model
            ->losses(images, first(given("sizes")), {first(objects.boxes), first(objects.labels), first(objects.masks)})
            .total());
    amp.step();
    return loss.item();
  };
  REQUIRE(std::isnan(step_on(full({1, 3, 64, 96}, NAN))));
  REQUIRE(amp.status().skipped_steps == 1);
  // As a rank may have.
  REQUIRE(step_on(empty({0, 3, 64, 96})) == 0);
  REQUIRE(amp.status().skipped_steps == 1);
}

TEST_CASE("Frozen stages save nothing for backward, and frozen norms less than live ones",
          "[models][detectors][host]") {
  const models::DetectorOptions frozen{.classes = 2, .frozen_norms = true, .frozen_stages = 2};
  constexpr std::int64_t kFirstStageResult = 200 * 336 * 256 * 2;
  CHECK(activation_bytes(frozen, "backbone.body.layer1") <= kFirstStageResult);
  // Live norms save each convolution's result and each block's. Their plan would hide that by recomputing some.
  constexpr std::int64_t kFirstConv = 100 * 168 * 256;
  constexpr std::int64_t kLiveThirdStage = 2 * (kFirstConv + 50 * 84 * (11 * 256 + 7 * 1024 + 6 * 1024));
  CHECK(activation_bytes(frozen, "backbone.body.layer3") < 0.7 * kLiveThirdStage);
}

}  // namespace halftone::test
