// Captured steps that share Tensor variables with the code around them.
#include <halftone/halftone.h>

#include "tests/support/compare.h"
#include "tests/support/warnings.h"

namespace halftone::test {

TEST_CASE("T4: state that a captured step assigns is carried, and copy_ carries it fast", "[core][device]") {
  const bool assigns = GENERATE(false, true);
  const Warnings warnings;
  Tensor h = zeros({});
  auto step = capture([&](const Tensor& x) { assigns ? void(h = h + x) : void(h.copy_(h + x)); });
  for (int call = 0; call < 5; ++call) step(ones({}));
  require_values(h, {5});
  assigns ? warnings.require_one("h.copy_(next)") : warnings.require_none();
  CHECK(step.recordings() == (assigns ? 5 : 1));
}

TEST_CASE("T5: state that a captured step makes at its first call lasts", "[core][device]") {
  const Warnings warnings;
  Tensor v;
  std::optional<Tensor> other;
  auto step = capture([&] {
    if (!v.defined()) v = zeros({});
    if (!other) other = zeros({});
    v.mul_(0.9).add_(1);
    *other += 1;
  });
  for (int call = 0; call < 4; ++call) step();
  require_values(v, {3.439}, 1e-6);
  require_values(other.value_or(Tensor()), {4});
  CHECK(step.recordings() == 2);
  warnings.require_one("make the tensor before the first call");
}

TEST_CASE("T6: a captured step follows a variable that is assigned outside it", "[core][device]") {
  const Warnings warnings;
  const std::vector<Tensor> values{full({}, 1), full({}, 2), full({}, 3)};
  Tensor t;
  std::vector<Tensor> list;
  auto step = capture([&](const Tensor& x) { return x * t; });
  auto from_list = capture([&](const Tensor& x) { return x * list.front(); });
  for (const int index : {0, 1, 2, 1, 0}) {
    t = values[index];
    list = std::vector{t};
    require_values(step(ones({})), {index + 1.0});
    require_values(from_list(ones({})), {index + 1.0});
  }
  CHECK(step.recordings() == 3);
  warnings.require_one("as arguments");
}

TEST_CASE("Other handles to a step's tensors can come and go freely", "[core][device]") {
  const Warnings warnings;
  const Tensor weight = full({}, 2);
  auto step = capture([&](const Tensor& x) { return x * weight; });
  for (int call = 0; call < 3; ++call) {
    Tensor other = weight;
    other = step(other);
    require_values(other, {4});
  }
  CHECK(step.recordings() == 1);
  warnings.require_none();
}

TEST_CASE("What a captured step leaves behind is never overwritten", "[core][device]") {
  const std::string keeper = GENERATE("nobody", "the step", "the caller", "a view");
  CAPTURE(keeper);
  const Warnings warnings;
  Tensor latest;
  std::vector<Tensor> history;
  auto step = capture([&](const Tensor& x) { keeper == "the step" ? history.push_back(x * 2) : void(latest = x * 2); });
  for (int call = 1; call <= 3; ++call) {
    step(full({1}, call));
    if (keeper != "the step")
      history.push_back(keeper == "nobody" ? latest.clone() : keeper == "a view" ? latest.detach() : latest);
  }
  require_values(cat(history), {2, 4, 6});
  CHECK(step.recordings() == (keeper == "nobody" ? 1 : 3));
  keeper == "nobody" ? warnings.require_none() : warnings.require_one("return those to keep");
}

TEST_CASE("A step that fails, or is only measured, leaves its variables as they were", "[core][device]") {
  Tensor h = ones({});
  auto step = capture([&](const Tensor& x) {
    h = h + 1;
    return x.reshape({2});
  });
  throws_with([&] { step(ones({3})); }, {"reshape"});
  step.memory(ones({2}));
  require_values(h, {1});
}

}  // namespace halftone::test
