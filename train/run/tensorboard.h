// The bytes of TensorBoard's event files.
#pragma once

#include <span>

#include "train/base/record.h"

namespace halftone::train {

std::string tensorboard_header();
/// The scalars of a History's points and epochs, in order of their steps.
std::string tensorboard_events(std::span<const Record> points, std::span<const Record> epochs);

}  // namespace halftone::train
