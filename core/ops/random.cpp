#include "core/ops/random.h"

#include <halftone/core/checkpoint.h>
#include <halftone/core/ops.h>
#include <halftone/core/runtime.h>

#include <array>

#include "core/comm/collective.h"
#include "core/io/state.h"
#include "core/kernels/generate.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/recorder.h"
#include "core/ops/copy.h"
#include "core/ops/create.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

struct Generators {
  std::uint64_t seed = 0;
  std::array<Tensor, 2> of_device;  ///< Made at first use.
};

Generators& generators() {
  static auto* const all = new Generators;
  return *all;
}

const Tensor& generator_of(Device device) {
  Tensor& generator = generators().of_device[static_cast<int>(device)];
  if (!generator.defined()) generator = to_device(RandomState{generators().seed, 0}, device);
  return generator;
}

void sample_into(std::string_view name, const Tensor& output, const Tensor& state, Sample kernel) {
  if (kernel.distribution != Distribution::Integer) require_floating(name, "result", output);
  kernel.count = output.numel();
  Launch launch(name, kernel);
  launch.read(launch->random, state);
  launch.write(launch->output, output);
  launch.run();
}

Tensor sample(std::string_view name, const Shape& shape, const TensorOptions& options, Distribution distribution,
              int64_t low = 0, std::uint64_t range = 1) {
  const DType dtype = distribution == Distribution::Integer ? DType::Int64 : DType::Float32;
  return create(shape, options, dtype, [&](const Tensor& output) {
    sample_into(name, output, draw_random_state(output.device()), {0, distribution, low, range, nullptr, {}});
  });
}

}  // namespace

Tensor detail::draw_random_state(Device device) {
  const Tensor& generator = generator_of(device);
  Tensor share = new_like(generator, DType::UInt8);
  Launch<AdvanceGenerator> launch("random_state");
  // The generator's own count is the same on every rank, so that any number of ranks can resume from it.
  constexpr int kDrawBits = 44;
  launch->first_stream = static_cast<std::uint64_t>(joined_rank()) << kDrawBits;
  launch.write(launch->generator, generator);
  launch.write(launch->share, share);
  launch.run();
  return share;
}

Tensor detail::fixed_noise(int64_t count, DType dtype, Device device) {
  Tensor noise = new_contiguous({count}, dtype, device);
  Sample kernel;
  kernel.distribution = Distribution::Normal;
  sample_into("noise", noise, to_device(RandomState{1, 0}, device), kernel);
  return noise;
}

void manual_seed(std::uint64_t seed) {
  forbid_in_capture("manual_seed", "seeding");
  generators().seed = seed;
  const RandomState start{seed, 0};
  // In place, because plans hold on to the generator.
  for (const Tensor& generator : generators().of_device) {
    if (generator.defined()) write_from_host(generator, &start);
  }
}

StateDict random_state_dict() {
  const auto draws_on = [](Device device) {
    return integer_entry(static_cast<int64_t>(from_device<RandomState>(generator_of(device)).stream));
  };
  return {{"seed", integer_entry(static_cast<int64_t>(generators().seed))},
          {"cpu_draws", draws_on(Device::CPU)},
          {"draws", draws_on(default_device())}};
}

void load_random_state_dict(const StateDict& state) {
  constexpr std::string_view kName = "load_random_state_dict";
  const auto seed = static_cast<std::uint64_t>(read_entry(kName, state, "seed", {}).item<int64_t>());
  const RandomState on_cpu{seed, static_cast<std::uint64_t>(read_count(kName, state, "cpu_draws"))};
  const RandomState on_default{seed, static_cast<std::uint64_t>(read_count(kName, state, "draws"))};
  manual_seed(seed);
  write_from_host(generator_of(Device::CPU), &on_cpu);
  write_from_host(generator_of(default_device()), &on_default);
}

Tensor rand(const Shape& shape, const TensorOptions& options) {
  return sample("rand", shape, options, Distribution::Uniform);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  return sample("randn", shape, options, Distribution::Normal);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options) {
  if (low >= high) fail("randint", "the range [{}, {}) is empty", low, high);
  return sample("randint", shape, options, Distribution::Integer, low,
                static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low));
}

}  // namespace halftone
