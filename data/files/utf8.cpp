#include "data/files/utf8.h"

#include <cstdint>

namespace halftone::detail {
namespace {

constexpr std::uint32_t kEscapeBase = 0xEF00;

struct Character {
  std::uint32_t code = 0;
  std::size_t bytes = 0;  ///< 0 if the text does not start with a valid character.

  bool is_escape() const { return code >= kEscapeBase + 0x80 && code <= kEscapeBase + 0xFF; }
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<std::uint8_t>(text.front());
  if (lead < 0x80) return {lead, 1};
  const std::size_t bytes = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < bytes) return {};
  std::uint32_t code = lead & 0x7FU >> bytes;
  for (std::size_t i = 1; i < bytes; ++i) {
    if ((text[i] & 0xC0) != 0x80) return {};
    code = code << 6 | (text[i] & 0x3F);
  }
  constexpr std::uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < kLeast[bytes] || code > 0x10FFFF || is_surrogate ? Character() : Character{code, bytes};
}

/// Concatenates what `rewrite` gives for each character, and for each byte that is not part of one.
template <class Rewrite>
std::string rewritten(std::string_view text, const Rewrite& rewrite) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text);
    const std::string bytes(text.substr(0, character.bytes > 0 ? character.bytes : 1));
    result += rewrite(character, bytes);
    text.remove_prefix(bytes.size());
  }
  return result;
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t bytes = first_character(text).bytes;
    if (bytes == 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

std::string as_utf8(std::string_view text) {
  return rewritten(text, [](Character each, const std::string& bytes) { return each.bytes > 0 ? bytes : "\uFFFD"; });
}

std::string escape_bytes(std::string_view text) {
  return rewritten(text, [](Character each, const std::string& bytes) {
    if (each.bytes > 0 && !each.is_escape()) return bytes;
    std::string escaped;
    for (const char byte : bytes) {
      const std::uint32_t code = kEscapeBase + static_cast<std::uint8_t>(byte);
      for (const std::uint32_t part : {0xE0 | code >> 12, 0x80 | (code >> 6 & 0x3F), 0x80 | (code & 0x3F)})
        escaped += static_cast<char>(part);
    }
    return escaped;
  });
}

std::string unescape_bytes(std::string_view text) {
  return rewritten(text, [](Character each, const std::string& bytes) {
    return each.is_escape() ? std::string(1, static_cast<char>(each.code - kEscapeBase)) : bytes;
  });
}

}  // namespace halftone::detail
