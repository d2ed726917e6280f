// `halftone data show`: a picture of one training batch.
#pragma once

#include "train/setup/run_config.h"

namespace halftone::train {

struct ShowOptions {
  TrainOptions training;  ///< Without a model, one is chosen by the kind of data.
  std::optional<std::int64_t> count;
  std::string out = "samples.png";
};

/// Writes the picture, and returns `model`, `samples`, `shape` and `out`.
Record show_samples(const ShowOptions& options, const Warn& warn);

}  // namespace halftone::train
