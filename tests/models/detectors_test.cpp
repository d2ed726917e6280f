#include "models/detection/region_heads.h"
#include "tests/models/recorded.h"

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

/// Of a training step of mask_rcnn on one image of 800 x 1344.
std::int64_t activation_bytes(const models::DetectorOptions& options, const std::string& layer) {
  const std::unique_ptr<Detector> model = models::mask_rcnn(options);
  Rig rig({Level::O2}, *model);
  auto step = capture(
      [&](const Tensor& images, const Tensor& sizes, const Tensor& boxes, const Tensor& labels, const Tensor& masks) {
        take_step(rig.amp, model->losses(images, sizes, {boxes, labels, masks}).total());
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
  // As for the segmenters, where one ReLU can flip.
  require_pytorchs_gradients(*model, recorded, 1, 1e-2, 2e-2);

  model->eval();
  const models::Detections found = model->detect(given_images(), given("sizes"));
  require_values(found.counts, {6, 6});
  require_equal(found.labels, recorded.at("found_labels"));
  require_close(found.scores, recorded.at("found_scores"), 1e-4);
  require_close(found.boxes, recorded.at("found_boxes"), {0, 1e-2});
  REQUIRE(found.masks.defined() == recorded.contains("found_masks"));
  if (found.masks.defined()) require_close(found.masks.unsqueeze(2), recorded.at("found_masks"), {0, 1e-4});
}

TEST_CASE("A cascade's heads give the losses, gradients and detections of detectron2's rules",
          "[models][detectors][device]") {
  const Untimed untimed;
  const StateDict& recorded = fixture("cascade");
  const auto of_image = [&](const char* name) { return recorded.at(name).to(default_device()).unsqueeze(0); };
  models::detection::RegionHeads heads({.cascade = true},
                                       {.classes = 3, .box_samples = 72, .random_samples = false, .detections = 6});
  fill_parameters(heads, recorded.at("pool"));
  Tensor level = copy_of(recorded.at("level"), DType::Float32);
  level.set_requires_grad(true);
  const models::detection::Proposals proposals{of_image("proposals"), ones({1, 16}) > 0};
  const Tensor sizes = tensor({32.0, 48.0}).unsqueeze(0);

  models::DetectorLosses losses;
  heads.compare_with({level}, proposals, sizes, {of_image("objects"), of_image("labels")}, losses);
  require_close(stack({losses.classes, losses.boxes}), recorded.at("losses"), 1e-4);
  (losses.classes + losses.boxes).backward();
  require_close_in_norm(level.grad().select(0, 0).slice(0, 0, 8), recorded.at("gradient"), 1e-3);

  const NoGrad no_grad;
  const models::Detections found = heads.detect({level}, proposals, sizes);
  require_equal(found.labels, of_image("found/labels"));
  require_close(found.scores, of_image("found/scores"), 1e-4);
  require_close(found.boxes, of_image("found/boxes"), {0, 1e-3});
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

  // A crop leaves padding in the slots of the objects that it misses.
  const Tensor later_masks = cat({zeros_like(given("masks")).slice(1, 0, 1), given("masks")}, 1);
  require_equal(losses_of({pad(objects.boxes, {0, 0, 1, 0}), pad(objects.labels, {1, 0}), pack_masks(later_masks)}),
                losses);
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
  Rig rig({Level::O0}, *model, {.lr = 1e-3});
  const auto step_on = [&](const Tensor& images) {
    const auto first = [&](const Tensor& all) { return all.slice(0, 0, images.size(0)); };
    const Objects objects = given_objects();
    const Objects own{first(objects.boxes), first(objects.labels), first(objects.masks)};
    return take_step(rig.amp, model->losses(images, first(given("sizes")), own).total()).item();
  };
  REQUIRE(std::isnan(step_on(full({1, 3, 64, 96}, NAN))));
  REQUIRE(rig.amp.status().skipped_steps == 1);
  // As a rank may have.
  REQUIRE(step_on(empty({0, 3, 64, 96})) == 0);
  REQUIRE(rig.amp.status().skipped_steps == 1);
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
