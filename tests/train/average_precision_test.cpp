#include "train/tasks/detection/average_precision.h"

#include "tests/data/sample_files.h"

namespace halftone::test {
namespace {

using train::Finding;
using train::Outline;
using train::Record;

Finding finding_of(const Record& result, const detail::SceneSource& set) {
  const std::vector<int64_t>& ids = set.category_ids();
  const std::vector<double> box = result["bbox"];
  const std::string runs = result["segmentation"]["counts"];
  return {std::find(ids.begin(), ids.end(), result["category_id"].get<int64_t>()) - ids.begin(),
          result["score"],
          {box[0], box[1], box[2], box[3]},
          detail::PixelRuns::from_lengths(detail::lengths_from_text(runs),
                                          int64_t{samples::kCocoHeight} * samples::kCocoWidth)};
}

}  // namespace

TEST_CASE("Average precision is pycocotools'", "[train][host]") {
  const Outline outline = GENERATE(Outline::Box, Outline::Mask);
  const bool is_rewritten = GENERATE(false, true);
  const samples::Scratch folder;
  samples::write_coco(folder, "truth.json", "");
  auto set = detail::SceneSource::of(open_dataset(folder.path()).train);
  if (is_rewritten) {
    folder.write("truth.json", samples::text(train::to_text(train::coco_annotations(*set))));
    set = detail::SceneSource::of(open_dataset(folder.path()).train);
  }
  const Record results = Record::parse(samples::coco_text("results"));
  std::vector<train::Match> matches;
  // Backwards, as ranks might hand them in.
  for (int64_t image = set->size() - 1; image >= 0; --image) {
    std::vector<Finding> findings;
    for (Record result : results) {
      if (result["image_id"] != set->scenes()[image].id) continue;
      findings.push_back(finding_of(result, *set));
      result.erase(outline == Outline::Box ? "segmentation" : "bbox");
      REQUIRE(nlohmann::json(train::coco_result(*set, image, findings.back(), outline)) == nlohmann::json(result));
    }
    const std::vector<train::Match> own = train::match_detections(set->scenes(), image, findings, outline);
    matches.insert(matches.end(), own.begin(), own.end());
  }
  std::map<int64_t, double> by_class;
  const auto precisions = train::average_precisions(set->scenes(), matches, &by_class);
  double mean_of_classes = 0;
  for (const auto& [label, precision] : by_class) mean_of_classes += precision / static_cast<double>(by_class.size());
  CHECK(by_class.size() > 1);
  CHECK(mean_of_classes == Approx(precisions[0]));
  require_values(fixture("coco").at(outline == Outline::Box ? "bbox" : "segm"), {precisions.begin(), precisions.end()},
                 {0, 1e-6});
}

TEST_CASE("Only a class's best 100 findings in an image count, and no objects give no precision", "[train][host]") {
  const detail::Rectangle box{0, 0, 9, 9};
  const std::vector<detail::Scene> scenes{{"", 0, {3, 50, 50}, {{.label = 1, .box = box, .area = 81}}}};
  const auto precisions_after = [&](int wrong_ones) {
    std::vector<Finding> findings(wrong_ones, {1, 0.9, {20, 20, 9, 9}});
    findings.insert(findings.begin(), {1, 0.1, box});
    return train::average_precisions(scenes, train::match_detections(scenes, 0, findings, Outline::Box));
  };
  REQUIRE(precisions_after(99)[0] == Approx(0.01));
  REQUIRE(precisions_after(100)[0] == 0);
  REQUIRE(std::isnan(precisions_after(0).back()));
}

TEST_CASE("Masks are pasted as torchvision pastes them", "[train][host]") {
  const StateDict& recorded = fixture("boxes");
  const detail::ImageShape image{3, 35, 40};
  for (int64_t i = 0; i < recorded.at("shares").size(0); ++i) {
    const auto of_this = [&](const char* name) { return recorded.at(name).select(0, i); };
    std::vector<double> pasted(image.pixels());
    train::paste_mask(of_this("shares").to_vector<float>(), of_this("paste_boxes").to_vector<float>(), image)
        .for_each_pixel(image.height, image.width, [&](int64_t pixel) { pasted[pixel] = 1; });
    require_values(of_this("pasted"), pasted);
  }
}

}  // namespace halftone::test
