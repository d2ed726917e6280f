#include "data/formats/table/rows.h"

#include <map>

#include "data/codecs/image_file.h"
#include "data/files/csv_file.h"
#include "data/files/text.h"
#include "data/formats/layout.h"

namespace halftone::detail {
namespace {

/// "File Name" and "file_name" are the same column.
std::string column_key(std::string_view name) {
  std::string key = lower_case(name);
  std::erase_if(key, [](char each) { return each == ' ' || each == '_' || each == '-'; });
  return key;
}

bool is_file_column(std::string_view name) {
  return is_one_of(column_key(name),
                   {"file", "files", "filename", "filenames", "fname", "filepath", "filepaths", "path", "image",
                    "images", "imagename", "imagefile", "imagepath", "imageid", "img", "imgname", "imgpath", "imgid"});
}

/// pandas writes its row numbers under no name, and calls that "Unnamed: 0" when it reads them back.
bool is_row_number_column(std::string_view name) {
  const std::string key = column_key(name);
  return is_one_of(key, {"", "id", "index", "idx", "no", "#"}) || key.starts_with("unnamed:");
}

struct TableLayout {
  char separator = ',';
  std::vector<std::string> header{};  ///< "1", "2" and so on if the table has none.
  std::size_t file_column = 0;
  std::int64_t first_line = 0;  ///< Of the rows that are data.
  std::vector<std::string> titles{};
};

/// From the first rows. The column of files is the first whose cells end as images do, or else it goes by its name.
std::optional<TableLayout> layout_of(const std::vector<CsvRow>& rows, char separator) {
  const auto place = [](const CsvRow& row, const auto& test) -> std::size_t {
    return std::ranges::find_if(row.cells, test) - row.cells.begin();
  };
  const auto image_place = [&](const CsvRow& row) {
    return place(row, [](const std::string& cell) { return has_image_extension(cell); });
  };
  const auto name_place = [&](const CsvRow& row) {
    const std::size_t named = place(row, is_file_column);
    return named < row.cells.size() ? named
                                    : place(row, [](const std::string& cell) { return column_key(cell) == "id"; });
  };
  const auto is_wide = [](const CsvRow& row) { return std::ranges::count(row.cells, "") + 2 <= std::ssize(row.cells); };
  const auto first_image =
      std::ranges::find_if(rows, [&](const CsvRow& row) { return image_place(row) < row.cells.size(); });
  auto header = std::find_if(rows.begin(), first_image,
                             [&](const CsvRow& row) { return is_wide(row) && name_place(row) < row.cells.size(); });
  if (header == rows.end()) return std::nullopt;
  if (header == first_image && header != rows.begin() && is_wide(header[-1])) --header;
  if (std::none_of(header, rows.end(), is_wide)) return std::nullopt;

  TableLayout layout{separator, header->cells};
  layout.file_column = first_image == rows.end() ? name_place(*header) : image_place(*first_image);
  const bool has_header = header != first_image;
  layout.first_line = header->line + (has_header ? 1 : 0);
  for (auto title = rows.begin(); title != header; ++title) layout.titles.push_back(std::to_string(title->line));
  if (has_header) return layout;
  layout.header.clear();
  for (auto row = header; row != rows.end(); ++row) {
    while (layout.header.size() < row->cells.size()) layout.header.push_back(std::to_string(layout.header.size() + 1));
  }
  return layout;
}

std::optional<TableLayout> find_table_layout(const std::string& path, std::string_view text) {
  constexpr std::size_t kMostRowsSearched = 100;
  for (const char separator : kCsvSeparators) {
    std::vector<CsvRow> rows;
    try {
      for_each_csv_row(path, text.substr(0, 1 << 20), separator, [&](const CsvRow& row) {
        rows.push_back(row);
        return rows.size() < kMostRowsSearched;
      });
    } catch (const Error&) {
      // With the right separator, reading the whole table reports it.
      if (rows.empty()) continue;
    }
    if (std::optional<TableLayout> layout = layout_of(rows, separator)) return layout;
  }
  return std::nullopt;
}

std::size_t split_column_of(const TableLayout& layout) {
  const auto is_split = [](const std::string& name) { return is_one_of(column_key(name), {"split", "subset", "set"}); };
  return std::ranges::find_if(layout.header, is_split) - layout.header.begin();
}

/// The columns that are named as labels are, or else all that have no other use.
std::vector<std::size_t> likely_label_columns(const TableLayout& layout) {
  const std::size_t split_column = split_column_of(layout);
  std::vector<std::size_t> named;
  std::vector<std::size_t> others;
  for (std::size_t column = 0; column < layout.header.size(); ++column) {
    const std::string& name = layout.header[column];
    if (column == layout.file_column || column == split_column || is_row_number_column(name) || is_file_column(name))
      continue;
    const bool is_named = is_one_of(column_key(name), {"label", "labels", "class", "classes", "classname", "category",
                                                       "categories", "target", "targets", "tags"});
    (is_named ? named : others).push_back(column);
  }
  return named.empty() ? others : named;
}

std::vector<std::size_t> wanted_label_columns(const std::string& path, const TableLayout& layout,
                                              const std::vector<std::string>& wanted, bool may_lack_labels) {
  std::multimap<std::string, std::size_t> places;
  for (std::size_t column = 0; column < layout.header.size(); ++column)
    places.emplace(lower_case(layout.header[column]), column);
  std::vector<std::size_t> columns;
  std::string missing;
  for (const std::string& name : wanted) {
    const std::string key = lower_case(trimmed(name));
    if (places.count(key) > 1) fail(path, "has two columns named {}", in_quotes(name));
    places.contains(key) ? columns.push_back(places.find(key)->second) : static_cast<void>(missing = in_quotes(name));
  }
  if (missing.empty() || (columns.empty() && may_lack_labels)) return columns;
  std::string all;
  for (std::size_t i = 0; i < std::min<std::size_t>(layout.header.size(), 20); ++i)
    all += (i == 0 ? "" : ", ") + in_quotes(layout.header[i]);
  fail(path, "has no column {}. Its columns start with {}", missing, all);
}

void warn_of_unread(const std::string& path, const TableLayout& layout, const std::vector<std::size_t>& columns,
                    std::vector<std::string>& warnings) {
  std::vector<std::string> unread = layout.header;
  unread.resize(std::max(unread.size(), layout.file_column) + 1);
  for (const std::size_t column : columns) unread[column].clear();
  unread[layout.file_column].clear();
  unread[split_column_of(layout)].clear();
  std::erase(unread, "");
  for (std::string& name : unread) name = in_quotes(name);
  warn_of(unread, fmt::format("{}: ignored the column", path), warnings);
  warn_of(layout.titles, fmt::format("{}: ignored what is above the table, on line", path), warnings);
}

}  // namespace

bool looks_like_label_table(const std::string& path) {
  return find_table_layout(path, start_of_text(path)).has_value();
}

LabelTable read_label_table(const std::string& path, const std::vector<std::string>& wanted, bool may_lack_labels,
                            std::vector<std::string>& warnings) {
  constexpr std::int64_t kMostTableBytes = 512 << 20;
  constexpr std::size_t kMostLabelCells = 1 << 26;
  const std::string text = read_text_file(path, kMostTableBytes);
  const std::optional<TableLayout> found = find_table_layout(path, text);
  if (!found) {
    fail(path,
         "its first rows have no column of image files beside a column of labels, with commas, semicolons, tabs or "
         "bars between them. File names without an extension need a header such as \"image\" or \"id\"");
  }
  const TableLayout& layout = *found;
  const std::vector<std::size_t> columns =
      wanted.empty() ? likely_label_columns(layout) : wanted_label_columns(path, layout, wanted, may_lack_labels);
  LabelTable table{path, layout.separator};
  for (const std::size_t column : columns) table.columns.push_back(layout.header[column]);
  if (columns.empty()) return table;
  require_distinct(table.columns, path);
  warn_of_unread(path, layout, columns, warnings);

  const std::size_t split_column = split_column_of(layout);
  for_each_csv_row(path, text, layout.separator, [&](const CsvRow& row) {
    if (row.line < layout.first_line) return true;
    if (row.cells.size() > layout.header.size()) {
      fail(path, "line {} has {} cells, and the table has {} columns. A cell that holds a separator must be in quotes",
           row.line, row.cells.size(), layout.header.size());
    }
    if (table.rows.size() * columns.size() >= kMostLabelCells)
      fail(path, "line {} is past the limit of {} cells of labels", row.line, kMostLabelCells);
    TableRow& own = table.rows.emplace_back(
        TableRow{row.line, std::string(row.at(layout.file_column)), split_of(row.at(split_column)), {}});
    if (own.file.empty()) fail(path, "line {} names no file", row.line);
    if (split_column < layout.header.size() && own.split.empty())
      fail(path, "line {}: the split is {}, but must be train, val or test", row.line, in_quotes(row.at(split_column)));
    std::ranges::replace(own.file, '\\', '/');
    for (const std::size_t column : columns) own.labels.emplace_back(row.at(column));
    return true;
  });
  if (table.rows.empty()) fail(path, "has no rows below its header");
  return table;
}

}  // namespace halftone::detail
