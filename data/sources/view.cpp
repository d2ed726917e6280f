#include "data/sources/view.h"

#include <cstring>
#include <numeric>

#include "data/sources/scene.h"
#include "data/sources/tensor_source.h"

namespace halftone::detail {
namespace {

using std::int64_t;

/// What the readers of a view share.
struct SourceView {
  std::shared_ptr<const ImageSource> source;
  ViewChanges changes;

  ImageShape shown(ImageShape shape) const {
    if (changes.as_rgb && shape.channels == 1) shape.channels = 3;
    return shape;
  }
  int64_t label(int64_t old) const { return changes.new_labels.empty() ? old : changes.new_labels[old]; }
  void relabel(std::span<std::uint8_t> mask) const {
    if (changes.new_labels.empty()) return;
    for (std::uint8_t& pixel : mask) pixel = pixel == kIgnoredLabel ? pixel : static_cast<std::uint8_t>(label(pixel));
  }
  std::vector<int64_t> labels() const {
    std::vector<int64_t> all;
    if (source->labels().empty()) return all;
    for (const int64_t sample : changes.samples) all.push_back(label(source->labels()[sample]));
    return all;
  }
  void read(int64_t index, std::uint8_t* pixels) const {
    const int64_t sample = changes.samples[index];
    const ImageShape& stored = source->shape_of(sample);
    if (shown(stored) == stored) return source->read(sample, pixels);
    Image grey{stored, std::vector<std::uint8_t>(stored.bytes())};
    source->read(sample, grey.pixels.data());
    copy_pixels(grey, 3, pixels);
  }
};
using SharedView = std::shared_ptr<const SourceView>;

class ViewedScenes final : public SceneSource {
 public:
  ViewedScenes(std::vector<Scene> scenes, const Categories& categories, SharedView view)
      : SceneSource(std::move(scenes), categories), view_(std::move(view)) {}

  void read(int64_t index, std::uint8_t* pixels) const override { view_->read(index, pixels); }

 private:
  SharedView view_;
};

std::shared_ptr<ImageSource> view_scenes(const SharedView& view, const SceneSource& set) {
  std::vector<Scene> scenes;
  for (const int64_t sample : view->changes.samples) {
    for (SceneObject& object : scenes.emplace_back(set.scenes()[sample]).objects)
      object.label = view->label(object.label);
  }
  // A class that the set lacks gets an id that none of its own has.
  const std::vector<int64_t>& ids = set.category_ids();
  Categories categories{view->changes.class_names, std::vector<int64_t>(view->changes.class_names.size())};
  std::iota(categories.ids.begin(), categories.ids.end(), *std::max_element(ids.begin(), ids.end()) + 1);
  for (int64_t old = 0; old < std::ssize(ids); ++old) categories.ids[view->label(old)] = ids[old];
  return std::make_shared<ViewedScenes>(std::move(scenes), categories, view);
}

std::shared_ptr<ImageSource> view_tensors(const SharedView& view, const TensorSource& set) {
  const auto read = [view, &set](int64_t index, std::span<std::uint8_t> frame) {
    const int64_t sample = view->changes.samples[index];
    set.read_frame(sample, frame.data());
    const std::span<std::uint8_t> target = frame.subspan(set.layout().fields[0].bytes());
    if (set.layout().targets == Targets::Masks) view->relabel(target);
    if (set.layout().targets != Targets::Labels) return;
    const int64_t label = view->label(set.labels()[sample]);
    std::memcpy(target.data(), &label, sizeof(label));
  };
  return std::make_shared<TensorSource>(std::ssize(view->changes.samples), set.layout(), read,
                                        view->changes.class_names, view->labels());
}

std::shared_ptr<ImageSource> view_source(const SharedView& view, const Dataset& dataset) {
  if (const auto scenes = SceneSource::of(dataset)) return view_scenes(view, *scenes);
  if (const auto tensors = TensorSource::of(dataset)) return view_tensors(view, *tensors);
  const auto read = [view](int64_t index, std::span<std::uint8_t> pixels) { view->read(index, pixels.data()); };
  const std::vector<std::string>& names = view->changes.class_names;
  const auto frames = FrameSource::of(dataset);
  if (!frames) {
    const ImageSource& set = *view->source;
    return std::make_shared<ImageSource>(read, view->shown(set.shape()), view->labels(), names, set.folder());
  }
  std::vector<ImageShape> shapes;
  for (const int64_t sample : view->changes.samples) shapes.push_back(view->shown(frames->shape_of(sample)));
  const auto read_mask = [view, frames](int64_t index, std::span<std::uint8_t> mask) {
    frames->read_mask(view->changes.samples[index], mask);
    view->relabel(mask);
  };
  return std::make_shared<FrameSource>(std::move(shapes), names, read, read_mask);
}

}  // namespace

Dataset view_of(const Dataset& dataset, ViewChanges changes) {
  if (dataset.size() == 0) return dataset;
  if (changes.samples.empty()) {
    changes.samples.resize(dataset.size());
    std::iota(changes.samples.begin(), changes.samples.end(), 0);
  }
  if (changes.class_names.empty()) changes.class_names = dataset.class_names();
  const auto view = std::make_shared<SourceView>(SourceView{ImageSource::of(dataset), std::move(changes)});
  const std::shared_ptr<ImageSource> source = view_source(view, dataset);
  SampleOrigin origin = view->source->origin();
  origin.name = [view](int64_t index) { return view->source->name_of(view->changes.samples[index]); };
  if (origin.file)
    origin.file = [view](int64_t index) { return view->source->origin().file(view->changes.samples[index]); };
  if (origin.targets) {
    origin.targets = [view](int64_t index, std::span<std::uint8_t> bytes) {
      view->source->origin().targets(view->changes.samples[index], bytes);
    };
  }
  source->set_origin(std::move(origin));
  return ImageSource::to_dataset(source);
}

}  // namespace halftone::detail
