// The parts beneath capture: the arena, regions, and the tuning cache.
#include <halftone/halftone.h>

#include <filesystem>
#include <fstream>

#include "core/autotune/tuning_cache.h"
#include "core/tensor/tensor_impl.h"
#include "tests/support/catch.h"
#include "tests/support/compare.h"

namespace halftone::test {

using std::int64_t;

TEST_CASE("A long chain of temporaries needs room for two", "[core][device]") {
  auto step = capture([](Tensor x) {
    for (int i = 0; i < 50; ++i) x = x + 1;
    return x;
  });
  require_close(step(ones({1024})), full({1024}, 51), 0);
  REQUIRE(step.last_plan().launches.size() == 50);
  REQUIRE(step.last_plan().arena_bytes == 2 * 4096);
}

TEST_CASE("Regions overlap whenever two slices share an element, and channel slices only then", "[core][host]") {
  const Tensor whole = arange(60).reshape({2, 3, 10});
  std::vector<Tensor> slices;
  for (int64_t start = 0; start < 10; start += 2) {
    for (const int64_t width : {2, 3}) slices.push_back(whole.slice(2, start, start + width));
  }
  const std::size_t channel_slices = slices.size();
  slices.insert(slices.end(), {whole.select(0, 1), whole.slice(1, 1, 2), whole.slice(2, 1, 9, 3)});
  for (std::size_t a = 0; a < slices.size(); ++a) {
    for (std::size_t b = 0; b < slices.size(); ++b) {
      const auto first = slices[a].to_vector<int64_t>();
      const auto second = slices[b].to_vector<int64_t>();
      const bool share = std::find_first_of(first.begin(), first.end(), second.begin(), second.end()) != first.end();
      CAPTURE(a, b);
      const bool overlap = detail::region_of(slices[a]).overlaps(detail::region_of(slices[b]));
      if (share || std::max(a, b) < channel_slices) REQUIRE(overlap == share);
    }
  }
}

TEST_CASE("Writing one slice of a buffer does not spoil another that the tape saved", "[core][device]") {
  const Tensor buffer = full({4, 6}, 2);
  const Tensor w = tensor({1.0}, {.requires_grad = true});
  const Tensor loss = sum(buffer.slice(1, 0, 3) * w);
  buffer.slice(1, 3, 6).fill_(5);
  loss.backward();
  require_values(w.grad(), {24});
}

TEST_CASE("The tuning cache survives damage and several writers", "[core][host]") {
  const TemporaryFolder folder;
  const std::string path = folder.file("new/cache.tsv");
  detail::TuningCache first(path);
  detail::TuningCache second(path);
  first.store("conv a", "engine 1");
  second.store("conv b", "engine 2");
  first.store("conv cut", "engine 3");
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 3);
  second.store("conv a", "engine 4");
  std::ofstream(path, std::ios::app) << "\nconv forged\tengine 5\t00000000\n\t\n" << std::string(100, '\xFF');
  first.store("conv c", "engine 6");

  const detail::TuningCache read(path);
  REQUIRE(read.find("conv a").value_or("") == "engine 4");
  REQUIRE(read.find("conv b").value_or("") == "engine 2");
  REQUIRE(read.find("conv c").value_or("") == "engine 6");
  REQUIRE_FALSE(read.find("conv cut").has_value());
  REQUIRE_FALSE(read.find("conv forged").has_value());

  detail::TuningCache unwritable(path + "/below-a-file");
  unwritable.store("conv a", "engine 7");
  REQUIRE(unwritable.find("conv a").value_or("") == "engine 7");
}

}  // namespace halftone::test
