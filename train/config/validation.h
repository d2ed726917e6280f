// Holding samples of a training split out for validation.
#pragma once

#include <halftone/data/dataset.h>

namespace halftone::train {

/// Picks that share of each class, or of the whole set if it has no labels, and returns the samples' names. A class
/// keeps at least one sample for training. The choice depends only on the seed and the names.
std::vector<std::string> choose_held_out(const Dataset& train, double fraction, std::uint64_t seed);

/// Moves the samples of these names from `data.train` into a validation split, which is the scored split of data that
/// has no other. Throws, naming `path`, if either part would be empty.
void hold_out(DataSplits& data, const std::vector<std::string>& names, const std::string& path);

/// The places in `train` of the samples that have one of these names.
std::vector<std::int64_t> samples_named(const Dataset& train, const std::vector<std::string>& names);

/// A hash of the inputs of the first few samples of these names. Names alone do not identify data: many sets have a
/// 0.png, and tensors have only numbers.
std::string digest_of(const Dataset& train, const std::vector<std::string>& names);

/// Empty if the data has none.
inline Dataset validation_split(const DataSplits& data) { return data.test_name == "val" ? data.test : data.val; }

}  // namespace halftone::train
