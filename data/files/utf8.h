// File names are any bytes, and everything that Halftone writes is UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace halftone::detail {

bool is_utf8(std::string_view text);
/// For showing: each byte that is not part of a valid character becomes U+FFFD.
std::string as_utf8(std::string_view text);

/// For storing: such a byte B becomes the private character U+EF00 + B. The bytes of any character in that range are
/// escaped in the same way, so unescape_bytes() restores every text exactly.
std::string escape_bytes(std::string_view text);
std::string unescape_bytes(std::string_view text);

}  // namespace halftone::detail
