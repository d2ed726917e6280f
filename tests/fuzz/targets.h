#pragma once

#include <string_view>

namespace halftone::fuzz {

/// Gives `input` to the parser that $HALFTONE_FUZZ_TARGET names. False if it refuses with a halftone::Error; any other
/// exception is a finding.
bool accepts(std::string_view input);

}  // namespace halftone::fuzz
