#include "cli/show/show.h"

#include <halftone/core/ops.h>
#include <halftone/layers/container.h>

#include "data/codecs/image_file.h"
#include "data/files/files.h"
#include "data/sources/scene.h"
#include "train/tasks/prediction/lettering.h"

namespace halftone::train {
namespace {

using detail::Image;
using std::int64_t;

std::string model_that_suits(const TrainOptions& options) {
  constexpr int64_t kUsualSize = 224;
  if (options.data == "synthetic") return "resnet20";
  const Dataset set = open_dataset(options.data, {.image_size = kUsualSize,
                                                  .classes = options.classes,
                                                  .void_label = options.void_label,
                                                  .label_columns = options.label_columns})
                          .train;
  if (const auto scenes = detail::SceneSource::of(set)) {
    const auto has_masks = [](const detail::Scene& scene) {
      return std::ranges::all_of(scene.objects, &detail::SceneObject::has_mask);
    };
    return std::ranges::all_of(scenes->scenes(), has_masks) ? "mask_rcnn" : "faster_rcnn";
  }
  if (set.has_masks()) return "deeplabv3";
  if (set.labels().empty()) {
    // No built-in model takes other targets. This one is never built or trained.
    const Task any{.loss = [](const Tensor& output, const Tensor& /*target*/) { return output; }};
    std::string name = "a model of your own";
    register_model(name, [](const DataShape& /*data*/) { return Sequential(); }, any, {.image_size = kUsualSize});
    return name;
  }
  return detail::ImageSource::of(set)->origin().file ? "resnet18" : "resnet20";
}

/// One sample of a batch, and what its label is drawn with.
class Tile {
 public:
  /// `image` is [C, H, W], normalised as the run's are.
  Tile(const Tensor& image, const RunDescription& run) : run_(run) {
    const Tensor levels =
        (image.permute({1, 2, 0}) * tensor(run.normalization.std) + tensor(run.normalization.mean)) * 255;
    // An image of other channels than grey or RGB shows its first.
    const Tensor shown = round(clamp(run.channels == 3 ? levels : levels.slice(2, 0, 1), 0, 255));
    picture_ = in_rgb({{shown.size(2), shown.size(0), shown.size(1)}, shown.to_vector<std::uint8_t>()});
  }

  void add_label(const Tensor& target) {
    if (target.dim() == 0 && !run_.class_names.empty() && !is_floating(target.dtype()))
      return legend_.push_back(caption_of(target.item<int64_t>()));
    constexpr std::size_t kMostValues = 8;
    const std::vector<double> values = target.to_vector<double>();
    for (int64_t i = 0; i < std::ssize(values) && legend_.size() < kMostValues; ++i) {
      if (values[i] == 0 && values.size() > 2) continue;
      legend_.push_back(caption_of(i));
      legend_.back().text += fmt::format(" {:.3g}", values[i]);
    }
  }

  void add_mask(const Tensor& mask) {
    std::set<int64_t> present;
    for (int64_t pixel = 0; const std::uint8_t label : mask.to_vector<std::uint8_t>()) {
      if (label != kIgnoredLabel) tint(picture_, pixel, distinct_color(*present.insert(label).first));
      ++pixel;
    }
    for (const int64_t label : present) legend_.push_back(caption_of(label));
  }

  /// `masks` is undefined, or has a bit for each object as in SceneBatch.
  void add_objects(const Tensor& boxes, const Tensor& labels, const Tensor& masks) {
    const std::vector<double> corners = boxes.to_vector<double>();
    const auto planes = masks.defined() ? masks.to_vector<std::uint8_t>() : std::vector<std::uint8_t>();
    const int64_t pixels = picture_.shape.pixels();
    for (int64_t object = -1; const int64_t label : labels.to_vector<int64_t>()) {
      const double* box = &corners[4 * ++object];
      if (label == 0) continue;
      const Caption caption{caption_of(label).text, distinct_color(object)};
      for (int64_t pixel = 0; !planes.empty() && pixel < pixels; ++pixel) {
        if ((planes[object / 8 * pixels + pixel] >> object % 8 & 1) != 0) tint(picture_, pixel, caption.color);
      }
      draw_frame(picture_, {box[0], box[1], box[2] - box[0], box[3] - box[1]}, caption.color);
      draw_tag(picture_, caption, std::llround(box[0]), std::llround(box[1]));
    }
  }

  /// A small image is enlarged by repeating its pixels.
  Image finish() const {
    constexpr int64_t kLeastSide = 128;
    const auto [channels, height, width] = picture_.shape;
    const int64_t zoom = detail::ceil_div(kLeastSide, std::max(height, width));
    Image large{{channels, zoom * height, zoom * width}, {}};
    for (int64_t y = 0; y < large.shape.height; ++y) {
      for (int64_t x = 0; x < large.shape.width; ++x)
        std::copy_n(&picture_.pixels[3 * (y / zoom * width + x / zoom)], 3, std::back_inserter(large.pixels));
    }
    return with_legend(large, legend_);
  }

 private:
  Caption caption_of(int64_t index) const {
    const bool is_named = index < std::ssize(run_.class_names);
    return {caption_text({{"class", is_named ? run_.class_names[index] : fmt::format("{}:", index)}, {"index", index}}),
            distinct_color(index)};
  }

  const RunDescription& run_;
  Image picture_;
  std::vector<Caption> legend_;
};

/// About as many in a row as in a column, on white.
Image as_grid(const std::vector<Image>& tiles, const std::string& path) {
  constexpr int64_t kGap = 4;
  int64_t height = 0;
  int64_t width = 0;
  for (const Image& tile : tiles) {
    height = std::max(height, tile.shape.height + kGap);
    width = std::max(width, tile.shape.width + kGap);
  }
  const auto columns = static_cast<int64_t>(std::ceil(std::sqrt(tiles.size())));
  const detail::ImageShape shape{3, detail::ceil_div<int64_t>(std::ssize(tiles), columns) * height, columns * width};
  detail::check_image_size(path, shape);
  Image grid{shape, std::vector<std::uint8_t>(shape.bytes(), 255)};
  for (int64_t i = 0; i < std::ssize(tiles); ++i) {
    const int64_t row_bytes = 3 * tiles[i].shape.width;
    for (int64_t y = 0; y < tiles[i].shape.height; ++y) {
      std::copy_n(&tiles[i].pixels[y * row_bytes], row_bytes,
                  &grid.pixels[3 * ((i / columns * height + y) * shape.width + i % columns * width)]);
    }
  }
  return grid;
}

}  // namespace

Record show_samples(const ShowOptions& options, const Warn& warn) {
  set_default_device(Device::CPU);
  if (detail::extension_of(options.out) != ".png") detail::fail(options.out, "must end in .png");
  TrainOptions training = options.training;
  // It changes nothing that can be seen, and would ask for weights.
  if (training.recipe == "finetune") training.recipe.clear();
  if (training.model.empty()) training.model = model_that_suits(training);
  const Recipe& own = training.model_recipe();
  if (own.few_shot) detail::fail(own.model, "trains on episodes, which cannot be shown");
  training.batch_size = options.count.value_or(own.segments() || own.detector ? 4 : 16);
  training.cache_bytes = 0;
  const RunConfig config(training, warn);
  const RunDescription& run = config.run;
  if (!run.takes_images()) detail::fail(training.data, "holds {}, and not 8-bit images", run.fields.front().text());

  manual_seed(training.seed);
  Feeding feeding = config.feeding(training);
  feeding.resident_bytes = 0;
  const std::unique_ptr<Feed> feed = own.task->feed(feeding);
  const std::vector<Tensor> batch = config.recipe.transformed(feed->batch_of(feed->inputs(0, 0)));
  std::vector<Image> tiles;
  for (int64_t i = 0; i < batch[0].size(0); ++i) {
    const auto part = [&](std::size_t place) { return place < batch.size() ? batch[place].select(0, i) : Tensor(); };
    Tile tile(part(0), run);
    if (own.detector) {
      tile.add_objects(part(2), part(3), part(4));
    } else if (config.data.train.has_masks()) {
      tile.add_mask(part(1));
    } else {
      tile.add_label(part(1));
    }
    tiles.push_back(tile.finish());
  }
  detail::write_png(options.out, as_grid(tiles, options.out));
  return {{"model", own.model}, {"samples", tiles.size()}, {"shape", batch[0].shape()}, {"out", options.out}};
}

}  // namespace halftone::train
