// Which samples make up a loader's batches.
#pragma once

#include <halftone/data/loader.h>

#include <map>

#include "core/kernels/philox.h"

namespace halftone::detail {

/// 0, 1, ..., count - 1.
std::vector<int64_t> in_order(int64_t count);

class Sampler {
 public:
  Sampler(int64_t size, LoaderOptions options) : size_(size), options_(std::move(options)) {}

  /// Positions in an epoch's order.
  struct Range {
    int64_t first;
    int64_t count;
  };

  int64_t batches() const;
  Range whole_batch(int64_t index) const;
  Range own_part(int64_t index) const;
  /// Valid until the next call of this or of samples().
  const std::vector<int64_t>& order(int64_t epoch);
  /// The samples in this rank's part of a batch.
  std::vector<int64_t> samples(int64_t epoch, int64_t index);
  /// To be indexed by sample, so that neither order nor batch size changes the augmentation.
  /// Consecutive epochs have consecutive Philox streams.
  RandomState augmentation(int64_t epoch) const;

 private:
  int64_t size_;
  LoaderOptions options_;
  std::map<int64_t, std::vector<int64_t>> orders_;  ///< By epoch. Prefetching needs the next epoch's too.
};

}  // namespace halftone::detail
