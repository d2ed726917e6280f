#include "tests/support/compare.h"

namespace halftone::test {
namespace {

struct NestedNetwork : Module {
  Conv2d& conv = add("conv", Conv2d(3, 3, 3, {.padding = 1, .bias = false}));
  BatchNorm2d& bn = add("bn", BatchNorm2d(3));
  Sequential& head = add("head", Sequential(AdaptiveAvgPool2d(1), Flatten(), Linear(3, 2)));
  Tensor gain = add_parameter("gain", full({1}, 2));
  Tensor offset = add_buffer("offset", rand({2}));

  Tensor forward(const Tensor& x) override { return head(relu(bn(conv(x)) + x)) * gain + offset; }
};

Tensor module_input() { return randn({2, 3, 5, 4}); }

Names names_of(const std::vector<NamedTensor>& tensors) {
  Names names;
  for (const NamedTensor& named : tensors) names.push_back(named.name);
  return names;
}

TEST_CASE("Parameters and buffers are named by their paths, a module's own first", "[layers][device]") {
  NestedNetwork network;
  CHECK(names_of(network.named_parameters()) ==
        Names{"gain", "conv.weight", "bn.weight", "bn.bias", "head.2.weight", "head.2.bias"});
  CHECK(names_of(network.named_buffers()) ==
        Names{"offset", "bn.running_mean", "bn.running_var", "bn.num_batches_tracked"});
  CHECK(names_of(network.head.named_parameters()) == Names{"2.weight", "2.bias"});
  CHECK(network.parameters().at(1).is_same(network.conv.weight()));
  CHECK(BatchNorm1d(3, {.affine = false}).parameters().empty());
  CHECK(Linear(3, 2, {.bias = false}).parameters().size() == 1);

  sum(network(module_input())).backward();
  for (const Tensor& parameter : network.parameters()) CHECK(parameter.grad().shape() == parameter.shape());
  for (const NamedTensor& buffer : network.named_buffers()) CHECK_FALSE(buffer.tensor.requires_grad());
}

TEST_CASE("A name can be used once in a module", "[layers][host]") {
  struct Twice : Module {
    Tensor first = add_parameter("scale", ones({1}));
    Tensor second = add_buffer("scale", ones({1}));
  };
  throws_with([] { const Twice twice; }, {"scale"});
}

TEST_CASE("A state dict is a copy that carries a model through a file", "[layers][device]") {
  NestedNetwork trained;
  const Tensor x = module_input();
  require_values(isfinite(trained(x)), {1, 1, 1, 1});
  trained.eval();
  const Tensor expected = trained(x).detach();
  const StateDict state = trained.state_dict();
  init::constant_(trained.conv.weight(), 7);

  const TemporaryFolder folder;
  save_safetensors(folder.file("model.safetensors"), state);
  NestedNetwork loaded;
  loaded.load_state_dict(load_safetensors(folder.file("model.safetensors")));
  loaded.eval();
  require_equal(loaded.state_dict(), state);
  require_values(state.at("bn.num_batches_tracked"), {1});
  require_close(loaded(x), expected, 1e-6);
}

TEST_CASE("A state dict that does not fit changes nothing", "[layers][device]") {
  NestedNetwork network;
  const StateDict before = network.state_dict();
  StateDict other = NestedNetwork().state_dict();
  Names expected;
  SECTION("missing") {
    other.erase("head.2.bias");
    expected = {"head.2.bias"};
  }
  SECTION("left over") {
    other["tail.weight"] = ones({1});
    expected = {"tail.weight"};
  }
  SECTION("of another shape, even one that broadcasts") {
    other["head.2.weight"] = ones({1, 3});
    expected = {"head.2.weight", "[1, 3]", "[2, 3]"};
  }
  throws_with([&] { network.load_state_dict(other); }, expected);
  require_equal(network.state_dict(), before);
}

TEST_CASE("Modes reach every child, and only training updates statistics", "[layers][device]") {
  Sequential model(Sequential(BatchNorm1d(1, {.eps = 0.25, .momentum = 0.5})), Identity());
  const Tensor batch = tensor({1.0, 5.0}).reshape({2, 1});
  CHECK(model[0].is_training());
  require_values(model(batch), {-2 / std::sqrt(4.25), 2 / std::sqrt(4.25)}, 1e-6);
  const StateDict trained = model.state_dict();
  require_values(trained.at("0.0.running_mean"), {1.5}, 1e-6);
  require_values(trained.at("0.0.running_var"), {4.5}, 1e-6);

  model.eval();
  CHECK_FALSE(model[0].is_training());
  require_values(model(batch), {-0.5 / std::sqrt(4.75), 3.5 / std::sqrt(4.75)}, 1e-6);
  require_equal(model.state_dict(), trained);

  model[0].train();
  CHECK_FALSE(model.is_training());
  model(batch);  // A result that nobody reads still counts.
  require_values(model.state_dict().at("0.0.running_mean"), {2.25}, 1e-6);
}

TEST_CASE("A moved module keeps its children", "[layers][device]") {
  auto original = std::make_unique<NestedNetwork>();
  const Tensor x = module_input();
  const Tensor expected = (*original)(x).detach();
  NestedNetwork moved(std::move(*original));
  original.reset();
  require_close(moved(x), expected, 1e-6);

  Sequential outer;
  const NestedNetwork& inner = outer.append(std::move(moved));
  CHECK(outer.size() == 1);
  CHECK(outer.named_parameters().at(1).name == "0.conv.weight");
  require_close(outer(x), expected, 1e-6);
  outer.eval();
  CHECK_FALSE(inner.bn.is_training());
}

TEST_CASE("A module moves between devices", "[layers][gpu]") {
  NestedNetwork network;
  const Tensor x = module_input();
  const Tensor expected = network(x).detach();
  for (const Device device : {Device::CPU, Device::CUDA}) {
    network.to(device);
    CHECK(network.gain.device() == device);
    CHECK(network.bn.running_var().device() == device);
    require_close(network(x.to(device)), expected, 1e-4);
  }
}

TEST_CASE("An error names the layer that it came from", "[layers][device]") {
  Sequential model(Identity(), Sequential(ReLU(), Tanh(), Linear(5, 2)));
  throws_with([&] { model(ones({2, 3})); }, {"linear", "[2, 3]", "1.2"});
  throws_with([&] { model[7]; }, {"7"});
}

TEST_CASE("Layers pass their settings to their functions", "[layers][device]") {
  const Tensor x = randn({2, 3, 7, 6});
  const Conv2dOptions options{.stride = {2, 1}, .padding = {0, 3}, .dilation = {1, 2}};
  Conv2d conv(3, 8, {2, 3}, options);
  CHECK(conv.weight().shape() == Shape{8, 3, 2, 3});
  CHECK(Conv2d(6, 4, 1, {.groups = 2}).weight().shape() == Shape{4, 3, 1, 1});
  require_equal(conv(x), conv2d(x, conv.weight(), conv.bias(), options));
  Linear dense(6, 4);
  require_equal(dense(x), linear(x, dense.weight(), dense.bias()));
  require_equal(BatchNorm2d(3, {.eps = 0.5, .affine = false})(x), batch_norm(x, {}, {}, {}, {}, true, {.eps = 0.5}));
  require_equal(MaxPool2d(3, {.stride = 2})(x), max_pool2d(x, 3, {.stride = 2}));
  require_equal(AvgPool2d({2, 3}, {.padding = 1})(x), avg_pool2d(x, {2, 3}, {.padding = 1}));
  require_equal(AdaptiveMaxPool2d({3, 4})(x), adaptive_max_pool2d(x, {3, 4}));
  require_equal(Sequential(GELU(), LeakyReLU(0.3), SiLU(), Sigmoid())(x), sigmoid(silu(leaky_relu(gelu(x), 0.3))));
  require_equal(Flatten(1, 2)(x), x.reshape({2, 21, 6}));
}

TEST_CASE("Convolutions, norms and pools return channels-last strides", "[layers][device]") {
  const Tensor x = module_input();
  CHECK(Conv2d(3, 3, 3, {.padding = 1})(x).strides() == Shape{60, 1, 12, 3});
  CHECK(BatchNorm2d(3)(x).strides() == Shape{60, 1, 12, 3});
  CHECK(max_pool2d(x, 2).strides() == Shape{12, 1, 6, 3});
}

// With 20,000 elements or more, 3% is over four standard errors of every statistic below.
void require_uniform(const Tensor& values, double low, double high) {
  const Moments moments = moments_of(values);
  const double width = high - low;
  CHECK(moments.lowest == Approx(low).margin(0.002 * width));
  CHECK(moments.highest == Approx(high).margin(0.002 * width));
  CHECK(moments.deviation == Approx(width / std::sqrt(12)).epsilon(0.03));
}

void require_normal(const Tensor& values, double centre, double deviation) {
  const Moments moments = moments_of(values);
  CHECK(moments.mean == Approx(centre).margin(0.03 * deviation));
  CHECK(moments.deviation == Approx(deviation).epsilon(0.03));
  CHECK(moments.highest > centre + 3 * deviation);
}

TEST_CASE("Initialisers draw from their distributions", "[layers][device]") {
  constexpr double kFanIn = 32 * 9;
  constexpr double kFanOut = 96 * 9;
  manual_seed(4);
  const Conv2d conv(32, 96, 3);
  const Tensor& weight = conv.weight();
  require_uniform(weight, -1 / std::sqrt(kFanIn), 1 / std::sqrt(kFanIn));
  require_uniform(Linear(400, 60).weight(), -0.05, 0.05);
  require_uniform(Linear(4, 20000).bias(), -0.5, 0.5);

  init::constant_(weight, 0.25);
  require_equal(weight, full(weight.shape(), 0.25));
  init::uniform_(weight, -1, 3);
  require_uniform(weight, -1, 3);
  init::normal_(weight, 2, 0.5);
  require_normal(weight, 2, 0.5);
  init::xavier_uniform_(weight, 2);
  require_uniform(weight, -2 * std::sqrt(6 / (kFanIn + kFanOut)), 2 * std::sqrt(6 / (kFanIn + kFanOut)));
  init::xavier_normal_(weight);
  require_normal(weight, 0, std::sqrt(2 / (kFanIn + kFanOut)));
  init::kaiming_uniform_(weight, {.negative_slope = 0.5});
  require_uniform(weight, -std::sqrt(6 / (1.25 * kFanIn)), std::sqrt(6 / (1.25 * kFanIn)));
  init::kaiming_normal_(weight, {.mode = init::Fan::Out});
  require_normal(weight, 0, std::sqrt(2 / kFanOut));
  CHECK(weight.requires_grad());
  throws_with([&] { init::kaiming_normal_(conv.bias()); }, {"kaiming_normal_", "[96]"});
}

TEST_CASE("Dropout drops at its rate, rescales, and masks the gradient alike", "[layers][device]") {
  const DType dtype = GENERATE(from_range(kFloatTypes));
  const double p = GENERATE(0.25, 0.875);
  const bool channels_last = GENERATE(false, true);
  CAPTURE(name_of(dtype), p, channels_last);
  manual_seed(5);
  const Shape shape = {5, 19, 21, 21};
  const Tensor stored = (rand({5, 21, 21, 19}) + 1).to(dtype).permute({0, 3, 1, 2});
  const Tensor x = (channels_last ? stored : stored.contiguous()).set_requires_grad();
  const Tensor upstream = (rand(shape) + 1).to(dtype);
  const Tensor y = dropout(x, p);
  y.backward(upstream);

  const NoGrad no_grad;
  const Tensor kept = (y != 0).to(DType::Float32);
  CHECK(y.dtype() == dtype);
  CHECK(moments_of(kept).mean == Approx(1 - p).margin(0.01));
  require_close(y, kept * x / (1 - p), rounding_error(dtype) + 1e-6);
  require_close(x.grad(), kept * upstream / (1 - p), rounding_error(dtype) + 1e-6);
  const Tensor kept_twice = kept * (dropout(x, p) != 0);
  CHECK(moments_of(kept_twice).mean == Approx((1 - p) * (1 - p)).margin(0.012));
}

TEST_CASE("Dropout of everything gives zeros, and evaluation drops nothing", "[layers][device]") {
  const Tensor x = tensor({1.0, 2.0, 3.0});
  Dropout layer(1);
  require_values(layer(x), {0, 0, 0});
  layer.eval();
  require_equal(layer(x), x);
}

}  // namespace
}  // namespace halftone::test
