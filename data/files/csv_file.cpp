#include "data/files/csv_file.h"

#define CSV_IO_NO_THREAD
#include <libfccp/csv.h>

#include "core/base/check.h"
#include "data/files/text.h"

namespace halftone::detail {
namespace {

/// The library's reader needs the number of columns when it is compiled, so only its quoting rules are used. The quotes
/// in `record` are balanced.
template <char Separator>
void split_record(const std::string& path, std::string& record, CsvRow& row) {
  using Quoting = io::double_quote_escape<Separator, '"'>;
  constexpr std::size_t kMostColumns = 1 << 16;
  char* next = record.data();
  for (bool is_last = false; !is_last;) {
    if (row.cells.size() == kMostColumns) fail(path, "line {} has more than {} cells", row.line, kMostColumns);
    char* first = next;
    char* end = first + (Quoting::find_next_column_end(first) - first);
    is_last = *end == '\0';
    next = end + 1;
    io::trim_chars<' ', '\t'>::trim(first, end);
    // Two stray quotes, as in 5" and 7", would otherwise join all that lies between them into one cell.
    if (std::find(first, end, '"') != end && (*first != '"' || end[-1] != '"')) {
      fail(path, "line {}: the cell {} has a quote. Put such a cell in quotes, and double those inside it", row.line,
           in_quotes({first, end}));
    }
    Quoting::unescape(first, end);
    row.cells.emplace_back(trimmed({first, end}));
  }
}

}  // namespace

void for_each_csv_row(const std::string& path, std::string_view text, char separator,
                      const std::function<bool(const CsvRow&)>& visit) {
  const auto split = separator == '\t'  ? split_record<'\t'>
                     : separator == ';' ? split_record<';'>
                     : separator == ',' ? split_record<','>
                                        : split_record<'|'>;
  CsvRow row;
  std::string record;
  std::int64_t line = 1;
  for (std::size_t start = 0, end = 0; start < text.size(); start = ++end, ++line) {
    row.line = line;
    bool is_quoted = false;
    for (; end < text.size() && (is_quoted || text[end] != '\n'); ++end) {
      if (text[end] == '"') is_quoted = !is_quoted;
      if (text[end] == '\n') ++line;
    }
    if (is_quoted) fail(path, "line {} has a quote that is never closed", row.line);
    record = text.substr(start, end - start);
    row.cells.clear();
    split(path, record, row);
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (!row.cells.empty() && !visit(row)) return;
  }
}

}  // namespace halftone::detail
