#include "cli/doctor/hardware.h"

#include "cli/bench/scaling.h"
#include "tests/support/compare.h"

namespace halftone::test {

TEST_CASE("The advice for a card follows its generation", "[train][host]") {
  CHECK_THAT(train::advice_for_card(61, 1.0).front(), Contains("less memory and no more speed"));
  CHECK_THAT(train::advice_for_card(75, 4.0).front(), Contains("4.0 times as fast"));
  CHECK_THAT(train::advice_for_card(75, 4.0).back(), Contains("no BF16"));
  CHECK_THAT(train::advice_for_card(90, 12.0).back(), Contains("--dtype bf16"));
}

TEST_CASE("C10: a card before Ampere refuses BF16, and only that", "[train][host]") {
  const train::Execution bf16{Device::CUDA, Level::O2, DType::BFloat16};
  throws_with([&] { bf16.require_types_of("Tesla T4", 75); }, {"bf16", "Tesla T4 has 7.5", "fp16"});
  CHECK_NOTHROW(bf16.require_types_of("A100", 80));
  CHECK_NOTHROW(train::Execution{Device::CUDA, Level::O2, DType::Float16}.require_types_of("Tesla T4", 75));
  CHECK_NOTHROW(train::Execution{Device::CUDA, Level::O0, DType::BFloat16}.require_types_of("Tesla T4", 75));
}

TEST_CASE("A projected step waits for its norms, and for what is left of its buckets", "[train][host]") {
  const train::Record launches = train::parse_record("the profile", R"({"launches": [
      {"name": "conv", "ms": 8},
      {"name": "all_gather", "ms": 5, "collective": "a norm", "bytes": 1e8, "beside": false},
      {"name": "all_reduce", "ms": 5, "collective": "a bucket", "bytes": 1e9, "beside": true},
      {"name": "conv", "ms": 4},
      {"name": "gradient_squares", "ms": 8}]})")["launches"];
  // The kernels are scaled to 4, 2 and 4 ms. The norm takes 1 + 1 and the bucket 1 + 10, which hides the second.
  CHECK(std::abs(train::projected_milliseconds(launches, 10, {1000, 100}, 2) - 21) < 1e-9);
}

}  // namespace halftone::test
