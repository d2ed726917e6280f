#include <halftone/core/ops.h>
#include <halftone/core/runtime.h>
#include <halftone/data/scenes.h>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "data/augment/draws.h"
#include "data/augment/scene_kernels.h"
#include "data/loading/batch_stream.h"
#include "data/loading/device_images.h"
#include "data/loading/frame_cache.h"
#include "data/loading/scene_sampler.h"

namespace halftone {
namespace detail {
namespace {

constexpr const char* kLoaderName = "SceneLoader";

/// Lays scenes out as scene_kernels.h says.
class SceneFrames {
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

  int64_t size() const { return source_->size(); }
  int64_t frame_bytes(int64_t index) const {
    const int64_t planes = has_masks_ ? ceil_div<int64_t>(objects_[index], kObjectsPerPlane) : 0;
    return image_offset(index) + shape_of(index).bytes() + planes * shape_of(index).pixels();
  }

  void read_frame(int64_t index, std::uint8_t* frame) const {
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

/// A record is a FrameView, and a payload is a frame. The `sampler` must outlive the reader.
SampleReader scene_reader(const std::shared_ptr<const SceneFrames>& frames, const SceneSampler& sampler,
                          const SceneOptions& options) {
  const auto cache = std::make_shared<FrameCache>(
      frames->size(), [frames](int64_t index, std::uint8_t* frame) { frames->read_frame(index, frame); },
      options.cache_bytes);
  const auto read = [frames, cache, &sampler, options](const SampleSlot& slot) {
    const int64_t sample = slot.sample();
    const SampleSlot::Payload frame = slot.claim(frames->frame_bytes(sample));
    cache->read(sample, frame.bytes);
    const ImageShape& shape = frames->shape_of(sample);
    const RandomState random = augmentation_state(options.seed, slot.epoch());
    FrameView view = draw_view(shape, scaled_shape(shape, options), sampler.padded_for(sample), options.crop, false,
                               {random, sample});
    view.offset = frame.offset + frames->image_offset(sample);
    view.mirrored = options.flip && (random.bits(sample).word[0] & 1) != 0 ? 1 : 0;
    view.objects = static_cast<int>(frames->objects(sample));
    slot.store(view);
  };
  return {sizeof(FrameView), read};
}

}  // namespace
}  // namespace detail

using detail::fail;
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
        stream(detail::scene_reader(frames, sampler, given), device) {
    detail::check_normalization(kLoaderName, given.normalization, dataset.channels());
    levels = detail::normalized_levels(given.normalization, dataset.channels(), device);
  }

  SceneOptions options;
  Device device;
  detail::SceneSampler sampler;
  std::shared_ptr<const detail::SceneFrames> frames;
  int64_t planes;
  detail::BatchStream stream;
  Tensor levels;
};

SceneLoader::SceneLoader(const Dataset& dataset, const SceneOptions& options)
    : state_(std::make_shared<State>(dataset, options)) {}

int64_t SceneLoader::size() const { return state_->sampler.batches(); }

SceneBatch SceneLoader::batch(int64_t epoch, int64_t index) {
  if (epoch < 0) fail(kLoaderName, "epoch {} is negative", epoch);
  if (index < 0 || index >= size()) fail(kLoaderName, "there is no batch {}: an epoch has {}", index, size());
  State& state = *state_;
  const detail::Claim claim(kLoaderName, &state, detail::Access::Write, "this loader");
  const detail::SceneSampler::Draw draw = state.sampler.epoch(epoch)[index];
  const Tensor block = state.stream.fetch(state.sampler, epoch, index).block;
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
    launch.read(launch->views, block);
    launch.read(launch->frames, block);
    launch.run();
  };

  Launch<detail::AssembleFrames> images(
      "assemble_frames",
      {.count = count * height * width, .channels = static_cast<int>(channels), .height = height, .width = width});
  images.read(images->levels, state.levels);
  images.write(images->images, made.images);
  run_on_frames(images);

  Launch<detail::AssembleObjects> objects("assemble_objects", {.count = count * capacity,
                                                               .capacity = capacity,
                                                               .height = static_cast<int>(height),
                                                               .width = static_cast<int>(width)});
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
