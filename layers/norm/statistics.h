// Launches that compute the batch statistics of a batch norm's input.
#pragma once

#include "layers/chain/chain.h"

namespace halftone::detail {

/// The first `known_channels` have their Moments in `table`. Those of the others are still in parts.
struct Measurements {
  Tensor table;  ///< Undefined if nothing is kept.
  int64_t known_channels = 0;
  Tensor partials;         ///< [the other channels, parts]; undefined if there are none.
  Tensor source_offset{};  ///< As in FinishNorm.
};

/// The partial moments of `chain`'s value, for a norm that is about to be appended to it.
Measurements measure(const Chain& chain);

/// The Moments of every channel, which also go into the table.
Tensor merge_moments(const Measurements& measured, float rows);

struct JoinedInput {
  Tensor source;  ///< On the tape in place of the concatenation.
  Measurements measured;
};

/// If `x` is a pending concatenation, adds its new parts to the buffer of its series, and if `measures`, measures the
/// channels that no norm has measured yet. The caller must then complete the table.
std::optional<JoinedInput> take_joined(const Tensor& x, bool measures);

}  // namespace halftone::detail
