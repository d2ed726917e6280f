#include "train/tasks/detection/predictor.h"

#include "data/codecs/image_file.h"
#include "data/loading/scene_sampler.h"
#include "train/tasks/prediction/lettering.h"

namespace halftone::train {
namespace {

using detail::Image;
using std::int64_t;

constexpr double kUsualThreshold = 50;

/// A set of one image that is decoded already.
class DecodedScene final : public detail::SceneSource {
 public:
  DecodedScene(const std::string& path, const Image& image)
      : SceneSource({{path, 0, {3, image.shape.height, image.shape.width}}}, {}), image_(image) {}

  void read(int64_t /*index*/, std::uint8_t* pixels) const override { detail::copy_pixels(image_, 3, pixels); }

 private:
  const Image& image_;
};

}  // namespace

ObjectPredictor::ObjectPredictor(models::Detector& model, const Detecting& settings, const RunDescription& run,
                                 const Predicting& wanted)
    : model_(model),
      class_names_(run.class_names),
      options_(settings.scenes(run.normalization)),
      least_score_(wanted.threshold.value_or(kUsualThreshold) / 100),
      folder_(wanted.out) {
  options_.masks = false;
  options_.cache_bytes = 0;
}

Record ObjectPredictor::operator()(const PredictionInput& input) {
  if (input.values.defined()) throw Error("a detector takes image files, and not tensors");
  Image overlay = in_rgb(input.image);
  const std::string overlay_path = folder_.overlay_path(folder_.claim_name(input));
  const auto single = std::make_shared<DecodedScene>(input.path, input.image);
  const SceneBatch batch = SceneLoader(detail::ImageSource::to_dataset(single), options_).batch(0, 0);
  std::vector<Finding> findings = findings_in(model_.detect(batch.images, batch.sizes),
                                              detail::scaled_shape(overlay.shape, options_), overlay.shape);
  std::erase_if(findings, [this](const Finding& finding) { return finding.score < least_score_; });

  Record objects = Record::array();
  for (const Finding& finding : findings) {
    const auto& [left, top, width, height] = finding.box;
    const Color color = distinct_color(objects.size());
    finding.mask.for_each_pixel(overlay.shape.height, overlay.shape.width,
                                [&](int64_t pixel) { tint(overlay, pixel, color); });
    objects.push_back(
        {{"class", class_names_[finding.label]},
         {"index", finding.label},
         {"score", rounded(100 * finding.score, 4)},
         {"box", {rounded(left, 2), rounded(top, 2), rounded(left + width, 2), rounded(top + height, 2)}}});
  }
  // Drawn in reverse, so that the best boxes end up on top.
  for (std::size_t i = findings.size(); i-- > 0;) draw_frame(overlay, findings[i].box, distinct_color(i));
  std::vector<Caption> legend(findings.size());
  for (std::size_t i = findings.size(); i-- > 0;) {
    legend[i] = {caption_text(objects[i]), distinct_color(i)};
    draw_tag(overlay, legend[i], std::llround(findings[i].box.left), std::llround(findings[i].box.top));
  }
  detail::write_png(overlay_path, with_legend(overlay, legend));
  return {{"objects", objects}, {"overlay", overlay_path}};
}

}  // namespace halftone::train
