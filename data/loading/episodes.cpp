#include <halftone/core/ops.h>
#include <halftone/data/episodes.h>

#include "core/base/check.h"
#include "core/comm/collective.h"
#include "core/launch/kernel_launch.h"
#include "data/augment/episode_kernels.h"
#include "data/loading/device_images.h"
#include "data/loading/episode_sampler.h"

namespace halftone {

struct EpisodeLoader::State {
  detail::EpisodeSampler sampler;
  std::int64_t batch_size;
  Tensor levels;
  Tensor pixels;
};

EpisodeLoader::EpisodeLoader(const Dataset& dataset, const EpisodeOptions& options) {
  const detail::EpisodeSampler sampler(dataset, options);
  detail::check_normalization("EpisodeLoader", options.normalization, dataset.channels());
  state_ = std::make_shared<State>(
      State{sampler, options.batch_size,
            detail::normalized_levels(options.normalization, dataset.channels(), sampler.device()),
            detail::upload_whole_set(*detail::ImageSource::of(dataset), sampler.device())});
}

Batch EpisodeLoader::batch(std::int64_t index) const {
  if (index < 0) detail::fail("EpisodeLoader", "batch {} is negative", index);
  const auto& [sampler, batch_size, levels, pixels] = *state_;
  const auto [first, end] = detail::share_of(batch_size);
  const detail::EpisodeSampler::Drawn drawn = sampler.draw(index * batch_size + first, index * batch_size + end);

  Shape shape = drawn.samples.shape();
  shape.insert(shape.end(), pixels.shape().begin() + 1, pixels.shape().end());
  const Tensor images = empty(shape, {.device = sampler.device()});
  detail::Launch<detail::AssembleEpisodes> assemble("assemble_episodes", {.count = images.numel() / pixels.size(3),
                                                                          .channels = pixels.size(3),
                                                                          .height = pixels.size(1),
                                                                          .width = pixels.size(2)});
  assemble.read(assemble->samples, drawn.samples);
  assemble.read(assemble->turns, drawn.turns);
  assemble.read(assemble->pixels, pixels);
  assemble.read(assemble->levels, levels);
  assemble.write(assemble->images, images);
  assemble.run();
  return {images.permute({0, 1, 2, 5, 3, 4}), drawn.labels};
}

}  // namespace halftone
