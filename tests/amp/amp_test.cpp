#include "tests/support/steps.h"

namespace halftone::test {
namespace {

constexpr DType kFloat = DType::Float32;

Sequential small_network() {
  return Sequential(Conv2d(3, 3, 3, {.padding = 1, .bias = false}), BatchNorm2d(3), ReLU(), Flatten(), Linear(60, 4));
}

Tensor small_images() { return randn({2, 3, 5, 4}); }

void require_types(const Module& network, DType weights, DType norms) {
  for (const NamedTensor& parameter : network.named_parameters()) {
    INFO(parameter.name);
    CHECK(parameter.tensor.dtype() == (parameter.name.starts_with("1.") ? norms : weights));
  }
  for (const NamedTensor& buffer : network.named_buffers()) CHECK_FALSE(is_half(buffer.tensor.dtype()));
  for (const auto& entry : network.state_dict()) CHECK_FALSE(is_half(entry.second.dtype()));
}

TEST_CASE("Each level stores and computes in its types, and learns", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, small_network(), AdamOptions{.lr = 0.02});
    CHECK(rig.amp.status().loss_scale == (setup.scales_dynamically() ? 65536 : 1));
    const Step step = setup.wrap([&](const Tensor& input, const Tensor& labels) {
      const Tensor logits = rig.model(input);
      CHECK(logits.dtype() == setup.dtype());
      return take_step(rig.amp, cross_entropy(logits, labels));
    });
    const Tensor input = small_images();
    const float first = step(input, tensor({3, 1})).item();
    for (int i = 0; i < 20; ++i) step(input, tensor({3, 1}));
    CHECK(step(input, tensor({3, 1})).item() < 0.05 * first);
    require_types(rig.model, setup.level >= Level::O2 ? setup.half : kFloat,
                  setup.level == Level::O3 ? setup.half : kFloat);
  });
}

TEST_CASE("A level's properties can be overridden", "[amp][device]") {
  const DType half = GENERATE(DType::Float16, DType::BFloat16);
  Sequential network = small_network();
  SECTION("half weights at O1") {
    set_precision(network, Level::O1, {.half = half, .half_weights = true, .float_norms = true});
    require_types(network, half, kFloat);
  }
  SECTION("half norms at O2") {
    set_precision(network, Level::O2, {.half = half, .float_norms = false});
    require_types(network, half, half);
  }
  SECTION("FP32 norms at O3") {
    set_precision(network, Level::O3, {.half = half, .float_norms = true});
    require_types(network, half, kFloat);
  }
  SECTION("FP32 weights at O2") {
    set_precision(network, Level::O2, {.half = half, .half_weights = false});
    require_types(network, kFloat, kFloat);
  }
  CHECK(network(small_images()).dtype() == half);
}

TEST_CASE("A state dict holds the master weights, where there are any", "[amp][device]") {
  const Level level = GENERATE(Level::O2, Level::O3);
  const bool overridden = GENERATE(false, true);
  const bool has_masters = (level == Level::O2) != overridden;
  CAPTURE(level, overridden);
  Rig rig({level}, dot_product({1.0001}), {},
          {.master_weights = overridden ? std::optional(has_masters) : std::nullopt});
  require_values(rig.model.weight(), {1});
  require_values(weights_of(rig.model), {has_masters ? 1.0001F : 1});
  rig.model.load_state_dict({{"weight", row({2.0001})}});
  require_values(rig.model.weight(), {2});
  require_values(weights_of(rig.model), {has_masters ? 2.0001F : 2});
}

using Function = Tensor (*)(const Tensor&);

/// Runs one function inside a model, and so under the model's cast table.
class Probe : public Module {
 public:
  explicit Probe(Function function) : function_(function) {}

 protected:
  Tensor forward(const Tensor& input) override { return function_(input); }

 private:
  Function function_;
};

struct CastCase {
  Op op;
  Precision rule;
  Function function;
};

std::vector<CastCase> cast_cases() {
  using X = const Tensor&;
  return {
      {Op::Conv, Precision::Half,
       [](X x) {
         return conv2d(x, ones({3, 3, 3, 3}), {}, {.padding = 1});
       }},
      {Op::Linear, Precision::Half,
       [](X x) {
         return linear(x, ones({2, 4}), ones({2}));
       }},
      {Op::Matmul, Precision::Half, [](X x) { return matmul(x, x.transpose(2, 3)); }},
      {Op::Recurrent, Precision::Half,
       [](X x) {
         return lstm(x.select(0, 0), {{ones({4, x.size(3)}), ones({4, 1})}}).output;
       }},
      {Op::Norm, Precision::Input, [](X x) { return batch_norm(x, {}, {}, ones({3}), ones({3}), true); }},
      {Op::Activation, Precision::Input, relu},
      {Op::Activation, Precision::Input, sigmoid},
      {Op::Pool, Precision::Input, [](X x) { return max_pool2d(x, 2); }},
      {Op::Pool, Precision::Input, [](X x) { return adaptive_avg_pool2d(x, 1); }},
      {Op::Softmax, Precision::Float, [](X x) { return softmax(x, 1); }},
      {Op::Softmax, Precision::Float, [](X x) { return log_softmax(x, 1); }},
      {Op::Sum, Precision::Float, [](X x) { return sum(x, {1}); }},
      {Op::Sum, Precision::Float, [](X x) { return mean(x, {1}); }},
      {Op::Sum, Precision::Float, [](X x) { return var(x, {1}); }},
      {Op::Exp, Precision::Float, [](X x) { return exp(x); }},
      {Op::Exp, Precision::Float, [](X x) { return log(x); }},
      {Op::Exp, Precision::Float, [](X x) { return pow(x, 3); }},
  };
}

TEST_CASE("Ops follow the cast table and its overrides", "[amp][device]") {
  const DType half = GENERATE(DType::Float16, DType::BFloat16);
  const DType input_type = GENERATE(false, true) ? half : kFloat;
  manual_seed(2);
  const Tensor values = (rand({2, 3, 5, 4}) + 1).to(half);
  const std::map<Precision, DType> types = {
      {Precision::Half, half}, {Precision::Float, kFloat}, {Precision::Input, input_type}};
  int position = 0;
  for (const CastCase& cast : cast_cases()) {
    const Tensor reference = copy_of(values, kFloat).set_requires_grad();
    const Tensor expected = cast.function(reference);
    const Tensor upstream = randn(expected.shape()).to(half);
    expected.backward(upstream.to(kFloat));
    for (const auto& entry : types) {
      const Precision rule = entry.first;
      CAPTURE(position, rule, name_of(half), name_of(input_type));
      AmpOptions options{.half = half};
      if (rule != cast.rule) options.casts[cast.op] = rule;
      Probe probe(cast.function);
      set_precision(probe, Level::O1, options);
      const Tensor input = copy_of(values, input_type).set_requires_grad();
      const Tensor output = probe(input);
      CHECK(output.dtype() == entry.second);
      output.backward(upstream.to(output.dtype()));
      require_close(output, expected, 2 * rounding_error(half));
      require_close(input.grad(), reference.grad(), 4 * rounding_error(half));
    }
    ++position;
  }
}

TEST_CASE("A level belongs to its model, not to the process", "[amp][device]") {
  const Tensor x = row({1});
  Linear plain = dot_product({1.001});
  Linear fp16 = dot_product({1.001});
  Linear bf16 = dot_product({1.001});
  SGD fp16_optimizer(fp16.parameters(), {.lr = 0.5});
  SGD bf16_optimizer(bf16.parameters(), {.lr = 0.25});
  Amp fp16_amp(fp16, fp16_optimizer, Level::O1, {.initial_scale = 1024});
  Amp bf16_amp(bf16, bf16_optimizer, Level::O2, {.half = DType::BFloat16});
  const Tensor fp16_output = fp16(x);
  const Tensor bf16_output = bf16(x);
  require_values(fp16_output, {1 + 0x1p-10});
  require_values(bf16_output, {1});
  require_values(plain(x), {1.001F});
  throws_with([&] { fp16(row({1, 2})); }, {"linear"});
  CHECK(matmul(x, x).dtype() == kFloat);

  fp16_amp.backward(sum(fp16_output));
  bf16_amp.backward(sum(bf16_output));
  fp16_amp.step();
  bf16_amp.step();
  require_values(weights_of(fp16), {0.501}, 1e-6);
  require_values(weights_of(bf16), {0.751}, 1e-6);
}

TEST_CASE("The loss scale grows, backs off and keeps within its bounds", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({1}), {}, {.initial_scale = 2, .growth_interval = 3, .min_scale = 0.5, .max_scale = 4});
    const auto scales_after = [&](double input, double factor, const std::vector<double>& expected) {
      for (const double scale : expected) {
        rig.descend(row({input}), scalar(factor));
        CHECK(rig.amp.status().loss_scale == (setup.scales_dynamically() ? scale : 1));
      }
    };
    scales_after(1, 1, {2, 2, 4, 4, 4, 4, 4, 4});
    scales_after(1, HUGE_VAL, {2});
    scales_after(1, 1, {2, 2, 4});
    scales_after(std::nan(""), 1, {4, 4});  // No scale mends a forward pass.
    scales_after(1, HUGE_VAL, {2, 1, 0.5, 0.5});
    scales_after(1, 1, {0.5, 0.5, 1});
    CHECK(rig.amp.status().steps == 14);
    CHECK(rig.amp.status().skipped_steps == 7);
    require_values(rig.optimizer.grad_norm(), {1}, 1e-6);
  });
}

TEST_CASE("The default scale saves tiny FP16 gradients and backs off from large ones", "[amp][device]") {
  const Setup setup{GENERATE(Level::O1, Level::O2, Level::O3), DType::Float16, GENERATE(false, true)};
  Rig rig(setup, dot_product({1}));
  rig.descend(row({1}), scalar(0x1p-28));
  require_values(rig.optimizer.grad_norm(), {0x1p-28}, 1e-6);
  for (int i = 0; i < 5; ++i) rig.descend(row({1}), scalar(4));
  CHECK(rig.amp.status().loss_scale == 8192);
  CHECK(rig.amp.status().skipped_steps == 3);
}

TEST_CASE("A static scale stays as it is, and still skips", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({1}), {.lr = 0.25}, {.loss_scale = 128, .growth_interval = 1});
    for (const double factor : {1.0, HUGE_VAL, 1.0, std::nan("")}) rig.descend(row({1}), scalar(factor));
    require_values(weights_of(rig.model), {0.5});
    CHECK(rig.amp.status().loss_scale == 128);
    CHECK(rig.amp.status().skipped_steps == 2);
    rig.amp.backward(sum(rig.model(row({3}))));
    require_values(rig.model.weight().grad(), {3 * 128});
  });
}

TEST_CASE("Micro-batches give the update of the unsplit batch", "[amp][device]") {
  const Reduction reduction = GENERATE(Reduction::Mean, Reduction::Sum);
  CAPTURE(reduction);
  for_each_setup([&](const Setup& setup) {
    const Tensor input = randn({12, 5});
    // The three parts have one, four and no valid labels.
    const Tensor labels = tensor({2, -100, -100, -100, 0, 1, 3, 1, -100, -100, -100, -100});
    const auto train = [&](std::int64_t parts) {
      manual_seed(3);
      Rig rig(setup, Linear(5, 4), {.lr = 0.25, .momentum = 0.5}, {.initial_scale = 1024, .accumulate = parts});
      const Step step = descend_cross_entropy(setup, rig.model, rig.amp, {.reduction = reduction});
      const std::int64_t rows = 12 / parts;
      for (std::int64_t call = 0; call < 2 * parts; ++call) {
        CHECK(rig.amp.status().steps == call / parts);
        const std::int64_t start = call % parts * rows;
        step(input.slice(0, start, start + rows), labels.slice(0, start, start + rows));
      }
      return std::pair{weights_of(rig.model), rig.optimizer.grad_norm()};
    };
    const auto whole = train(1);
    const auto split = train(3);
    require_close(split.first, whole.first, 2 * setup.tolerance());
    require_close(split.second, whole.second, 2 * setup.tolerance());
  });
}

TEST_CASE("One bad micro-batch skips its whole update, and no other", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({1}), {.lr = 0.25}, {.initial_scale = 1024, .accumulate = 2});
    for (const double factor : {HUGE_VAL, 8.0, 1.0, 2.0}) rig.descend(row({1}), scalar(factor));
    require_values(weights_of(rig.model), {0.25});
    CHECK(rig.amp.status().skipped_steps == 1);
  });
}

TEST_CASE("Misuse of Amp", "[amp][device]") {
  Linear model = dot_product({1});
  SGD optimizer(model.parameters());
  const auto build = [&](const AmpOptions& options) { return Amp(model, optimizer, Level::O2, options); };
  throws_with([&] { build({.half = DType::Int32}); }, {"int32"});
  throws_with([&] { build({.loss_scale = -8}); }, {"-8"});
  throws_with([&] { build({.growth_interval = -5}); }, {"-5"});
  throws_with([&] { build({.accumulate = -3}); }, {"-3"});

  Amp amp = build({.initial_scale = 8});
  throws_with([&] { amp.backward(model(column({1, 2}))); }, {"backward", "[2, 1]"});
  amp.backward(mse_loss(model(row({1})), row({3})));
  throws_with([&] { amp.backward(sum(model(row({1})))); }, {"backward", "mean"});
}

}  // namespace
}  // namespace halftone::test
