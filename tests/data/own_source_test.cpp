#include <halftone/halftone.h>

#include <numeric>

#include "tests/support/catch.h"
#include "tests/support/compare.h"

namespace halftone::test {
namespace {

/// Image i holds 12 i, 12 i + 1, and so on.
DatasetSource counting_source() {
  return {.size = 5,
          .channels = 3,
          .height = 2,
          .width = 2,
          .classes = 9,
          .read_image = [](std::int64_t index, std::span<std::uint8_t> pixels) {
            std::iota(pixels.begin(), pixels.end(), 12 * index);
          }};
}

}  // namespace

TEST_CASE("A user's readers feed the loader, resident or not", "[data][device]") {
  const std::int64_t resident_bytes = GENERATE(0, 1 << 20);
  const bool with_masks = GENERATE(false, true);
  DatasetSource source = counting_source();
  if (with_masks) {
    source.read_mask = [](std::int64_t index, std::span<std::uint8_t> mask) {
      std::iota(mask.begin(), mask.end(), index);
      mask[3] = kIgnoredLabel;
    };
  } else {
    source.labels = {8, 7, 6, 5, 4};
  }
  const Batch batch = DataLoader(Dataset(source), {.batch_size = 3, .resident_bytes = resident_bytes}).batch(0, 1);
  require_close(batch.images * 255, (arange(24) + 36).reshape({2, 2, 2, 3}).permute({0, 3, 1, 2}), 1e-6);
  require_values(batch.labels,
                 with_masks ? std::vector<double>{3, 4, 5, 255, 4, 5, 6, 255} : std::vector<double>{5, 4});
}

TEST_CASE("A user's source is checked, and its errors reach the loop", "[data][device]") {
  DatasetSource source = counting_source();
  const auto load = [&] { DataLoader(Dataset(source), {.batch_size = 5, .resident_bytes = 0}).batch(0, 0); };
  throws_with(load, {"5 images have 0 labels"});
  source.labels = {0, 1, 2, 9, 4};
  throws_with(load, {"image 3 has label 9"});
  source.labels.clear();
  source.read_mask = [](std::int64_t index, std::span<std::uint8_t> mask) {
    std::ranges::fill(mask, index == 2 ? 9 : 0);
  };
  throws_with(load, {"mask 2 has label 9"});
  source.read_mask = [](std::int64_t /*index*/, std::span<std::uint8_t> /*mask*/) { throw Error("the disk is gone"); };
  throws_with(load, {"the disk is gone"});
  source.width = 0;
  throws_with(load, {"3x2x0"});
}

}  // namespace halftone::test
