#include "data/loading/episode_sampler.h"

#include <halftone/core/ops.h>

#include <numeric>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "data/augment/episode_kernels.h"
#include "data/opening/open_dataset.h"
#include "data/sources/image_source.h"

namespace halftone::detail {
namespace {

/// Between the Philox streams of random ops, which count up from 0, and those of Sampler.
constexpr std::uint64_t kEpisodeStreams = std::uint64_t{1} << 62;

int64_t orientations(const EpisodeOptions& options) { return options.rotations ? 4 : 1; }

}  // namespace

void require_episodes(const Dataset& dataset, const EpisodeOptions& options, const std::string& subject) {
  if (options.ways < 2 || options.shots < 1 || options.batch_size < 1) {
    fail(subject, "ways, shots and batch_size are {}, {} and {}; they must be at least 2, 1 and 1", options.ways,
         options.shots, options.batch_size);
  }
  if (dataset.has_masks()) fail(subject, "has a mask for each image, and episodes need a class for each");
  if (dataset.has_objects()) fail(subject, "has objects in its images, and episodes need a class for each image");
  const std::string& folder = ImageSource::of(dataset)->folder();
  const std::string& whole = folder.empty() ? subject : folder;
  const std::vector<std::string>& names = dataset.class_names();
  if (options.rotations && dataset.height() != dataset.width()) {
    fail(whole, "rotations need square images, and these are {}x{}", dataset.height(), dataset.width());
  }
  if (std::ssize(names) * orientations(options) < options.ways) {
    fail(whole, "has {} classes{}, and a {}-way episode needs {}", std::ssize(names) * orientations(options),
         options.rotations ? " with its rotations" : "", options.ways, options.ways);
  }
  const std::vector<int64_t> counts = count_classes(dataset.labels(), names.size());
  const auto fewest = std::min_element(counts.begin(), counts.end());
  if (*fewest <= options.shots) {
    const std::string& name = names[fewest - counts.begin()];
    fail(folder.empty() ? fmt::format("{}, class '{}'", subject, name) : Folder(folder).path_of(name),
         "has {} image(s), and an episode needs {} shot(s) and a query from each class", *fewest, options.shots);
  }
}

EpisodeSampler::EpisodeSampler(const Dataset& dataset, const EpisodeOptions& options) : options_(options) {
  require_episodes(dataset, options, "EpisodeLoader");
  const std::vector<int64_t>& labels = dataset.labels();
  std::vector<int64_t> starts = count_classes(labels, dataset.class_names().size() + 1);
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), int64_t{0});
  class_starts_ = tensor(starts, {.device = options.device});
  std::vector<int64_t> by_class(labels.size());
  for (int64_t sample = 0; sample < dataset.size(); ++sample) by_class[starts[labels[sample]]++] = sample;
  by_class_ = tensor(by_class, {.device = options.device});
}

EpisodeSampler::Drawn EpisodeSampler::draw(int64_t first, int64_t end) const {
  const TensorOptions integers{.dtype = DType::Int64, .device = device()};
  const Shape shape{end - first, options_.ways, options_.shots + 1};
  Drawn drawn{empty(shape, integers), empty(shape, integers), empty({end - first, options_.ways}, integers)};
  Launch<DrawEpisodes> launch("draw_episodes", {.count = drawn.samples.numel(),
                                                .ways = options_.ways,
                                                .images_per_way = options_.shots + 1,
                                                .classes = class_starts_.numel() - 1,
                                                .orientations = orientations(options_),
                                                .first_episode = {options_.seed, kEpisodeStreams + first}});
  launch.read(launch->by_class, by_class_);
  launch.read(launch->class_starts, class_starts_);
  launch.write(launch->samples, drawn.samples);
  launch.write(launch->turns, drawn.turns);
  launch.write(launch->labels, drawn.labels);
  launch.run();
  return drawn;
}

}  // namespace halftone::detail
