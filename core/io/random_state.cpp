// The random generator as part of a checkpoint.
#include <halftone/core/checkpoint.h>
#include <halftone/core/runtime.h>

#include "core/io/state.h"
#include "core/kernels/philox.h"
#include "core/ops/copy.h"
#include "core/ops/random.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

StateDict random_state_dict() {
  const auto on_cpu = from_device<RandomState>(generator_on(Device::CPU));
  const auto on_default = from_device<RandomState>(generator_on(default_device()));
  return {{"seed", integer_entry(static_cast<int64_t>(on_cpu.seed))},
          {"cpu_draws", integer_entry(static_cast<int64_t>(on_cpu.stream))},
          {"draws", integer_entry(static_cast<int64_t>(on_default.stream))}};
}

void load_random_state_dict(const StateDict& state) {
  constexpr std::string_view kName = "load_random_state_dict";
  const auto seed = static_cast<std::uint64_t>(read_entry(kName, state, "seed", {}).item<int64_t>());
  const RandomState on_cpu{seed, static_cast<std::uint64_t>(read_count(kName, state, "cpu_draws"))};
  const RandomState on_default{seed, static_cast<std::uint64_t>(read_count(kName, state, "draws"))};
  manual_seed(seed);
  write_from_host(generator_on(Device::CPU), &on_cpu);
  write_from_host(generator_on(default_device()), &on_default);
}

}  // namespace halftone
