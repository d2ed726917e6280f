// The random choices behind AugmentOptions and CropOptions, made on the host. Each is a function of an epoch's random
// state and a sample, and has torchvision's distribution.
#pragma once

#include <halftone/data/loader.h>

#include "core/kernels/philox.h"
#include "data/augment/assemble_frames.h"
#include "data/augment/erase_and_mix.h"
#include "data/augment/resize.h"

namespace halftone::detail {

struct SampleRandom {
  RandomState epoch;
  int64_t sample = 0;
};

inline bool augments(const AugmentOptions& options) { return options != AugmentOptions(); }
inline bool mixes(const AugmentOptions& options) { return options.mixup > 0 || options.cutmix > 0; }

/// The size of an epoch's images, for a set of this shape.
BatchSize batch_size_in(int64_t epoch, const AugmentOptions& options, const ImageShape& set);

/// In the upright image.
ResizedCrop draw_crop(const ImageShape& image, const BatchSize& size, const AugmentOptions& options,
                      const SampleRandom& random);

/// How many of a record's edits are used.
int edit_rounds(const AugmentOptions& options);
/// Fills in the edits and the erased box.
void draw_edits(const BatchSize& size, const AugmentOptions& options, const SampleRandom& random, PhotoRecord& record);

/// A policy picks one of so many operations, which are in torchvision's order.
constexpr int kPolicyOperations = 14;
/// And one of so many strengths.
constexpr int kPolicyMagnitudes = 31;
Edit policy_edit(AugmentPolicy policy, int operation, int magnitude, bool is_negated, const BatchSize& size);

/// For the batch that starts with this sample.
Mixing draw_mixing(const BatchSize& size, const AugmentOptions& options, const SampleRandom& random);
/// CutMix's box around a pixel, for a draw `lambda` from its beta distribution.
Mixing cut_mixing(const BatchSize& size, double lambda, int y, int x);

/// Scales an image with a mask or objects by a random factor from `usual`, and places a crop of the size `window` in
/// it. The caller sets the offset.
FrameView draw_view(const ImageShape& stored, const ImageShape& usual, const ImageShape& window,
                    const CropOptions& crop, bool may_mirror, const SampleRandom& random);

}  // namespace halftone::detail
