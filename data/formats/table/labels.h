// Turns the cells of a set's label columns into classes or numbers.
#pragma once

#include <halftone/data/dataset.h>

#include "data/formats/table/rows.h"

namespace halftone::detail {

/// An image of one split, with the rows that name it.
struct TableSample {
  std::string path;
  std::size_t split = 0;  ///< A place in kSplitNames.
  const LabelTable* table = nullptr;
  std::vector<const TableRow*> rows{};
};

struct TableLabels {
  LabelKind kind = LabelKind::Class;
  std::vector<std::string> names{};  ///< Of the classes or the numbers.
  // One of these, for each sample that is kept.
  std::vector<std::int64_t> classes{};
  std::vector<float> values{};  ///< One for each name.
};

/// Removes the samples that have no label, with a warning. All tables have the same columns.
TableLabels read_table_labels(std::vector<TableSample>& samples, const DatasetOptions& options,
                              std::vector<std::string>& warnings);

}  // namespace halftone::detail
