#include "data/files/text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/base/check.h"
#include "data/files/files.h"
#include "data/files/utf8.h"

namespace halftone::detail {
namespace {

constexpr std::int64_t kMaxTextBytes = std::int64_t{1} << 20;

}  // namespace

std::string with_plain_line_ends(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::string plain;
  plain.reserve(text.size());
  for (char previous = '\0'; const char each : text) {
    if (each != '\n' || previous != '\r') plain += each == '\r' ? '\n' : each;
    previous = each;
  }
  return plain;
}

std::string checked_text(std::span<const std::uint8_t> bytes, const std::string& path) {
  const std::string_view stored(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (const std::size_t zero = stored.find('\0'); zero != std::string_view::npos)
    fail(path, "byte {} is zero, as in UTF-16 or a binary file; save it as UTF-8", zero);
  std::string text = with_plain_line_ends(stored);
  for_each_line(text, [&](std::string_view line, std::int64_t number) {
    if (!is_utf8(line)) fail(path, "line {} is not UTF-8; save the file as UTF-8", number);
  });
  return text;
}

std::string read_text_file(const std::string& path, std::int64_t limit) {
  return checked_text(read_bytes(path, limit), path);
}

std::string start_of_text(const std::string& path) try {
  std::string start(std::min(file_bytes(path), kMaxTextBytes), '\0');
  start.resize(std::fread(start.data(), 1, start.size(), open_file(path).get()));
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) start.erase(0, 2);
  std::erase(start, '\0');
  return with_plain_line_ends(start);
} catch (const Error&) {
  return {};
}

void for_each_line(std::string_view text, const std::function<void(std::string_view, std::int64_t)>& visit) {
  std::int64_t number = 1;
  for (std::size_t start = 0; start < text.size(); ++number) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    if (const std::string_view line = trimmed(text.substr(start, end - start)); !line.empty()) visit(line, number);
    start = end + 1;
  }
}

std::vector<std::string> read_lines(const std::string& path) { return lines_of(read_bytes(path, kMaxTextBytes), path); }

std::vector<std::string> lines_of(const std::vector<std::uint8_t>& bytes, const std::string& path) {
  if (std::ssize(bytes) > kMaxTextBytes) fail(path, "has {} bytes; the limit is {}", bytes.size(), kMaxTextBytes);
  std::vector<std::string> lines;
  for_each_line(checked_text(bytes, path), [&](std::string_view line, std::int64_t) { lines.emplace_back(line); });
  return lines;
}

std::string_view trimmed(std::string_view text, std::string_view unwanted) {
  const std::size_t first = text.find_first_not_of(unwanted);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(unwanted) - first + 1);
}

std::vector<std::string_view> words_of(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (const std::string_view word = trimmed(text.substr(start, end - start)); !word.empty()) words.push_back(word);
    start = end + 1;
  }
  return words;
}

std::optional<double> as_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<std::int64_t> as_count(std::string_view text, std::int64_t most) {
  const double value = as_number(text).value_or(-1);
  if (value < 0 || value > static_cast<double>(most) || value != std::floor(value)) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kMostQuoted = 80;
  return fmt::format("'{}{}'", as_utf8(text.substr(0, kMostQuoted)), text.size() > kMostQuoted ? "..." : "");
}

}  // namespace halftone::detail
