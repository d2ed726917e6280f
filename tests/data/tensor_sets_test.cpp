#include <atomic>

#include "tests/support/compare.h"

namespace halftone::test {
namespace {

TEST_CASE("a set of tensors gives its samples back, resident or streamed", "[data][device]") {
  const Tensor inputs = randn({7, 13, 3, 2});
  const Tensor flags = rand({7, 3}) < 0.5;
  const Tensor numbers = arange(7);
  const Dataset set(inputs, {flags, numbers});
  CHECK((set.size() == 7 && set.channels() == 13 && set.labels().empty()));
  for (const int64_t resident_bytes : {int64_t{0}, int64_t{1} << 20}) {
    DataLoader loader(set, {.batch_size = 4, .shuffle = true, .resident_bytes = resident_bytes});
    std::vector<Tensor> seen;
    for (int64_t index = 0; index < loader.size(); ++index) {
      const std::vector<Tensor> batch = loader.tensors(1, index);
      require_equal(batch.at(0), index_select(inputs, 0, batch.at(2)));
      require_equal(batch.at(1), index_select(flags, 0, batch.at(2)));
      seen.push_back(batch[2]);
    }
    require_equal(sort(cat(seen), 0).values, numbers);
  }
  require_values(DataLoader(set.subset({5, 0, 5}), {.batch_size = 3}).tensors(0, 0).at(2), {5, 0, 5});
}

TEST_CASE("floating inputs are normalised by channel, and take masks", "[data][device]") {
  const Tensor inputs = randn({2, 2, 3, 3});
  const Tensor masks = randint(0, 4, {2, 3, 3});
  const Dataset set(inputs, masks, 4);
  CHECK(set.has_masks());
  const Batch batch = DataLoader(set, {.batch_size = 2, .normalization = {{1, -2}, {2, 4}}}).batch(0, 0);
  require_close(batch.images, (inputs - tensor({1.0, -2.0}).reshape({2, 1, 1})) / tensor({2.0, 4.0}).reshape({2, 1, 1}),
                1e-6);
  require_equal(batch.labels, masks);
  throws_with([&] { DataLoader(set, {.flip = true}); }, {"flip", "8-bit"});
  throws_with([&] { Dataset(inputs, full({2, 3, 3}, 4, {.dtype = DType::Int64}), 4); }, {"4"});
  throws_with([&] { Dataset(inputs, {zeros({3})}); }, {"2 inputs", "[3]"});
  throws_with([&] { set.subset({2}); }, {"no sample 2"});
}

TEST_CASE("a SampleSource is read afresh each epoch, and checked", "[data][device]") {
  const TensorOptions on_host{.device = Device::CPU};
  const auto reads = std::make_shared<std::atomic<int>>(0);
  const auto read = [=](int64_t index) {
    return std::vector{full({2}, ++*reads, on_host), full({}, static_cast<double>(index), on_host)};
  };
  DataLoader loader(Dataset(SampleSource{.size = 3, .read = read}), {.batch_size = 3});
  const Batch first = loader.batch(0, 0);
  const Batch second = loader.batch(1, 0);
  require_values(second.labels, {0, 1, 2});
  CHECK(sum(first.images == second.images).item() == 0);

  const auto ragged = [=](int64_t index) { return std::vector{zeros({2 + index}, on_host), zeros({}, on_host)}; };
  throws_with([&] { DataLoader(Dataset(SampleSource{.size = 2, .read = ragged}), {.batch_size = 2}).batch(0, 0); },
              {"sample 1", "[3]", "[2]"});
}

}  // namespace
}  // namespace halftone::test
