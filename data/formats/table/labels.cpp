#include "data/formats/table/labels.h"

#include <cmath>
#include <map>

#include "data/files/text.h"
#include "data/formats/layout.h"

namespace halftone::detail {
namespace {

constexpr std::string_view kColumnsHint =
    "Name the label columns with --label-columns, or DatasetOptions::label_columns";

/// Spreadsheets in many countries write a decimal comma.
std::optional<double> cell_number(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  return as_number(cell);
}

/// Also takes the words that spreadsheets have for 0 and 1.
std::optional<double> cell_value(const std::string& cell) {
  if (const std::optional<double> number = cell_number(cell)) return number;
  const std::string word = lower_case(cell);
  if (is_one_of(word, {"true", "yes"})) return 1;
  return is_one_of(word, {"false", "no"}) ? std::optional(0.0) : std::nullopt;
}

bool is_flag_cell(const std::string& cell) { return cell_value(cell) == 0 || cell_value(cell) == 1; }

/// pandas writes the class 3 as 3.0 once a column has a gap.
std::string class_name_of(std::string_view cell) {
  const bool is_float = cell.ends_with(".0") && as_count(cell, INT32_MAX);
  return std::string(is_float ? cell.substr(0, cell.size() - 2) : cell);
}

class TableLabelReader {
 public:
  TableLabelReader(std::vector<TableSample>& samples, std::vector<std::string>& warnings)
      : samples_(samples), table_(*samples.front().table), warnings_(warnings) {}

  TableLabels read(const DatasetOptions& options) {
    const bool is_list = table_.columns.size() == 1 && !all_cells(is_flag_cell);
    const LabelKind kind = options.label_kind.value_or(likely_kind());
    if (const auto repeated = std::ranges::find_if(samples_, second_opinion);
        !options.label_kind && repeated != samples_.end()) {
      warnings_.push_back(
          fmt::format("{}: lines {} and {} give one image different labels, which only a multi-label model takes",
                      repeated->table->path, repeated->rows.front()->line, second_opinion(*repeated)->line));
    }
    // An empty list is a label too: the image shows none of the classes.
    if (kind != LabelKind::MultiLabel || !is_list) drop_unlabelled();
    if (kind == LabelKind::Class) return table_.columns.size() == 1 ? named_classes() : one_hot_classes();
    return kind == LabelKind::MultiLabel && is_list ? listed_classes() : numbers(kind);
  }

 private:
  /// Empty cells are passed over.
  template <class Test>
  bool all_cells(const Test& test) const {
    for (const TableSample& sample : samples_) {
      for (const TableRow* row : sample.rows) {
        if (!std::ranges::all_of(row->labels, [&](const std::string& cell) { return cell.empty() || test(cell); }))
          return false;
      }
    }
    return true;
  }

  bool has_any_of(std::string_view characters) const {
    return !all_cells([&](const std::string& cell) { return cell.find_first_of(characters) == std::string::npos; });
  }

  /// The row that gives a sample other labels than its first does, or null.
  static const TableRow* second_opinion(const TableSample& sample) {
    const auto differs = [&](const TableRow* row) { return row->labels != sample.rows.front()->labels; };
    const auto found = std::ranges::find_if(sample.rows, differs);
    return found == sample.rows.end() ? nullptr : *found;
  }

  bool has_repeats() const { return std::ranges::any_of(samples_, second_opinion); }

  LabelKind likely_kind() const {
    if (table_.columns.size() > 1) return all_cells(is_flag_cell) ? LabelKind::MultiLabel : LabelKind::Numbers;
    if (has_repeats()) return LabelKind::MultiLabel;
    if (all_cells([](const std::string& cell) { return cell_number(cell).has_value(); })) {
      const auto is_whole = [](const std::string& cell) { return std::fmod(cell_number(cell).value_or(0), 1) == 0; };
      return all_cells(is_whole) ? LabelKind::Class : LabelKind::Numbers;
    }
    // A comma is also part of names such as "tench, Tinca tinca".
    const bool is_plural = is_one_of(lower_case(table_.columns[0]), {"labels", "tags", "classes", "categories"});
    return has_any_of(is_plural ? ";|[," : ";|[") ? LabelKind::MultiLabel : LabelKind::Class;
  }

  void drop_unlabelled() {
    std::vector<std::string> dropped;
    for (TableSample& sample : samples_) {
      std::erase_if(sample.rows, [&](const TableRow* row) {
        const bool is_blank = std::ranges::all_of(row->labels, &std::string::empty);
        if (is_blank) dropped.push_back(fmt::format("line {} of {}", row->line, sample.table->path));
        return is_blank;
      });
    }
    std::erase_if(samples_, [](const TableSample& sample) { return sample.rows.empty(); });
    warn_of(dropped, "ignored rows without a label:", warnings_);
  }

  static const TableRow& only_row(const TableSample& sample) {
    if (const TableRow* other = second_opinion(sample)) {
      fail(sample.table->path,
           "lines {} and {} give {} different labels. Only a multi-label model takes several rows for an image",
           sample.rows.front()->line, other->line, sample.path);
    }
    return *sample.rows.front();
  }

  /// Sorts the classes, by value if all are numbers, and gives each its label.
  std::vector<std::string> number_classes(std::map<std::string, std::int64_t>& labels) {
    std::vector<std::string> names;
    for (const auto& [name, label] : labels) names.push_back(name);
    if (std::ranges::all_of(names, [](const std::string& name) { return as_number(name).has_value(); }))
      std::ranges::sort(names, {}, [](const std::string& name) { return std::pair(as_number(name), name); });
    for (std::int64_t label = 0; const std::string& name : names) labels[name] = label++;
    warn_of_case_twins(names, warnings_);
    for (const std::string& name : names) {
      if (!is_one_of(lower_case(name), {"na", "n/a", "#n/a", "nan", "null", "<na>", "?", "#value!", "#ref!"})) continue;
      warnings_.push_back(fmt::format("{}: {} is read as a class. If it marks a missing label, empty its cells",
                                      table_.path, in_quotes(name)));
    }
    return names;
  }

  TableLabels named_classes() {
    const bool has_only_numbers = all_cells([](const std::string& cell) { return cell_number(cell).has_value(); });
    std::map<std::string, std::int64_t> labels;
    for (const TableSample& sample : samples_) {
      const TableRow& row = only_row(sample);
      const std::string& cell = row.labels[0];
      const bool is_fraction = has_only_numbers && std::fmod(cell_number(cell).value_or(0), 1) != 0;
      if (is_fraction || cell.find_first_of(";|") != std::string::npos || cell.starts_with('[')) {
        fail(sample.table->path, "line {}: {} is {}, and not one class. It needs a {} model", row.line, in_quotes(cell),
             is_fraction ? "a number" : "a list", is_fraction ? "regression" : "multi-label");
      }
      labels[class_name_of(cell)];
    }
    TableLabels result{LabelKind::Class, number_classes(labels)};
    for (const TableSample& sample : samples_)
      result.classes.push_back(labels.at(class_name_of(sample.rows[0]->labels[0])));
    return result;
  }

  TableLabels one_hot_classes() const {
    TableLabels result{LabelKind::Class, table_.columns};
    for (const TableSample& sample : samples_) {
      const TableRow& row = only_row(sample);
      const auto is_set = [](const std::string& cell) { return cell_value(cell) == 1; };
      if (!std::ranges::all_of(row.labels, is_flag_cell)) {
        fail(sample.table->path, "line {}: a class needs one column, and there are {}, such as {} and {}. {}", row.line,
             table_.columns.size(), in_quotes(table_.columns[0]), in_quotes(table_.columns[1]), kColumnsHint);
      }
      if (const std::int64_t count = std::ranges::count_if(row.labels, is_set); count != 1)
        fail(sample.table->path, "line {} marks {} classes, and not one. It needs a multi-label model", row.line,
             count);
      result.classes.push_back(std::ranges::find_if(row.labels, is_set) - row.labels.begin());
    }
    return result;
  }

  TableLabels listed_classes() {
    std::string_view separators = has_any_of(";|") ? ";|" : ",";
    // Spaces are part of the names where anything else tells them apart.
    if (!has_any_of(";|,[") && !has_repeats() && has_any_of(" ")) {
      separators = " ";
      warnings_.push_back(fmt::format(
          "{}: the labels in a cell are split at spaces, since no cell has another separator", table_.path));
    }
    const auto for_each_label = [&](const auto& visit) {
      for (std::size_t i = 0; i < samples_.size(); ++i) {
        for (const TableRow* row : samples_[i].rows) {
          // Python writes a list as ['a', 'b'].
          const std::string_view cell = row->labels[0];
          const bool is_python = cell.starts_with('[') && cell.ends_with(']');
          for (const std::string_view word : words_of(is_python ? cell.substr(1, cell.size() - 2) : cell, separators))
            visit(i, class_name_of(is_python ? trimmed(word, "'\"") : word));
        }
      }
    };
    std::map<std::string, std::int64_t> labels;
    for_each_label([&](std::size_t /*sample*/, const std::string& name) { labels[name]; });
    constexpr std::size_t kMostTargets = 1 << 30;
    if (samples_.size() * labels.size() > kMostTargets) {
      fail(table_.path, "has {} images and {} classes; the limit for their product is {}", samples_.size(),
           labels.size(), kMostTargets);
    }
    TableLabels result{LabelKind::MultiLabel, number_classes(labels)};
    result.values.resize(samples_.size() * labels.size());
    for_each_label([&](std::size_t sample, const std::string& name) {
      result.values[sample * labels.size() + labels.at(name)] = 1;
    });
    return result;
  }

  /// "1,234" may have a decimal comma or a thousands separator. It is taken for the first only if no cell has a point,
  /// and semicolons or another cell show that the table is written so.
  void check_commas() const {
    const auto may_be_thousands = [](const std::string& cell) {
      const std::size_t comma = cell.find(',');
      return comma == std::string::npos || (comma + 4 == cell.size() && !trimmed(cell, "+-").starts_with('0'));
    };
    if (!has_any_of(",") || (!has_any_of(".") && (table_.separator == ';' || !all_cells(may_be_thousands)))) return;
    for (const TableSample& sample : samples_) {
      for (const std::string& cell : sample.rows[0]->labels) {
        if (cell.find(',') == std::string::npos) continue;
        fail(sample.table->path,
             "line {}: the comma in {} may mark decimals or thousands. Write all numbers as in 1234.5",
             sample.rows[0]->line, in_quotes(cell));
      }
    }
  }

  TableLabels numbers(LabelKind kind) const {
    const bool are_flags = kind == LabelKind::MultiLabel;
    const double most = are_flags ? 1 : std::numeric_limits<float>::max();
    TableLabels result{kind, table_.columns};
    for (const TableSample& sample : samples_) {
      const TableRow& row = only_row(sample);
      for (std::size_t column = 0; column < row.labels.size(); ++column) {
        const std::optional<double> value = cell_value(row.labels[column]);
        if (!value || *value > most || *value < (are_flags ? 0 : -most)) {
          fail(sample.table->path, "line {}: {} is {}, but must be a {}. {}", row.line,
               in_quotes(table_.columns[column]), in_quotes(row.labels[column]),
               are_flags ? "number from 0 to 1" : "plain, finite number", kColumnsHint);
        }
        result.values.push_back(static_cast<float>(*value));
      }
    }
    check_commas();
    return result;
  }

  std::vector<TableSample>& samples_;
  const LabelTable& table_;  ///< The training split's.
  std::vector<std::string>& warnings_;
};

}  // namespace

TableLabels read_table_labels(std::vector<TableSample>& samples, const DatasetOptions& options,
                              std::vector<std::string>& warnings) {
  return TableLabelReader(samples, warnings).read(options);
}

}  // namespace halftone::detail
