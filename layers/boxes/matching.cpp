#include <halftone/core/ops.h>

#include "core/base/check.h"
#include "core/indexing/sort.h"
#include "core/launch/kernel_launch.h"
#include "core/ops/random.h"
#include "core/tensor/tensor_impl.h"
#include "layers/boxes/arguments.h"
#include "layers/boxes/matching_kernels.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kMatch = "match_boxes";

struct Paired {
  Tensor candidates;
  Tensor objects;
  Tensor valid_candidates;
  Tensor valid_objects;

  template <class Kernel>
  Launch<Kernel> start(std::string_view name, int64_t count) const {
    Launch<Kernel> launch(name);
    launch->count = count;
    launch->candidates_each = candidates.size(-2);
    launch->objects_each = objects.size(1);
    launch->candidate_stride = candidates.dim() == 3 ? candidates.size(1) : 0;
    launch.read(launch->candidates, candidates);
    launch.read(launch->objects, objects);
    launch.read(launch->valid_candidates.flags, valid_candidates);
    launch.read(launch->valid_objects.flags, valid_objects);
    return launch;
  }

  /// [N, G]
  Tensor best_overlaps() const {
    constexpr int64_t kStretch = 1024;
    const int64_t stretches = greater<int64_t>(ceil_div(candidates.size(-2), kStretch), 1);
    const Tensor best = new_contiguous({objects.size(0), objects.size(1), stretches}, DType::Float32, objects.device());
    auto launch = start<BestOverlaps>("best_overlaps", best.numel());
    launch->length = kStretch;
    launch->stretches = stretches;
    launch.write(launch->best, best);
    launch.run();
    return amax(best, {2});
  }
};

}  // namespace

Tensor match_boxes(const Tensor& candidates, const Tensor& objects, const MatchOptions& options) {
  Paired paired{as_boxes(kMatch, "candidates", candidates), as_boxes(kMatch, "objects", objects), {}, {}};
  if (objects.dim() != 3 ||
      (candidates.dim() != 2 && (candidates.dim() != 3 || candidates.size(0) != objects.size(0)))) {
    fail(kMatch, "candidates {} and objects {} must be [N, K, 4] or [K, 4], and [N, G, 4]", text_of(candidates.shape()),
         text_of(objects.shape()));
  }
  if (!(options.background_iou >= 0 && options.background_iou <= options.foreground_iou)) {
    fail(kMatch, "background_iou is {}, but must be from 0 to foreground_iou, {}", options.background_iou,
         options.foreground_iou);
  }
  Tensor matches = new_contiguous({objects.size(0), candidates.size(-2)}, DType::Int64, objects.device());
  paired.valid_candidates = as_validity(kMatch, "valid_candidates", options.valid_candidates, matches.shape());
  paired.valid_objects = as_validity(kMatch, "valid_objects", options.valid_objects, list_shape(objects));

  auto check = paired.start<CheckObjects>("check_objects", objects.numel() / 4);
  check.report(check->fault, "match_boxes: box {0} of image {1} has no area. It needs finite x0 < x1 and y0 < y1");
  check.run();

  auto launch = paired.start<MatchCandidates>(kMatch, matches.numel());
  launch->foreground = static_cast<float>(options.foreground_iou);
  launch->background = static_cast<float>(options.background_iou);
  if (options.keep_best) launch.read(launch->best, paired.best_overlaps());
  launch.write(launch->matches, matches);
  launch.run();
  return matches;
}

Tensor sample_matches(const Tensor& matches, int64_t count, const SampleOptions& options) {
  constexpr std::string_view kName = "sample_matches";
  require_defined(kName, "matches", matches);
  if (matches.dim() != 2) fail(kName, "the matches must be [N, K], but are {}", text_of(matches));
  if (count < 0 || count > kLongestSortedRow) fail(kName, "the count must be from 0 to 2^30, but is {}", count);
  if (!(options.foreground_fraction >= 0 && options.foreground_fraction <= 1)) {
    fail(kName, "the foreground fraction must be in [0, 1], but is {}", options.foreground_fraction);
  }
  const Tensor keys = new_contiguous({2 * matches.size(0), matches.size(1)}, DType::Int64, matches.device());
  Launch<SampleKeys> draw(kName, {.count = matches.numel(), .length = matches.size(1)});
  draw.read(draw->matches, as_integers(kName, "matches", matches, matches.shape()));
  if (options.random) draw.read(draw->random, draw_random_state(matches.device()));
  draw.write(draw->keys, keys);
  draw.run();

  Tensor positions = new_contiguous({matches.size(0), count}, DType::Int64, matches.device());
  Launch<JoinSamples> join(
      kName, {.count = positions.numel(),
              .wanted = count,
              .kept = static_cast<int>(lesser(count, matches.size(1))),
              .most_foreground = static_cast<int>(static_cast<double>(count) * options.foreground_fraction)});
  join.read(join->keys, largest_keys(kName, keys, join->kept));
  join.write(join->positions, positions);
  join.run();
  return positions;
}

}  // namespace halftone
