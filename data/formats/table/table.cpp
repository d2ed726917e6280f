#include "data/formats/table/table.h"

#include <filesystem>
#include <numeric>
#include <unordered_map>

#include "data/files/text.h"
#include "data/formats/layout.h"
#include "data/formats/table/finder.h"
#include "data/formats/table/labels.h"

namespace halftone::detail {
namespace {

struct TablePlace {
  std::string path;
  std::string split;  ///< Empty if neither its name nor its folder's says.
};

std::vector<TablePlace> tables_in(const Folder& root) {
  std::vector<TablePlace> tables;
  const auto add = [&](const Folder& folder, const std::string& split) {
    for (const std::string& name : folder.files) {
      // A competition's sample submission has made-up labels.
      if (!has_table_extension(name) || lower_case(name).find("submission") != std::string::npos) continue;
      if (looks_like_label_table(folder.path_of(name)))
        tables.push_back({folder.path_of(name), split.empty() ? split_of(name) : split});
    }
  };
  add(root, "");
  for (const std::string& name : root.folders) {
    if (!split_of(name).empty()) add(root.subfolder(name), split_of(name));
  }
  return tables;
}

/// The training split's table, and then those of the other splits.
std::vector<TablePlace> chosen_tables(const Folder& root, const std::string& table_name,
                                      std::vector<std::string>& warnings) {
  std::vector<TablePlace> all = tables_in(root);
  if (!table_name.empty()) {
    const TablePlace given{root.path_of(table_name), split_of(table_name)};
    std::erase_if(all, [&](const TablePlace& each) {
      return given.split != "train" || !is_one_of(each.split, {"val", "test"});
    });
    all.insert(all.begin(), given);
  }
  if (all.size() == 1) return all;
  const bool names_train = std::ranges::count(all, "train", &TablePlace::split) > 0;
  std::vector<TablePlace> chosen;
  std::vector<std::string> unused;
  for (const std::string_view split : {"train", "", "val", "test"}) {
    for (const TablePlace& table : all) {
      if (table.split != split) continue;
      if (split.empty() && names_train) {
        unused.push_back(table.path);
      } else if (!chosen.empty() && chosen.back().split == split) {
        fail(root.path, "has two tables for one split, {} and {}. Give one, or move the other away", chosen.back().path,
             table.path);
      } else {
        chosen.push_back(table);
      }
    }
  }
  if (is_one_of(chosen.front().split, {"val", "test"}))
    fail(root.path, "has several tables, such as {}, and none has \"train\" in its name", chosen.front().path);
  warn_of(unused, "ignored", warnings);
  return chosen;
}

/// One for each image of a split, in the order of their first rows.
std::vector<TableSample> table_samples(const Folder& root, const std::vector<TablePlace>& places,
                                       const std::vector<LabelTable>& tables, ImageListing& listing) {
  TableImageFinder finder(root);
  std::vector<TableSample> samples;
  std::array<std::unordered_map<std::string, std::size_t>, 3> seen;
  std::vector<std::string> repeated;
  for (std::size_t i = 0; i < tables.size(); ++i) {
    for (const TableRow& row : tables[i].rows) {
      const std::string name = !row.split.empty() ? row.split : !places[i].split.empty() ? places[i].split : "train";
      const std::size_t split = std::ranges::find(kSplitNames, name) - kSplitNames.begin();
      try {
        std::string path = finder.find(row.file, name);
        const auto [entry, is_new] = seen[split].emplace(path, samples.size());
        if (is_new) samples.push_back({std::move(path), split, &tables[i]});
        std::vector<const TableRow*>& rows = samples[entry->second].rows;
        if (!is_new && rows.front()->labels == row.labels)
          repeated.push_back(fmt::format("line {} of {}", row.line, tables[i].path));
        rows.push_back(&row);
      } catch (const Error& problem) {
        listing.problems.push_back(fmt::format("{}: line {}: {}", tables[i].path, row.line, problem.what()));
      }
    }
  }
  if (samples.empty()) throw Error(listing.problems.front());
  warn_of(repeated, "ignored rows that repeat an earlier one:", listing.warnings);
  return samples;
}

/// A sample's name is its path below `folder`, so that must hold them all.
void set_common_folder(const std::string& root, LabelledFiles& files) {
  files.folder = root.ends_with('/') ? root : root + "/";
  for (const std::string& path : files.paths) {
    while (!path.starts_with(files.folder)) files.folder.resize(files.folder.rfind('/', files.folder.size() - 2) + 1);
  }
}

/// As a few-shot model needs it.
void keep_own_classes(LabelledFiles& files) {
  std::map<std::int64_t, std::int64_t> own;
  for (const std::int64_t label : files.labels) own[label];
  const std::vector<std::string> all = std::exchange(files.class_names, {});
  for (auto& [label, place] : own) {
    place = std::ssize(files.class_names);
    files.class_names.push_back(all[label]);
  }
  for (std::int64_t& label : files.labels) label = own[label];
}

}  // namespace

bool has_table_extension(std::string_view name) { return is_one_of(extension_of(name), {".csv", ".tsv"}); }

std::string table_mark(const Folder& root) {
  const std::vector<TablePlace> tables = tables_in(root);
  const auto train = std::ranges::find(tables, "train", &TablePlace::split);
  return tables.empty() ? "" : (train == tables.end() ? tables.front() : *train).path;
}

TargetListing list_tables(const Folder& given_root, const std::string& table_name, const DatasetOptions& options) {
  // Rows may hold absolute paths too.
  const Folder root(std::filesystem::canonical(given_root.path));
  TargetListing result;
  ImageListing& listing = result.images;
  listing.format = "csv";
  const std::vector<TablePlace> places = chosen_tables(root, table_name, listing.warnings);
  std::vector<LabelTable> tables;
  for (const TablePlace& place : places) {
    const bool is_first = tables.empty();
    tables.push_back(read_label_table(place.path, is_first ? options.label_columns : tables[0].columns, !is_first,
                                      listing.warnings));
    if (!tables.back().columns.empty()) continue;
    if (is_first) fail(place.path, "has no column of labels");
    listing.warnings.push_back(
        fmt::format("ignored {}: it has no column {}", place.path, in_quotes(tables[0].columns[0])));
  }
  std::vector<TableSample> samples = table_samples(root, places, tables, listing);
  TableLabels labels = read_table_labels(samples, options, listing.warnings);
  if (samples.empty() || labels.names.empty()) fail(places[0].path, "has no labels, so there is nothing to train on");

  const bool has_classes = labels.kind == LabelKind::Class;
  const std::array<LabelledFiles*, 3> splits{&listing.train, &listing.val, &listing.test};
  for (std::int64_t i = 0; i < std::ssize(samples); ++i) {
    splits[samples[i].split]->paths.push_back(std::move(samples[i].path));
    splits[samples[i].split]->labels.push_back(has_classes ? labels.classes[i] : i);
  }
  if (listing.test.paths.empty() && !listing.val.paths.empty()) {
    std::swap(listing.val, listing.test);
    listing.test_name = "val";
  }
  // A lone table is the training split, whatever its name.
  if (listing.train.paths.empty() && places.size() == 1 && listing.val.paths.empty())
    std::swap(listing.train, listing.test);
  if (listing.train.paths.empty() && !listing.problems.empty()) throw Error(listing.problems.front());
  if (listing.train.paths.empty()) fail(places[0].path, "has no training images with labels");
  for (LabelledFiles* split : splits) {
    set_common_folder(root.path, *split);
    if (has_classes) split->class_names = labels.names;
    if (has_classes && options.separate_classes) keep_own_classes(*split);
    if (split != &listing.train) warn_of_overlap(listing.train.paths, split->paths, listing.warnings);
  }
  if (!has_classes) result.names = std::move(labels.names);
  result.values = std::move(labels.values);
  result.is_multi_label = labels.kind == LabelKind::MultiLabel;
  return result;
}

}  // namespace halftone::detail
