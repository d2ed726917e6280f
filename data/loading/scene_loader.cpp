#include <halftone/core/ops.h>
#include <halftone/core/runtime.h>
#include <halftone/data/scenes.h>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/recorder.h"
#include "data/augment/scene_kernels.h"
#include "data/loading/device_images.h"
#include "data/loading/frame_stream.h"
#include "data/loading/scene_sampler.h"

namespace halftone {
namespace detail {
namespace {

constexpr const char* kLoaderName = "SceneLoader";

/// Lays scenes out as scene_kernels.h says.
class SceneFrames final : public Frames {
 public:
  SceneFrames(std::shared_ptr<const SceneSource> source, bool has_masks)
      : source_(std::move(source)), has_masks_(has_masks) {
    if (has_masks) source_->require_masks();
    for (const Scene& scene : source_->scenes()) {
      objects_.push_back(std::count_if(scene.objects.begin(), scene.objects.end(),
                                       [&](const SceneObject& object) { return object.trains(scene.shape); }));
      constexpr int64_t kMostMaskBits = int64_t{1} << 34;
      if (has_masks && objects_.back() * scene.shape.pixels() > kMostMaskBits) {
        fail(scene.path, "has {} objects on {} pixels. With masks, the limit for their product is {}", objects_.back(),
             scene.shape.pixels(), kMostMaskBits);
      }
    }
  }

  const ImageShape& shape_of(int64_t index) const { return source_->shape_of(index); }
  int64_t objects(int64_t index) const { return objects_[index]; }
  int64_t image_offset(int64_t index) const { return objects_[index] * int64_t{sizeof(FrameObject)}; }
  int64_t most_planes() const {
    return std::max<int64_t>(ceil_div<int64_t>(*std::max_element(objects_.begin(), objects_.end()), kObjectsPerPlane),
                             1);
  }

  int64_t frame_count() const override { return source_->size(); }
  int64_t frame_bytes(int64_t index) const override {
    constexpr int64_t kAlignment = alignof(FrameObject);
    const int64_t planes = has_masks_ ? ceil_div<int64_t>(objects_[index], kObjectsPerPlane) : 0;
    const int64_t bytes = image_offset(index) + shape_of(index).bytes() + planes * shape_of(index).pixels();
    return ceil_div(bytes, kAlignment) * kAlignment;
  }

  void read_frame(int64_t index, std::uint8_t* frame) const override {
    const ImageShape& shape = shape_of(index);
    source_->read(index, frame + image_offset(index));
    std::uint8_t* planes = frame + image_offset(index) + shape.bytes();
    std::fill(planes, frame + frame_bytes(index), 0);
    int64_t place = 0;
    for (const SceneObject& object : source_->scenes()[index].objects) {
      if (!object.trains(shape)) continue;
      const auto [left, top, width, height] = object.box_inside(shape);
      const FrameObject stored{static_cast<float>(left), static_cast<float>(top), static_cast<float>(left + width),
                               static_cast<float>(top + height), static_cast<int>(object.label)};
      std::memcpy(frame + place * sizeof(stored), &stored, sizeof(stored));
      if (has_masks_) {
        std::uint8_t* plane = planes + place / kObjectsPerPlane * shape.pixels();
        const int bit = 1 << place % kObjectsPerPlane;
        object.mask(shape).for_each_pixel(shape.height, shape.width, [&](int64_t pixel) { plane[pixel] |= bit; });
      }
      ++place;
    }
  }

 private:
  std::shared_ptr<const SceneSource> source_;
  bool has_masks_;
  std::vector<int64_t> objects_;  ///< Of each scene, without those that do not train.
};

}  // namespace
}  // namespace detail

using detail::fail;
using detail::FrameView;
using detail::kLoaderName;
using detail::Launch;
using std::int64_t;

struct SceneLoader::State {
  State(const Dataset& dataset, const SceneOptions& given)
      : options(given),
        device(given.device ? *given.device : default_device()),
        sampler(dataset, given),
        frames(std::make_shared<detail::SceneFrames>(detail::SceneSource::of(dataset), given.masks)),
        planes(frames->most_planes()),
        stream(frames, given.cache_bytes, device) {
    detail::check_normalization(kLoaderName, given.normalization, dataset.channels());
    levels = detail::normalized_levels(given.normalization, dataset.channels(), device);
  }

  /// Those of a whole epoch are uploaded at once, so that a batch does not wait for the device.
  Tensor views_of(int64_t epoch, int64_t index);
  std::vector<detail::FrameStream::Samples> upcoming(int64_t epoch, int64_t index);

  SceneOptions options;
  Device device;
  detail::SceneSampler sampler;
  std::shared_ptr<const detail::SceneFrames> frames;
  int64_t planes;
  detail::FrameStream stream;
  Tensor levels;

  std::optional<int64_t> viewed_epoch;
  std::vector<int64_t> first_views;  ///< Of each batch, and the end.
  Tensor device_views;
};

Tensor SceneLoader::State::views_of(int64_t epoch, int64_t index) {
  if (viewed_epoch != epoch) {
    viewed_epoch.reset();
    std::vector<FrameView> views;
    first_views = {0};
    for (const detail::SceneSampler::Draw& draw : sampler.epoch(epoch)) {
      int64_t offset = 0;
      for (const int64_t sample : draw.samples) {
        const detail::ImageShape& shape = frames->shape_of(sample);
        const detail::ImageShape scaled = detail::scaled_shape(shape, options);
        const bool is_mirrored = options.flip && (sampler.augmentation(epoch).bits(sample).word[0] & 1) != 0;
        views.push_back({.offset = offset + frames->image_offset(sample),
                         .height = static_cast<int>(shape.height),
                         .width = static_cast<int>(shape.width),
                         .scaled_height = static_cast<int>(scaled.height),
                         .scaled_width = static_cast<int>(scaled.width),
                         .mirrored = is_mirrored ? 1 : 0,
                         .objects = static_cast<int>(frames->objects(sample))});
        offset += frames->frame_bytes(sample);
      }
      first_views.push_back(std::ssize(views));
    }
    device_views = from_memory(views.data(), DType::UInt8, {std::ssize(views), sizeof(FrameView)}, {.device = device});
    viewed_epoch = epoch;
  }
  return device_views.slice(0, first_views[index], first_views[index + 1]);
}

std::vector<detail::FrameStream::Samples> SceneLoader::State::upcoming(int64_t epoch, int64_t index) {
  const int64_t own_images = std::ssize(sampler.epoch(epoch)[index].samples);
  return detail::FrameStream::upcoming(index, sampler.batches(), own_images, options.shuffle, [&](int64_t next) {
    return sampler.epoch(epoch + next / sampler.batches())[next % sampler.batches()].samples;
  });
}

SceneLoader::SceneLoader(const Dataset& dataset, const SceneOptions& options)
    : state_(std::make_shared<State>(dataset, options)) {}

int64_t SceneLoader::size() const { return state_->sampler.batches(); }

SceneBatch SceneLoader::batch(int64_t epoch, int64_t index) {
  if (epoch < 0) fail(kLoaderName, "epoch {} is negative", epoch);
  if (index < 0 || index >= size()) fail(kLoaderName, "there is no batch {}: an epoch has {}", index, size());
  if (detail::Recorder::active() != nullptr) {
    fail(kLoaderName, "a captured step would repeat one batch for ever. Give it the batch as its arguments");
  }
  State& state = *state_;
  const detail::Claim claim(kLoaderName, &state, detail::Access::Write, "this loader");
  const detail::SceneSampler::Draw draw = state.sampler.epoch(epoch)[index];
  const Tensor views = state.views_of(epoch, index);
  const Tensor frames = state.stream.fetch(state.upcoming(epoch, index));
  const auto [channels, height, width] = draw.padded;
  const int64_t count = std::ssize(draw.samples);
  const int64_t capacity = state.planes * detail::kObjectsPerPlane;
  const auto make = [&](const Shape& shape, DType dtype) {
    return empty(shape, {.dtype = dtype, .device = state.device});
  };
  SceneBatch made{make({count, height, width, channels}, DType::Float32).permute({0, 3, 1, 2}),
                  make({count, 2}, DType::Float32),
                  make({count, capacity, 4}, DType::Float32),
                  make({count, capacity}, DType::Int64),
                  state.options.masks ? make({count, state.planes, height, width}, DType::UInt8) : Tensor(),
                  draw.samples};
  const auto run_on_frames = [&](auto& launch) {
    launch.read(launch->views, views);
    launch.read(launch->frames, frames);
    launch.run();
  };

  Launch<detail::AssembleFrames> images(
      "assemble_frames",
      {.count = count * height * width, .channels = static_cast<int>(channels), .height = height, .width = width});
  images.read(images->levels, state.levels);
  images.write(images->images, made.images);
  run_on_frames(images);

  Launch<detail::AssembleObjects> objects("assemble_objects", {.count = count * capacity, .capacity = capacity});
  objects.write(objects->sizes, made.sizes);
  objects.write(objects->boxes, made.boxes);
  objects.write(objects->labels, made.labels);
  run_on_frames(objects);
  if (!state.options.masks) return made;

  Launch<detail::AssembleObjectMasks> masks("assemble_object_masks", {.count = images->count,
                                                                      .channels = images->channels,
                                                                      .planes = static_cast<int>(state.planes),
                                                                      .height = height,
                                                                      .width = width});
  masks.write(masks->masks, made.masks);
  run_on_frames(masks);
  return made;
}

}  // namespace halftone
