// Kernels that match candidates (anchors or proposals) to ground-truth objects by IoU, and sample the matches.
#pragma once

#include <halftone/layers/boxes.h>

#include "core/kernels/fault.h"
#include "core/kernels/generic.h"
#include "core/kernels/philox.h"
#include "core/kernels/reorder/sort.h"
#include "layers/boxes/box.h"

namespace halftone::detail {

struct Pairing {
  int64_t count = 0;
  int64_t candidates_each = 0;
  int64_t objects_each = 0;
  int64_t candidate_stride = 0;  ///< From image to image; 0 where they share their candidates.
  const Box* candidates = nullptr;
  const Box* objects = nullptr;
  Validity valid_candidates;
  Validity valid_objects;
};

struct CheckObjects : Pairing {
  Fault fault;

  HT_PORTABLE void operator()(int64_t index) const {
    if (valid_objects[index] && !objects[index].has_area()) fault.raise(index % objects_each, index / objects_each);
  }
};

/// A row is one object against `length` consecutive candidates, and gives their largest IoU.
struct BestOverlaps : Pairing {
  int64_t length = 0;
  int64_t stretches = 0;
  float* best = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const int64_t object = index / stretches;
    const int64_t image = object / objects_each;
    const int64_t first = index % stretches * length;
    const int64_t end = valid_objects[object] ? lesser(first + length, candidates_each) : 0;
    const Box own = objects[object];
    float most = 0;
    HT_UNROLL_SOME
    for (int64_t i = first + team.lane(); i < end; i += Team::kSize) {
      if (valid_candidates[image * candidates_each + i])
        most = greater(most, overlap(own, candidates[image * candidate_stride + i]));
    }
    most = team.reduce(most, Largest{});
    if (team.lane() == 0) best[index] = most;
  }
};

struct MatchCandidates : Pairing {
  float foreground = 0;
  float background = 0;
  const float* best = nullptr;  ///< Each object's largest IoU. Null without MatchOptions::keep_best.
  int64_t* matches = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / candidates_each;
    const Box own = candidates[image * candidate_stride + index % candidates_each];
    float most = -1;
    int64_t match = kBackground;
    bool is_best_of_some = false;
    for (int64_t i = 0, object = image * objects_each; i < objects_each; ++i, ++object) {
      if (!valid_objects[object]) continue;
      const float share = overlap(objects[object], own);
      if (share > most) match = i;
      most = greater(most, share);
      is_best_of_some |= best != nullptr && share > 0 && share == best[object];
    }
    if (most < foreground && !is_best_of_some) match = most < background ? kBackground : kUndecided;
    matches[index] = valid_candidates[index] ? match : kUndecided;
  }
};

/// Writes random sort keys [images, 2, candidates] for foreground and background. The top k of a row are a sample.
struct SampleKeys {
  int64_t count = 0;
  int64_t length = 0;
  const int64_t* matches = nullptr;
  const RandomState* random = nullptr;  ///< Null to take them in order.
  int64_t* keys = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / length;
    const int64_t position = index % length;
    // Not by `index`, which would make the draw depend on the padding.
    const int rank = random != nullptr ? static_cast<int>(random->bits(image << 32 | position).word[0] >> 1) : 0;
    keys[2 * image * length + position] = sort_key(matches[index] >= 0 ? rank : kNoRank, position);
    keys[(2 * image + 1) * length + position] = sort_key(matches[index] == kBackground ? rank : kNoRank, position);
  }
};

struct JoinSamples {
  int64_t count = 0;
  int64_t wanted = 0;
  int kept = 0;
  int most_foreground = 0;
  const int64_t* keys = nullptr;  ///< [images, 2, kept]
  int64_t* positions = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t* own = keys + index / wanted * 2 * kept;
    const int foreground = count_above(own, lesser(kept, most_foreground), sort_key(kNoRank, 0));
    const int64_t place = index % wanted;
    const int64_t source = place < foreground ? place : kept + place - foreground;
    positions[index] = source < 2 * kept && rank_in(own[source]) != kNoRank ? position_in(own[source]) : -1;
  }
};

}  // namespace halftone::detail
