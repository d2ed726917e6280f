#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace halftone {

/// Where a step's time goes. The launches are timed one after another, so they add up to more than the step takes as a
/// graph, in which some overlap.
struct Profile {
  /// One kernel, library call, copy or collective.
  struct Launch {
    std::string name;
    std::string layer;  ///< The path of the module that made it; empty outside any.
    std::string route;  ///< What autotuning chose for it, if there was a choice.
    double milliseconds = 0;
    /// The longer of the time to move its bytes at the memory's nominal bandwidth, and the time for its arithmetic at
    /// the measured rate of a large GEMM of its type. 0 on the CPU.
    double floor_milliseconds = 0;
    std::int64_t bytes = 0;  ///< That it reads and writes. Of a collective: the size of its message.
    double flops = 0;        ///< Counted for convolutions, matrix products and attention.
    std::string collective;  ///< Which one it is; empty for other launches.
    bool overlaps = false;   ///< In the graph it runs beside the main stream.
  };

  std::vector<Launch> launches;  ///< In order.
};

/// Times each launch that `step` makes on this thread, captured or not. `step` really runs, 15 times on a GPU and twice
/// on the CPU, and should make the same launches each time: with gradient accumulation, let it cover a whole window.
Profile profile(const std::function<void()>& step);

/// Two tables, with the launches added up by name and by layer, the slowest first.
std::string to_string(const Profile& profile);

}  // namespace halftone
