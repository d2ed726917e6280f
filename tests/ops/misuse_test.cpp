// Each mistake must give an error that names the op and the values at fault, and leave the process usable.
#include <halftone/halftone.h>

#include "tests/support/catch.h"
#include "tests/support/compare.h"

namespace halftone::test {
namespace {

TEST_CASE("Misuse of creation, views and reads", "[ops][device]") {
  const Tensor x = ones({2, 3});
  throws_with([] { ones({2, -3}); }, {"-3"});
  throws_with([] { ones(Shape(9, 1)); }, {"9"});
  throws_with([] { arange(-4); }, {"-4"});
  throws_with([] { randint(7, 5, {2}); }, {"randint", "7", "5"});
  throws_with([] { randn({2}, {.dtype = DType::Int64}); }, {"randn", "int64"});
  throws_with([&] { x.reshape({4, 2}); }, {"reshape", "[2, 3]", "[4, 2]"});
  throws_with([&] { x.reshape({-1, -1}); }, {"reshape", "[-1, -1]"});
  throws_with([&] { x.reshape({-1, 4}); }, {"reshape", "[2, 3]"});
  throws_with([&] { x.permute({1, 1}); }, {"permute", "[1, 1]"});
  throws_with([&] { x.permute({0}); }, {"permute", "[0]"});
  throws_with([&] { x.transpose(0, 5); }, {"transpose", "5"});
  throws_with([&] { x.flatten(1, 0); }, {"flatten"});
  throws_with([&] { x.slice(1, 0, 3, 0); }, {"slice", "step"});
  throws_with([&] { x.select(1, 7); }, {"select", "7"});
  throws_with([&] { x.unsqueeze(4); }, {"unsqueeze", "4"});
  throws_with([&] { x.expand({2, 6}); }, {"expand", "[2, 3]", "[2, 6]"});
  throws_with([&] { x.size(-5); }, {"size", "-5"});
  throws_with([&] { x.copy_(ones({4})); }, {"copy_", "[2, 3]", "[4]"});
  throws_with([&] { x.item(); }, {"item", "[2, 3]"});
  throws_with([] { Tensor().shape(); }, {"undefined"});
  throws_with([&] { capture([](const Tensor& given) { given.to_vector(); })(x); }, {"capture"});
  require_values(sum(x), {6});
}

TEST_CASE("Misuse of basic ops", "[ops][device]") {
  const Tensor x = ones({2, 3});
  const Tensor y = ones({4, 5});
  throws_with([&] { x + y; }, {"add", "[2, 3]", "[4, 5]"});
  throws_with([&] { x - y; }, {"sub", "[2, 3]", "[4, 5]"});
  throws_with([&] { operator*(x, y); }, {"mul", "[2, 3]", "[4, 5]"});
  throws_with([&] { x / y; }, {"div", "[2, 3]", "[4, 5]"});
  throws_with([&] { operator==(x, y); }, {"eq", "[2, 3]", "[4, 5]"});
  throws_with([&] { maximum(x, y); }, {"maximum", "[2, 3]", "[4, 5]"});
  throws_with([&] { x + Tensor(); }, {"undefined"});
  throws_with([&] { where(x, x, x); }, {"where", "fp32"});
  throws_with([&] { where(x > 0, x, y); }, {"where", "[4, 5]"});
  throws_with([&] { sum(x, {7}); }, {"sum", "7"});
  throws_with([&] { mean(x, {1, -1}); }, {"mean"});
  throws_with([] { amax(ones({2, 0}), {1}); }, {"amax", "[2, 0]"});
  throws_with([] { argmin(ones({2, 0}), 1); }, {"argmin", "[2, 0]"});
  throws_with([&] { matmul(x, y); }, {"matmul", "[2, 3]", "[4, 5]"});
  throws_with([&] { matmul(x, ones({})); }, {"matmul"});
  throws_with([] { matmul(ones({2, 4, 4}), ones({3, 4, 4})); }, {"matmul", "2", "3"});
  throws_with([&] { cat({x, y}); }, {"cat", "[2, 3]", "[4, 5]"});
  throws_with([] { cat({}); }, {"cat"});
  throws_with([&] { stack({x, y}); }, {"stack", "[2, 3]", "[4, 5]"});
  throws_with([&] { softmax(x, 7); }, {"softmax", "7"});
  throws_with([&] { topk(x, 9); }, {"topk", "9"});
  throws_with([&] { gather(x, 1, x); }, {"gather", "fp32"});
  throws_with([&] { gather(x, 1, y.to(DType::Int64)); }, {"gather", "[2, 3]", "[4, 5]"});
  for (const int index : {77, -6}) {
    throws_with(
        [&] {
          gather(x, 1, tensor({0, index}).reshape({2, 1})).to_vector();
        },
        {"gather", std::to_string(index)});
  }
  require_values(sum(x), {6});
}

TEST_CASE("Misuse of layers", "[ops][device]") {
  const Tensor image = ones({2, 6, 5, 5});
  const Tensor weight = ones({4, 6, 3, 3});
  throws_with([&] { conv2d(image, ones({4, 7, 3, 3})); }, {"conv2d", "[2, 6, 5, 5]", "[4, 7, 3, 3]"});
  throws_with([&] { conv2d(ones({6, 5}), weight); }, {"conv2d", "[6, 5]"});
  throws_with([&] { conv2d(image, weight, ones({9})); }, {"conv2d", "[9]"});
  throws_with([&] { conv2d(image, ones({4, 6, 7, 7})); }, {"conv2d", "5", "7"});
  throws_with([&] { conv2d(image, weight, {}, {.stride = 0}); }, {"conv2d", "stride"});
  throws_with([&] { conv2d(image, weight, {}, {.padding = -1}); }, {"conv2d", "-1"});
  throws_with([&] { conv2d(image, ones({4, 2, 3, 3}), {}, {.groups = 3}); }, {"conv2d", "group"});
  throws_with([] { Conv2d(6, 8, 3, {.groups = 4}); }, {"6", "4", "group"});
  throws_with([] { linear(ones({2, 3}), ones({4, 5})); }, {"linear", "[2, 3]", "[4, 5]"});
  throws_with([] { linear(ones({2, 5}), ones({4, 5}), ones({9})); }, {"linear", "[9]"});

  throws_with([&] { batch_norm(image, {}, {}, ones({9}), ones({9}), true); }, {"batch_norm", "[9]"});
  throws_with([&] { batch_norm(image, {}, {}, {}, {}, false); }, {"batch_norm", "running"});
  throws_with([] { batch_norm(ones({1, 6}), {}, {}, {}, {}, true); }, {"batch_norm", "[1, 6]"});
  throws_with([&] { BatchNorm1d(6)(image); }, {"[2, 6, 5, 5]"});
  throws_with([] { BatchNorm2d(6)(ones({2, 6})); }, {"[2, 6]"});

  throws_with([&] { max_pool2d(image, 7); }, {"max_pool2d", "7"});
  throws_with([&] { max_pool2d(image, 3, {.padding = 2}); }, {"max_pool2d", "padding"});
  throws_with([&] { avg_pool2d(image, 0); }, {"avg_pool2d", "0"});
  throws_with([] { avg_pool2d(ones({6, 5}), 2); }, {"avg_pool2d", "[6, 5]"});
  throws_with([&] { adaptive_avg_pool2d(image, -1); }, {"adaptive_avg_pool2d", "-1"});
  throws_with([&] { dropout(image, 1.5); }, {"dropout", "1.5"});
  throws_with([] { Dropout(-0.25); }, {"-0.25"});
}

TEST_CASE("Misuse of embeddings, layer norms and cosines", "[ops][device]") {
  const Tensor table = ones({5, 3});
  for (const int index : {5, -1}) {
    throws_with(
        [&] {
          embedding(tensor({0, index}), table).to_vector();
        },
        {"embedding", "index " + std::to_string(index), "5 rows"});
  }
  throws_with([&] { embedding(ones({2}), table); }, {"embedding", "fp32"});
  throws_with([] { embedding(tensor({0}), ones({5})); }, {"embedding", "[5]"});
  throws_with([&] { embedding(tensor({0}), table, {.padding_idx = 5}); }, {"padding_idx 5"});
  throws_with([] { Embedding(5, 3, {.padding_idx = -6}); }, {"padding_idx -6"});
  throws_with([] { Embedding(0, 3); }, {"Embedding", "0 and 3"});

  throws_with([&] { LayerNorm(5)(table); }, {"layer_norm", "[5, 3]", "[5]"});
  throws_with([&] { layer_norm(table, {2, 5, 3}); }, {"layer_norm", "[5, 3]", "[2, 5, 3]"});
  throws_with([&] { layer_norm(table, {3}, ones({9})); }, {"layer_norm", "weight", "[9]"});
  throws_with([] { LayerNorm({4, 0}); }, {"layer_norm", "[4, 0]"});
  throws_with([] { LayerNorm(4, {.eps = -2}); }, {"layer_norm", "-2"});

  throws_with([] { normalize(ones({4})); }, {"normalize", "1", "[4]"});
  throws_with([] { normalize(arange(4), {.dim = 0}); }, {"normalize", "int64"});
  throws_with([&] { normalize(table, {.eps = -2}); }, {"normalize", "-2"});
  throws_with([&] { cosine_similarity(table, ones({4, 3})); }, {"cosine_similarity", "[5, 3]", "[4, 3]"});
  throws_with([&] { cosine_similarity(table, table, {.dim = 7}); }, {"cosine_similarity", "7"});
  require_values(embedding(tensor({4}), table), {1, 1, 1});
}

TEST_CASE("Misuse of losses", "[ops][device]") {
  const Tensor logits = ones({2, 3});
  const Tensor labels = tensor({0, 1});
  throws_with([&] { cross_entropy(logits, arange(5)); }, {"cross_entropy", "[2, 3]", "[5]"});
  throws_with([&] { cross_entropy(logits, ones({2})); }, {"cross_entropy", "fp32"});
  throws_with([&] { cross_entropy(logits, labels, {.weight = ones({9})}); }, {"cross_entropy", "[9]"});
  throws_with([&] { cross_entropy(logits, labels, {.label_smoothing = 1.5}); }, {"cross_entropy", "1.5"});
  throws_with([&] { cross_entropy(logits, tensor({0, 3})).item(); }, {"cross_entropy", "3"});
  throws_with([&] { nll_loss(logits, tensor({0, -7})).item(); }, {"nll_loss", "-7"});
  throws_with([&] { mse_loss(logits, ones({2, 1})); }, {"mse_loss", "[2, 3]", "[2, 1]"});
  throws_with([&] { smooth_l1_loss(logits, ones({3})); }, {"smooth_l1_loss", "[2, 3]", "[3]"});
  throws_with([&] { smooth_l1_loss(logits, logits, {.beta = -2}); }, {"smooth_l1_loss", "-2"});
  throws_with([&] { binary_cross_entropy_with_logits(logits, ones({3})); }, {"with_logits", "[2, 3]", "[3]"});
  throws_with([&] { binary_cross_entropy_with_logits(logits, logits, {.pos_weight = ones({9})}); }, {"[9]"});
  require_values(nll_loss(logits, labels), {-1});
}

TEST_CASE("Ops refuse tensors on different devices", "[ops][gpu]") {
  const auto on_cpu = [](const Shape& shape) { return ones(shape, {.device = Device::CPU}); };
  const Tensor x = ones({2, 2});
  const Tensor labels = tensor({0, 1}, {.device = Device::CPU});
  throws_with([&] { x + on_cpu({2, 2}); }, {"add", "cpu", "cuda"});
  throws_with([&] { matmul(on_cpu({2, 2}), x); }, {"matmul", "cpu", "cuda"});
  throws_with([&] { cat({x, on_cpu({2, 2})}); }, {"cat", "cpu", "cuda"});
  throws_with([&] { gather(x, 1, labels.unsqueeze(1)); }, {"gather", "cpu", "cuda"});
  throws_with([&] { linear(x, on_cpu({2, 2})); }, {"linear", "cpu", "cuda"});
  throws_with([&] { conv2d(on_cpu({1, 2, 3, 3}), ones({2, 2, 1, 1})); }, {"conv2d", "cpu", "cuda"});
  throws_with([&] { batch_norm(x, {}, {}, on_cpu({2}), on_cpu({2}), true); }, {"batch_norm", "cpu", "cuda"});
  throws_with([&] { embedding(labels, x); }, {"embedding", "cpu", "cuda"});
  throws_with([&] { layer_norm(x, {2}, on_cpu({2})); }, {"layer_norm", "cpu", "cuda"});
  throws_with([&] { cosine_similarity(x, on_cpu({2, 2})); }, {"cosine_similarity", "cpu", "cuda"});
  throws_with([&] { cross_entropy(x, labels); }, {"cross_entropy", "cpu", "cuda"});
  throws_with([&] { mse_loss(x, on_cpu({2, 2})); }, {"mse_loss", "cpu", "cuda"});
  require_values(sum(x), {4});
}

TEST_CASE("Running out of memory is an error that can be recovered from", "[ops][device]") {
  const auto allocate = [] { ones({1 << 20, 1 << 20}); };
  CHECK_THROWS_AS(allocate(), OutOfMemory);
  throws_with(allocate, {"MiB"});
  throws_with([] { exp(ones({1}).expand({1 << 20, 1 << 20})); }, {"exp", "MiB"});
  throws_with([] { ones({std::int64_t{1} << 40, std::int64_t{1} << 40}); }, {"1099511627776"});
  require_values(sum(ones({1000})), {1000});
}

}  // namespace
}  // namespace halftone::test
