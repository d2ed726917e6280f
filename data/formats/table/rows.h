// Finds the header and the columns of a table, and reads its rows.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halftone::detail {

struct TableRow {
  std::int64_t line = 0;
  std::string file;
  std::string split;                ///< One of kSplitNames, or empty if the table has no such column.
  std::vector<std::string> labels;  ///< A cell for each label column.
};

struct LabelTable {
  std::string path;
  char separator = ',';
  std::vector<std::string> columns{};  ///< The names of the label columns. Empty if the table has none.
  std::vector<TableRow> rows{};
};

/// Judges by the first rows.
bool looks_like_label_table(const std::string& path);
/// Reads the `wanted` columns, or if there are none, those that seem to be labels. A table that has none of the
/// `wanted` ones gives no columns if it `may_lack_labels`.
LabelTable read_label_table(const std::string& path, const std::vector<std::string>& wanted, bool may_lack_labels,
                            std::vector<std::string>& warnings);

}  // namespace halftone::detail
