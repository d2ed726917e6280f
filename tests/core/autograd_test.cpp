#include "tests/support/compare.h"

namespace halftone::test {
namespace {

Tensor leaf(const std::vector<double>& values, DType dtype = DType::Float32) {
  return tensor(values, {.dtype = dtype, .requires_grad = true});
}

TEST_CASE("Gradients accumulate in FP32 until they are cleared", "[core][device]") {
  const DType dtype = GENERATE(from_range(kFloatTypes));
  const Tensor x = leaf({1, 2}, dtype);
  CHECK_FALSE(x.grad().defined());
  sum(x * 4096).backward();
  sum(x).backward();
  CHECK(x.grad().dtype() == DType::Float32);
  require_values(x.grad(), {4097, 4097});
  x.clear_grad();
  CHECK_FALSE(x.grad().defined());
  sum(x * x).backward();
  require_values(x.grad(), {2, 4});
}

TEST_CASE("Accumulating writes neither the given gradient nor another leaf's", "[core][device]") {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  const Tensor upstream = tensor({5.0, 6.0});
  (a + b).backward(upstream);
  (a + a).backward(upstream);
  require_values(a.grad(), {15, 18});
  require_values(b.grad(), {5, 6});
  require_values(upstream, {5, 6});
}

TEST_CASE("Branches of unequal length add up, and unused ones are not waited for", "[core][device]") {
  const Tensor x = leaf({1, 2});
  const Tensor bystander = leaf({3, 4});
  const Tensor shared = x * x;
  const Tensor unused = shared * bystander;
  sum(shared + (shared * 2) * shared).backward();
  require_values(x.grad(), {10, 68});
  CHECK_FALSE(bystander.grad().defined());
  require_values(unused, {3, 16});
}

TEST_CASE("NoGrad stops recording until its scope ends", "[core][device]") {
  const Tensor x = leaf({1, 2});
  Tensor constant;
  {
    const NoGrad outer;
    { const NoGrad inner; }
    CHECK_FALSE(grad_enabled());
    constant = x + x;
  }
  CHECK(grad_enabled());
  CHECK_FALSE(constant.requires_grad());
  CHECK_FALSE(x.detach().requires_grad());
  CHECK_FALSE((x > 1).requires_grad());
  sum(relu(constant) * x).backward();
  require_values(x.grad(), {2, 4});
}

TEST_CASE("Hooks see a tensor's whole gradient once, and may replace it", "[core][device]") {
  const Tensor x = leaf({-1, 2});
  std::vector<Tensor> seen;
  const auto watch = [&](const Tensor& gradient) {
    seen.push_back(gradient.clone());
    return Tensor();
  };
  const auto times_ten = [](const Tensor& gradient) { return gradient * 10; };

  SECTION("on a leaf") {
    x.register_hook(times_ten);
    x.register_hook(watch);
    sum(x * x + x).backward();
    REQUIRE(seen.size() == 1);
    require_values(seen[0], {-10, 50});
    require_values(x.grad(), {-10, 50});
    sum(x).backward();
    REQUIRE(seen.size() == 2);
    require_values(x.grad(), {0, 60});
  }
  SECTION("on a value that would otherwise be fused away") {
    const Tensor doubled = x + x;
    doubled.register_hook(watch);
    doubled.register_hook(times_ten);
    sum(relu(doubled) + doubled * 3).backward();
    REQUIRE(seen.size() == 1);
    require_values(seen[0], {3, 4});
    require_values(x.grad(), {60, 80});
  }
}

TEST_CASE("A user's op is told which gradients are needed", "[core][device]") {
  std::vector<bool> needed;
  const auto scaled_exp = [&](const Tensor& x, const Tensor& scale) {
    Tensor output;
    {
      const NoGrad no_grad;
      output = exp(x) * scale;
    }
    return with_backward("scaled_exp", output, {x, scale}, {output}, [&](const Backward& backward) {
      needed = backward.needs_grad;
      return std::vector<Tensor>{backward.grad * backward.saved[0], {}};
    });
  };
  const Tensor x = leaf({0, 1});
  const Tensor scale = tensor({2.0, 3.0});
  sum(scaled_exp(x, scale) * 5).backward();
  CHECK(needed == std::vector<bool>{true, false});
  require_values(x.grad(), {10, 40.774227}, 1e-6);
  CHECK_FALSE(scaled_exp(scale, scale).requires_grad());
}

/// The running total of a vector, from either end.
Tensor running_total(const Tensor& x, bool from_end) {
  const NoGrad no_grad;
  Tensor output = empty(x.shape());
  launch("running_total", {x}, {output},
         [count = x.size(0), stride = x.strides()[0], from_end](const LaunchContext& context) {
           float total = 0;
           for (std::int64_t done = 0; done < count; ++done) {
             const std::int64_t i = from_end ? count - 1 - done : done;
             total += static_cast<const float*>(context.reads[0])[i * stride];
             static_cast<float*>(context.writes[0])[i] = total;
           }
         });
  return output;
}

Tensor cumsum(const Tensor& x) {
  return with_backward("cumsum", running_total(x, false), {x}, {},
                       [](const Backward& backward) { return std::vector{running_total(backward.grad, true)}; });
}

TEST_CASE("A user's kernel runs forward and backward, eagerly and replayed", "[core][host]") {
  const Tensor weight = leaf({9, 1, 9, 2, 9, 3});
  const auto body = [&](const Tensor& upstream) {
    const Tensor totals = cumsum(weight.slice(0, 1, 6, 2));
    totals.backward(upstream);
    const Tensor gradient = weight.grad();
    weight.clear_grad();
    return std::pair{totals, gradient};
  };
  auto step = capture(body);
  step(ones({3}));
  const Tensor upstream = tensor({1.0, 10.0, 100.0});
  for (const auto& result : {body(upstream), step(upstream)}) {
    require_values(result.first, {1, 3, 6});
    require_values(result.second, {0, 111, 0, 110, 0, 100});
  }
}

TEST_CASE("A chain of 100,000 ops is walked and freed without recursion", "[core][host]") {
  const Tensor x = leaf({1});
  const auto chain = [&] {
    Tensor y = x;
    for (int i = 0; i < 50000; ++i) y = y * 1.0 + x;
    return y;
  };
  require_values(chain(), {50001});
  chain().backward();
  require_values(x.grad(), {50001});
}

TEST_CASE("Misuse of the tape is explained", "[core][device]") {
  const Tensor x = leaf({1, 2, 3});
  SECTION("a second backward") {
    const Tensor shared = x * x;
    const Tensor loss = sum(shared);
    loss.backward();
    throws_with([&] { loss.backward(); }, {"backward", "second time"});
    throws_with([&] { mean(shared).backward(); }, {"backward", "second time"});
    require_values(x.grad(), {2, 4, 6});
  }
  SECTION("a saved tensor that was written") {
    const Tensor factor = tensor({4.0, 5.0, 6.0});
    const Tensor loss = sum(x * factor);
    factor.slice(0, 1, 2).fill_(0);
    throws_with([&] { loss.backward(); }, {"mul", "modified"});
  }
  SECTION("but a write beside the saved elements is fine") {
    const Tensor rows = tensor({4.0, 5.0, 6.0, 7.0, 8.0, 9.0}).reshape({2, 3});
    const Tensor loss = sum(x * rows.select(0, 0));
    rows.select(0, 1).fill_(0);
    loss.backward();
    require_values(x.grad(), {4, 5, 6});
  }
  SECTION("a write to a tensor that requires a gradient") {
    throws_with([&] { x.fill_(0); }, {"fill_", "NoGrad"});
    throws_with([&] { x.mul_(2); }, {"mul_", "NoGrad"});
    throws_with([&] { x.add_(ones({3})); }, {"add_", "NoGrad"});
    throws_with([&] { x.copy_(ones({3})); }, {"copy_", "NoGrad"});
    const NoGrad no_grad;
    require_values(x.mul_(2), {2, 4, 6});
  }
  SECTION("a missing or misshapen gradient") {
    throws_with([&] { (x * 2).backward(); }, {"backward", "[3]"});
    throws_with([&] { (x * 2).backward(ones({4})); }, {"backward", "[3]", "[4]"});
    throws_with([&] { sum(x.detach()).backward(); }, {"backward"});
  }
  SECTION("tensors that cannot be leaves") {
    throws_with([&] { arange(3).set_requires_grad(); }, {"set_requires_grad", "int64"});
    throws_with([&] { (x * 2).set_requires_grad(false); }, {"set_requires_grad"});
  }
  SECTION("a user's backward that returns the wrong thing") {
    const auto returning = [&](const std::vector<Tensor>& gradients) {
      with_backward("faulty", ones({}), {x}, {}, [&](const Backward&) { return gradients; }).backward();
    };
    throws_with([&] { returning({ones({4})}); }, {"faulty", "[3]", "[4]"});
    throws_with([&] { returning({ones({3}), ones({3})}); }, {"faulty"});
  }
  CHECK(grad_enabled());
}

}  // namespace
}  // namespace halftone::test
