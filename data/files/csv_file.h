// Tables of text, quoted as RFC 4180 says.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace halftone::detail {

/// Those that are less likely to be part of a cell come first.
constexpr std::array<char, 4> kCsvSeparators{'\t', ';', ',', '|'};

struct CsvRow {
  std::int64_t line = 0;           ///< On which it starts.
  std::vector<std::string> cells;  ///< Trimmed, and without the empty ones at the end.

  /// Empty past the last cell.
  std::string_view at(std::size_t column) const { return column < cells.size() ? cells[column] : std::string_view(); }
};

/// Calls `visit` with each row that is not empty, until it returns false. Lines end in LF, and `separator` is one of
/// kCsvSeparators. `path` is for messages.
void for_each_csv_row(const std::string& path, std::string_view text, char separator,
                      const std::function<bool(const CsvRow&)>& visit);

}  // namespace halftone::detail
