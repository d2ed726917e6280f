// Tensors of more than 2^31 elements, against the same ops on one image at a time. They need 60 GB on a GPU, so they
// run only when asked for by their tag.
#include "tests/support/compare.h"

namespace halftone::test {
namespace {

constexpr std::int64_t kLargeBatch = 34;
constexpr std::int64_t kLargeSide = 1024;

Tensor image_of(const Tensor& batch, std::int64_t index) { return batch.detach().slice(0, index, index + 1).clone(); }

/// Each image has a mean of its own, so none can stand in for another. 64 channels are stored last, and others first.
Tensor large_batch(std::int64_t channels) {
  const TensorOptions half{.dtype = DType::Float16};
  Tensor batch = channels == 64 ? empty({kLargeBatch, kLargeSide, kLargeSide, channels}, half).permute({0, 3, 1, 2})
                                : empty({kLargeBatch, channels, kLargeSide, kLargeSide}, half);
  for (std::int64_t index = 0; index < kLargeBatch; ++index)
    batch.select(0, index).copy_(randn({channels, kLargeSide, kLargeSide}) + index / 8.0);
  REQUIRE(image_of(batch, 0).numel() * (kLargeBatch - 1) > INT32_MAX);
  return batch;
}

/// The mean over all images, for each channel, as [1, C, 1, 1].
Tensor channel_mean(const std::function<Tensor(std::int64_t)>& image) {
  Tensor total = zeros({1});
  for (std::int64_t index = 0; index < kLargeBatch; ++index) total = total + mean(image(index), {0, 2, 3}, true);
  return total / kLargeBatch;
}

void require_near(const Tensor& actual, const Tensor& expected, double bound) {
  REQUIRE(amax(abs(actual.to(DType::Float32) - expected) / (abs(expected) + 1)).item() <= bound);
}

}  // namespace

TEST_CASE("Elementwise ops and reductions reach past 2^31 elements", "[.][large][gpu]") {
  const std::int64_t channels = GENERATE(64, 67);
  const Tensor x = large_batch(channels);
  const Tensor factors = randn({channels, 1, 1}).to(DType::Float16);
  const auto mix = [&](const Tensor& values) { return where(values > 1, relu(values * factors) + 1, sin(values)); };
  const Tensor mixed = mix(x);
  for (const std::int64_t index : {std::int64_t{0}, kLargeBatch - 2, kLargeBatch - 1})
    require_near(image_of(mixed, index), mix(image_of(x, index)), 0);

  const Tensor means = channel_mean([&](std::int64_t index) { return image_of(x, index); });
  require_near(mean(x, {0, 2, 3}, true), means, 1e-5);
  require_near(mean(x), mean(means), 1e-5);
  require_near(mean(x, {1}).slice(0, kLargeBatch - 1, kLargeBatch), mean(image_of(x, kLargeBatch - 1), {1}), 1e-5);
  CHECK(sum(isfinite(x)).item<std::int64_t>() == x.numel());
  const Tensor flat = x.contiguous().flatten();
  flat.select(0, x.numel() - 3).fill_(100);
  CHECK(amax(flat).item() == 100);
  CHECK(argmax(flat, 0).item<std::int64_t>() == x.numel() - 3);
}

TEST_CASE("Batch norm reaches past 2^31 elements, forward and backward", "[.][large][gpu]") {
  const std::int64_t channels = GENERATE(64, 67);
  const Tensor x = large_batch(channels).set_requires_grad();
  const Tensor grad = large_batch(channels);
  const Tensor y = batch_norm(x, {}, {}, {}, {}, true);
  y.backward(grad);
  const Tensor x_grad = x.grad();

  const auto input = [&](std::int64_t index) { return image_of(x, index).to(DType::Float32); };
  const Tensor means = channel_mean(input);
  const Tensor scale = rsqrt(channel_mean([&](std::int64_t index) { return pow(input(index) - means, 2); }) + 1e-5);
  const auto output = [&](std::int64_t index) { return (input(index) - means) * scale; };
  const Tensor grad_mean = channel_mean([&](std::int64_t index) { return image_of(grad, index); });
  const Tensor slope = channel_mean([&](std::int64_t index) { return image_of(grad, index) * output(index); });
  for (const std::int64_t index : {std::int64_t{0}, kLargeBatch - 1}) {
    require_near(image_of(y, index), output(index), rounding_error(DType::Float16));
    require_near(image_of(x_grad, index), (image_of(grad, index) - grad_mean - output(index) * slope) * scale,
                 rounding_error(DType::Float16));
  }
}

}  // namespace halftone::test
