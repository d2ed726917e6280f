#pragma once

#include <halftone/train/task.h>

namespace halftone::train {

// The kinds of task that need nothing but a loss and metrics, written as a user would write them.
Task multi_label_task();
Task regression_task();

}  // namespace halftone::train
