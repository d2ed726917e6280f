// Seeded random networks in FP8. How far rounding moves a gradient depends greatly on the network, so the yardstick is
// the same network in FP32, with noise of the size of FP8's rounding on each product.
#include <random>

#include "tests/support/steps.h"

namespace halftone::test::fp8_random_networks {
namespace {

/// Maps images to a loss. Each call draws the same choices from the seed: the first makes the layers, and later ones
/// meet them in that order.
class RandomNet : public Module {
 public:
  explicit RandomNet(unsigned seed) : seed_(seed) {}

  bool noisy = false;

 private:
  Tensor forward(const Tensor& images) override {
    random_.seed(seed_);
    next_layer_ = 0;
    std::vector<Tensor> values{unit(images, 32)};
    for (int count = 4 + pick(5); count > 0; --count) values.push_back(block(values));
    const Tensor loss = loss_of(values.back());
    return pick(2) == 0 ? loss : loss + loss_of(any_of(values));
  }

  int pick(int64_t count) { return static_cast<int>(random_() % count); }
  /// Mostly the last one, so that chains form.
  Tensor any_of(const std::vector<Tensor>& values) {
    return pick(4) == 0 ? values[pick(std::ssize(values))] : values.back();
  }
  template <class Layer, class... Arguments>
  Layer& layer(const Arguments&... arguments) {
    if (next_layer_ == layers_.size()) layers_.push_back(&add(std::to_string(next_layer_), Layer(arguments...)));
    return static_cast<Layer&>(*layers_[next_layer_++]);
  }

  /// Rounding to E4M3 has a root mean square error of 2.7%.
  Tensor rounded(const Tensor& x) const { return noisy ? x + (0.027 * randn(x.shape()) * x).detach() : x; }
  Tensor convolve(const Conv2d& conv, const Tensor& x, const Conv2dOptions& options) const {
    return rounded(conv2d(rounded(x), rounded(conv.weight()), conv.bias(), options));
  }
  Tensor conv(const Tensor& x, int64_t channels, int64_t stride = 1) {
    const int64_t side = 1 + 2 * pick(2);
    const int64_t dilation = 1 + pick(4) / 3;
    const Conv2dOptions options{
        .stride = stride, .padding = side / 2 * dilation, .dilation = dilation, .bias = pick(3) == 0};
    return convolve(layer<Conv2d>(x.size(1), channels, side, options), x, options);
  }
  Tensor dense(const Tensor& x, int64_t features) {
    const Linear& made = layer<Linear>(x.size(-1), features);
    return rounded(linear(rounded(x), rounded(made.weight()), made.bias()));
  }
  Tensor norm(const Tensor& x) {
    const int kind = pick(8);
    if (kind == 0) return x;
    if (kind == 1) return layer<GroupNorm>(1, x.size(1))(x);
    auto& batch_norm = layer<BatchNorm2d>(x.size(1));
    if (kind == 2) batch_norm.eval();
    return batch_norm(x);
  }
  /// Odd seeds get gentle kinks, so that flipping them hides no fault.
  Tensor activation(const Tensor& x) {
    const bool is_gentle = seed_ % 2 == 1;
    switch (pick(8)) {
      case 0: return x;
      case 1: return is_gentle ? tanh(x) : relu6(x);
      case 2: return gelu(x);
      case 3: return silu(x);
      default: return is_gentle ? leaky_relu(x, 0.8) : relu(x);
    }
  }
  Tensor unit(const Tensor& x, int64_t channels, int64_t stride = 1) {
    switch (pick(5)) {
      case 0: return conv(activation(norm(x)), channels, stride);
      case 1: return norm(activation(conv(x, channels, stride)));
      default: return activation(norm(conv(x, channels, stride)));
    }
  }

  Tensor block(const std::vector<Tensor>& values) {
    const Tensor x = any_of(values);
    const int64_t channels = x.size(1);
    const int64_t width = 32 + 16 * pick(3);
    const int64_t stride = x.size(2) > 6 ? 2 : 1;
    const auto another = [&] {
      const Tensor y = any_of(values);
      return y.size(2) == x.size(2) ? y : interpolate(y, {x.size(2), x.size(3)});
    };
    switch (pick(14)) {
      case 0: return activation(norm(conv(unit(x, width), channels)) + x);
      case 1: return activation(norm(conv(unit(x, 32, stride), width)) + norm(conv(x, width, stride)));
      case 2: return x + unit(x, channels);
      case 3: return activation(x + conv(another(), channels));
      case 4: return cat({x, unit(x, 32)}, 1);
      case 5: return unit(cat({x, another()}, 1), width);
      case 6: return unit(max_pool2d(x, 3, {.stride = stride, .padding = 1}), width);
      case 7: return activation(norm(max_pool2d(conv(x, width), stride)));
      case 8: return x * sigmoid(conv(activation(conv(adaptive_avg_pool2d(x, 1), 32)), channels));
      case 9: {
        auto& depthwise = layer<Conv2d>(channels, channels, 3, Conv2dOptions{.padding = 1, .groups = channels});
        return unit(activation(norm(depthwise(x))), width);
      }
      case 10: {
        const Tensor tokens = layer<LayerNorm>(channels)(x.permute({0, 2, 3, 1}));
        return x + dense(activation(dense(tokens, width)), channels).permute({0, 3, 1, 2});
      }
      case 11: {
        const Tensor halves = unit(x, 64);
        return cat({halves.slice(1, 0, 32), unit(halves.slice(1, 32, 64), 32)}, 1);
      }
      case 12: {
        const Conv2d& shared = layer<Conv2d>(channels, channels, 3);
        const auto call = [&](const Tensor& y) { return activation(norm(convolve(shared, y, {.padding = 1}))); };
        return call(call(x));
      }
      default: {
        const Tensor y = conv(x, width);
        return y + activation(norm(y)) * unit(x, width);
      }
    }
  }

  Tensor loss_of(const Tensor& x) {
    const Tensor y = (pick(3) == 0 ? adaptive_avg_pool2d(x, 1) : x).to(DType::Float32);
    return mean(pow(y - cos(1.7 * arange(y.numel()).to(DType::Float32)).reshape(y.shape()), 2));
  }

  unsigned seed_;
  std::mt19937 random_;
  std::vector<Module*> layers_;
  std::size_t next_layer_ = 0;
};

Tensor images(int number) {
  manual_seed(100 + number);
  return randn({8, 3, 12, 12}) + randn({8, 3, 1, 1});
}

enum class Arithmetic { Exact, Noisy, Fp8 };

/// All the gradients of the third step, which is the first whose scales and frames come from a step in FP8.
Tensor gradients(unsigned seed, Arithmetic arithmetic) {
  const bool fp8 = arithmetic == Arithmetic::Fp8;
  RandomNet net(seed);
  const Tensor first = images(0);
  manual_seed(seed);
  net(first);
  net.noisy = arithmetic == Arithmetic::Noisy;
  SGD optimizer(net.parameters(), {.lr = 0});
  Amp amp(net, optimizer, fp8 ? Level::O2 : Level::O0, {.initial_scale = 256, .fp8 = fp8});
  const Step step = maybe_captured(fp8 && seed / 2 % 2 == 0, [&](const Tensor& x, const Tensor&) {
    amp.backward(net(x));
    amp.unscale();
    const Tensor all = all_gradients(net);
    amp.step();
    return all;
  });
  Tensor last;
  for (int number = fp8 ? 0 : 2; number < 3; ++number) last = step(images(number), first);
  if (fp8) {
    using Layer = NumericsReport::Fp8Layer;
    REQUIRE(std::ranges::count(amp.inspect([] {}).fp8_layers, Layer::Choice::Fp8, &Layer::choice) > 0);
  }
  return last;
}

}  // namespace

TEST_CASE("FP8 moves a random network's gradients about as far as noise on its products does", "[amp][fp8]") {
  const unsigned seed = GENERATE(range(0U, 16U));
  CAPTURE(seed);
  const detail::ScopedValue deterministic(detail::settings().deterministic, true);
  const Tensor exact = gradients(seed, Arithmetic::Exact);
  const Tensor noise = gradients(seed, Arithmetic::Noisy) - exact;
  const double noise_error = std::sqrt((sum(noise * noise) / sum(exact * exact)).item());
  // The noise leaves out the rounding of the gradients themselves, which adds a few per cent.
  require_close_in_norm(gradients(seed, Arithmetic::Fp8), exact, 1.5 * (noise_error + 0.03));
}

}  // namespace halftone::test::fp8_random_networks
