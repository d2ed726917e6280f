// Writes and assignments that PyTorch's users expect to reach another tensor. Each does so, or says what to write.
#include <halftone/halftone.h>

#include "tests/support/steps.h"
#include "tests/support/warnings.h"

namespace halftone::test {
namespace {

/// 0, 1, 2, ... in logical order.
Tensor counting(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return arange(count, {.dtype = DType::Float32}).reshape(shape);
}

}  // namespace

TEST_CASE("A write through a reshape of filters does what it does to a row-major tensor", "[core][device]") {
  using Edit = std::function<void(const Tensor&)>;
  const std::vector<Edit> edits{
      [](const Tensor& w) { w.flatten().copy_(-counting({w.numel()})); },
      [](const Tensor& w) {
        const Tensor flat = w.reshape({-1});
        flat.index_put_({tensor({1, 7, 20})}, 0);
        flat.mul_(2);
      },
      [](const Tensor& w) { w.flatten().slice(0, 3, 18) = 0; },
      [](const Tensor& w) { w.flatten() *= 3; },
      [](const Tensor& w) { w[1].flatten()[4] += 1; },
      [](const Tensor& w) {
        Tensor rows = w.flatten(1);
        rows -= mean(rows, {1}, true);
      },
      [](const Tensor& w) {
        const Tensor keep = ones_like(w).to(DType::Bool);
        keep.flatten().index_put_({tensor({2, 3})}, 0);
        w.mul_(keep);
      },
      // These copy in PyTorch too.
      [](const Tensor& w) { w.transpose(0, 1).flatten().zero_(); },
      [](const Tensor& w) { w.flatten().clone().zero_(); },
  };
  const std::size_t which = GENERATE_COPY(range<std::size_t>(0, edits.size()));
  const Level level = GENERATE(Level::O0, Level::O2);
  const bool captured = GENERATE(false, true);
  CAPTURE(which, level, captured);
  const Warnings warnings;
  Sequential model(Conv2d(3, 2, 2), Conv1d(3, 2, 4));
  set_precision(model, level);
  for (const auto& [name, weight] : model.named_parameters()) {
    if (weight.dim() == 1) continue;
    // Half cannot hold these, so the master must have been edited.
    const Tensor expected = counting(weight.shape()) + 0.0001;
    weight.detach().copy_(expected);
    weight.backward(expected);
    const auto edit_all = [&, &w = weight] {
      const NoGrad no_grad;
      edits[which](w);
      edits[which](w.grad());
    };
    auto step = capture(edit_all);
    for (int round = 0; round < 2; ++round) {
      captured ? step() : edit_all();
      edits[which](expected);
    }
    require_close(model.state_dict().at(name), expected, {0, 1e-5});
    require_close(weight.grad(), expected, {0, 1e-5});
    require_equal(weight.detach(), model.state_dict().at(name).to(weight.dtype()));
  }
  warnings.require_none();
}

TEST_CASE("A write through an old reshape of filters keeps the changes made since", "[core][device]") {
  const Warnings warnings;
  const NoGrad no_grad;
  const Conv2d layer(2, 1, {1, 2});
  const Tensor flat = layer.weight().flatten();
  layer.weight().copy_(counting({1, 2, 1, 2}) + 1);
  flat.index_put_({tensor({1})}, 0);
  require_values(layer.weight(), {1, 0, 3, 4});
  require_values(flat, {1, 0, 3, 4});
  warnings.require_one("Call reshape or flatten again");
}

TEST_CASE("A write into a reshaped copy of an image gets a message, if the image is still there", "[core][device]") {
  const Warnings warnings;
  const auto image = [] { return conv2d(ones({1, 1, 1, 2}), ones({2, 1, 1, 1})); };
  const Tensor alone = image().flatten(1);
  alone.mul_(2);
  const Tensor kept = image();
  kept.flatten().clone().zero_();
  warnings.require_none();
  kept.flatten().zero_();
  warnings.require_one("x.copy_(flat.reshape(x.shape()))");
  throws_with([&] { kept.flatten() *= 0; }, {"reshape or flatten", "x.copy_("});
  throws_with([&] { kept.flatten()[0] = 0; }, {"reshape or flatten", "x.copy_("});
  require_values(kept, {1, 1, 1, 1});
}

TEST_CASE("Assigning to a module's buffer or parameter gets a warning", "[core][device]") {
  struct Tracker : Module {
    Tracker() {
      Tensor made = add_parameter("first", ones({}));
      weights.push_back(made);
      made = add_parameter("second", ones({}));
      weights.push_back(std::move(made));
    }
    Tensor forward(const Tensor& x) override {
      Tensor local = average;
      local = 0.5 * local + x;
      in_place ? void(average.copy_(local)) : void(average = local);
      return average * 1;
    }
    Tensor average = add_buffer("average", zeros({}));
    std::vector<Tensor> weights;
    bool in_place = true;
  };
  const bool captured = GENERATE(false, true);
  std::optional<Warnings> warnings(std::in_place);
  Tracker made;
  Tracker model = std::move(made);
  const auto run = [&] {
    return maybe_captured(captured, [&](const Tensor& x, const Tensor& /*unused*/) { return model(x); })(scalar(1), {});
  };
  run();
  require_values(model.state_dict().at("average"), {1});
  warnings->require_none();
  model.in_place = false;
  require_values(run(), {1.5});
  warnings->require_one("the buffer \"average\" was assigned another tensor");
  warnings.emplace();
  model.weights[1] = clamp(model.weights[1], 0, 5);
  warnings->require_one("the parameter \"second\" was assigned another tensor");
}

TEST_CASE("A write into a state dict gets a warning unless something uses it", "[core][device]") {
  const Warnings warnings;
  Linear layer = dot_product({1});
  {
    const StateDict state = layer.state_dict();
    state.at("weight").mul_(2);
    layer.load_state_dict(state);
  }
  warnings.require_none();
  layer.state_dict()["weight"].copy_(row({5}));
  warnings.require_one("load_state_dict()");
  require_values(layer.weight(), {2});
}

TEST_CASE("Assigning to a part of a split writes it, unless the parts are a variable", "[core][device]") {
  const Tensor x = zeros({4});
  chunk(x, 2)[0] = tensor({1.0, 2.0});
  unbind(x)[3] += 4;
  auto parts = capture([](const Tensor& whole) { return split(whole, 2); })(x);
  require_values(parts[1], {0, 4});
  parts = split(x, 2);
  parts[1] = ones({2});
  require_values(x, {1, 2, 0, 4});
  require_values(cat(parts), {1, 2, 1, 1});
}

TEST_CASE("With a gradient, a compound assignment warns of just the variables that it leaves behind",
          "[core][device]") {
  const Tensor x = tensor({1.0, 2.0}).set_requires_grad();
  const std::string other = GENERATE("none", "a view", "a part", "the base");
  const Warnings warnings;
  const auto body = [&] {
    Tensor z = exp(x * 0);
    z += x;
    z *= z;
    z += z[0];
    const Tensor kept = other == "a view" ? z[0] : other == "a part" ? chunk(z, 2)[0] : other == "none" ? x : z;
    if (other == "the base") z = z.reshape({1, 2});
    return z *= 2;
  };
  require_values(GENERATE(false, true) ? capture(body)() : body(), {16, 26});
  other == "none" ? warnings.require_none() : warnings.require_one("or a view of it");
}

TEST_CASE("A write that would cut a gradient is told what keeps it, and a parameter's is told NoGrad",
          "[core][device]") {
  const Tensor w = ones({2, 2}).set_requires_grad();
  const Tensor h = w * 2;
  const Tensor out = zeros({2, 2});
  const std::vector<std::string> advice{"stack, cat, scatter or where", "detach()"};
  throws_with([&] { out[0] = w[0] * 2; }, advice);
  throws_with([&] { h[0] += 1; }, advice);
  throws_with([&] { h.index_put_({tensor({0})}, 1); }, advice);
  throws_with([&] { w[0][1] = 3; }, {"NoGrad"});
}

TEST_CASE("Assigning to grad() writes it, or says how to set or drop it", "[core][device]") {
  const Tensor w = ones({2}).set_requires_grad();
  throws_with([&] { w.grad() = ones({2}); }, {"w.backward(gradient)"});
  w.backward(tensor({1.0, 2.0}));
  require_values(w.grad(), {1, 2});
  w.grad() = tensor({3.0, 4.0});
  require_values(w.grad(), {3, 4});
  throws_with([&] { w.grad() = Tensor(); }, {"w.clear_grad()"});
}

}  // namespace halftone::test
