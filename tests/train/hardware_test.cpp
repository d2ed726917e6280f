#include "cli/doctor/hardware.h"

#include "tests/support/catch.h"

namespace halftone::test {

TEST_CASE("The advice for a card follows its generation", "[train][host]") {
  CHECK_THAT(train::advice_for_card(61, 1.0).front(), Contains("less memory and no more speed"));
  CHECK_THAT(train::advice_for_card(75, 4.0).front(), Contains("4.0 times as fast"));
  CHECK_THAT(train::advice_for_card(75, 4.0).back(), Contains("no BF16"));
  CHECK_THAT(train::advice_for_card(90, 12.0).back(), Contains("--dtype bf16"));
}

}  // namespace halftone::test
