// UTF-8 text files, and the lines, words and numbers in them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace halftone::detail {

/// Without a byte-order mark, and with each CRLF or CR as LF.
std::string with_plain_line_ends(std::string_view text);
/// The same, after checking that it is UTF-8. `path` is for messages.
std::string checked_text(std::span<const std::uint8_t> bytes, const std::string& path);
std::string read_text_file(const std::string& path, std::int64_t limit);
/// The first MiB as plain text, for telling what a file is. Zero bytes are dropped, so that UTF-16 is recognised and
/// can then be refused by name. Empty if the file cannot be read.
std::string start_of_text(const std::string& path);

/// Calls `visit` with each line that is not blank, trimmed, and its number.
void for_each_line(std::string_view text, const std::function<void(std::string_view, std::int64_t)>& visit);
/// Those lines of a small file, such as one of class names.
std::vector<std::string> read_lines(const std::string& path);
/// The same for a file that is already in memory.
std::vector<std::string> lines_of(const std::vector<std::uint8_t>& bytes, const std::string& path);

std::string_view trimmed(std::string_view text, std::string_view unwanted = " \t\n");
/// The parts between any of the `separators`, trimmed, without the empty ones.
std::vector<std::string_view> words_of(std::string_view text, std::string_view separators = " \t");
/// Nothing unless all of `text` is a finite number. The locale plays no part.
std::optional<double> as_number(std::string_view text);
/// Nothing unless it is a whole number from 0 to `most`, such as 3 or 3.0.
std::optional<std::int64_t> as_count(std::string_view text, std::int64_t most);
bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words);
/// For messages: in quotes, and cut if it is long.
std::string in_quotes(std::string_view text);

}  // namespace halftone::detail
