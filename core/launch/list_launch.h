#pragma once

#include "core/kernels/tensor_list.h"
#include "core/launch/kernel_launch.h"

namespace halftone::detail {

/// Launches a TensorList kernel over `items` as few times as its capacity allows. `prepare(launch)` sets what all
/// entries share, and `add(launch, item)` appends one entry.
template <class Kernel, class Items, class Prepare, class Add>
void launch_over(std::string_view name, const Items& items, const Prepare& prepare, const Add& add) {
  for (auto item = items.begin(); item != items.end();) {
    Launch<Kernel> launch(name);
    prepare(launch);
    while (item != items.end() && !launch->is_full()) add(launch, *item++);
    launch.run();
  }
}

}  // namespace halftone::detail
