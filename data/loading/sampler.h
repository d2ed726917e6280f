// Which samples make up a loader's batches.
#pragma once

#include <halftone/data/loader.h>

#include <map>

#include "core/kernels/philox.h"

namespace halftone::detail {

/// 0, 1, ..., count - 1.
std::vector<int64_t> in_order(int64_t count);

/// An epoch's random state. It is indexed by sample, so that neither order nor batch size changes the augmentation.
/// Consecutive epochs have consecutive Philox streams.
RandomState augmentation_state(std::uint64_t seed, int64_t epoch);

class BatchOrder {
 public:
  virtual ~BatchOrder() = default;

  /// The public class's name, for messages.
  virtual const char* loader() const = 0;
  virtual bool shuffles() const = 0;
  /// In an epoch.
  virtual int64_t batches() const = 0;
  /// Those in this rank's part of a batch.
  virtual std::vector<int64_t> samples(int64_t epoch, int64_t index) = 0;
};

class Sampler final : public BatchOrder {
 public:
  Sampler(int64_t size, LoaderOptions options) : size_(size), options_(std::move(options)) {}

  /// Positions in an epoch's order.
  struct Range {
    int64_t first;
    int64_t count;
  };

  const char* loader() const override { return "DataLoader"; }
  bool shuffles() const override { return options_.shuffle; }
  int64_t batches() const override;
  Range whole_batch(int64_t index) const;
  Range own_part(int64_t index) const;
  /// Valid until the next call of this or of samples().
  const std::vector<int64_t>& order(int64_t epoch);
  std::vector<int64_t> samples(int64_t epoch, int64_t index) override;

 private:
  int64_t size_;
  LoaderOptions options_;
  std::map<int64_t, std::vector<int64_t>> orders_;  ///< By epoch. Prefetching needs the next epoch's too.
};

}  // namespace halftone::detail
