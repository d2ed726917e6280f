#include "core/ops/random.h"

#include <halftone/core/ops.h>
#include <halftone/core/runtime.h>

#include <array>

#include "core/comm/collective.h"
#include "core/kernels/generate.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/recorder.h"
#include "core/ops/copy.h"
#include "core/ops/create.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

struct Generator {
  std::mutex mutex;
  std::uint64_t seed = 0;
  std::array<Tensor, 2> of_device;  ///< Made at first use.
};

const std::shared_ptr<Generator>& current_generator() {
  static const auto* const shared = new std::shared_ptr(std::make_shared<Generator>());
  const auto& own = per_thread<std::shared_ptr<Generator>>();
  return own ? own : *shared;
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
  if (is_tracing() && distribution != Distribution::Integer)
    return traced(name, {shape}, [&] { return sample(name, shape, options, distribution); });
  const DType dtype = distribution == Distribution::Integer ? DType::Int64 : DType::Float32;
  return create(shape, options, dtype, [&](const Tensor& output) {
    sample_into(name, output, draw_random_state(output.device()), {0, distribution, low, range, nullptr, {}});
  });
}

}  // namespace

Tensor detail::generator_on(Device device) {
  const std::shared_ptr<Generator>& generator = current_generator();
  if (Recorder* recorder = Recorder::active()) {
    recorder->note_read(generator.get(), generator, [seen = generator.get()] {
      return current_generator().get() == seen ? Guard::Holds : Guard::Differs;
    });
  }
  const std::scoped_lock lock(generator->mutex);
  Tensor& state = generator->of_device[static_cast<int>(device)];
  if (!state.defined()) {
    const RunNow lasting;
    state = to_device(RandomState{generator->seed, 0}, device);
    TensorImpl::of(state).storage->takes_turns = true;
  }
  return state;
}

Tensor detail::draw_random_state(Device device) {
  const Tensor generator = generator_on(device);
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
  Generator& generator = *current_generator();
  const std::scoped_lock lock(generator.mutex);
  generator.seed = seed;
  const RandomState start{seed, 0};
  // In place, because plans hold on to the state.
  for (const Tensor& state : generator.of_device) {
    if (state.defined()) write_from_host(state, &start);
  }
}

void seed_this_thread(std::uint64_t seed) {
  forbid_in_capture("seed_this_thread", "seeding");
  auto& own = per_thread<std::shared_ptr<Generator>>();
  if (!own) own = std::make_shared<Generator>();
  manual_seed(seed);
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

Tensor randperm(int64_t count, const TensorOptions& options) {
  if (count < 0) fail("randperm", "the count is negative: {}", count);
  // With 63 random bits each, two keys are practically never equal.
  const Tensor keys = randint(0, INT64_MAX, {count}, {.device = options.device});
  return create({count}, options, DType::Int64, [&](const Tensor& output) { copy_into(output, sort(keys).indices); });
}

}  // namespace halftone
