#include "data/formats/mask_classes.h"

#include <atomic>
#include <map>
#include <mutex>

#include "core/base/check.h"
#include "core/base/parallel.h"
#include "data/sources/image_source.h"

namespace halftone::detail {
namespace {

/// The 11-class version of CamVid marks void with the label after these.
constexpr std::array<const char*, 11> kCamvidClasses{"sky",  "building", "pole", "road",       "pavement", "tree",
                                                     "sign", "fence",    "car",  "pedestrian", "bicyclist"};
constexpr int kCamvidVoid = kCamvidClasses.size();

/// Each value that occurs, with the first file that has it.
using Values = std::map<int, std::int64_t>;

Values values_in(const std::vector<MaskedFile>& files) {
  Values values;
  std::mutex mutex;
  parallel_for(std::ssize(files), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      LabelCounts counts{};
      try {
        counts = count_labels(read_values(files[i]));
      } catch (const Error&) {
        continue;  // The error is reported when the file is used, so `data check` can list every bad file.
      }
      const std::scoped_lock lock(mutex);
      for (int value = 0; value < std::ssize(counts); ++value) {
        if (counts[value] == 0) continue;
        std::int64_t& first = values.try_emplace(value, i).first->second;
        first = std::min(first, i);
      }
    }
  });
  return values;
}

void set_code(const std::shared_ptr<const LabelCode>& code, MaskListing& listing) {
  for (MaskSplit& split : listing.splits) {
    for (MaskedFile& file : split.files) file.code = code;
  }
}

/// Infers the number of classes from `values`, which must not include the void label.
std::int64_t count_classes_in(const Values& values, const std::vector<MaskedFile>& files) {
  if (values.empty()) return 1;
  const auto& [largest, file] = *values.rbegin();
  // Grey levels that stand for colours, or one stray value, would otherwise become hundreds of empty classes.
  if (2 * std::ssize(values) <= largest) {
    fail(files[file].mask,
         "has label {}, but the training masks use only {} labels in all. If it is a class, give the number of classes "
         "or a {}; if it marks void, give it as the void label",
         largest, values.size(), kClassNamesFile);
  }
  return largest + 1;
}

}  // namespace

bool are_painted(const std::vector<MaskedFile>& files, const ColorTable& table) {
  std::atomic<bool> is_found = false;
  parallel_for(std::ssize(files), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end && !is_found; ++i) {
      if (table.is_needed_for(files[i].mask)) is_found = true;
    }
  });
  return is_found;
}

void set_colors(const ColorTable& table, MaskListing& listing) {
  const auto code = std::make_shared<LabelCode>(LabelCode::plain(kIgnoredLabel));
  code->colors = table;
  set_code(code, listing);
}

void find_mask_classes(NamedClasses named, const DatasetOptions& options, bool is_camvid_layout, MaskListing& listing) {
  std::vector<std::string>& names = named.names;
  if (std::ssize(names) > kIgnoredLabel)
    fail(named.source, "has {} names; it needs 1 to {}", names.size(), kIgnoredLabel);
  if (!names.empty() && options.classes && *options.classes != std::ssize(names))
    fail(named.source, "has {} names, but {} classes were asked for", names.size(), *options.classes);
  std::optional<std::int64_t> classes = names.empty() ? options.classes : std::ssize(names);
  std::optional<std::int64_t> void_label = options.void_label;
  const std::vector<MaskedFile>& files = listing.splits.front().files;
  const std::optional<ColorTable> colors = files.front().code ? files.front().code->colors : std::nullopt;
  Values values = classes && void_label ? Values() : values_in(files);
  const bool has_values = !values.empty();

  const bool has_white = values.erase(kIgnoredLabel) > 0;
  const int largest = values.empty() ? 0 : values.rbegin()->first;
  const bool is_black_and_white = !colors && !void_label && has_white && largest == 0 && classes.value_or(2) == 2;
  if (is_black_and_white) {
    classes = 2;
    listing.warnings.emplace_back("the masks hold only 0 and 255, so 255 is read as class 1 and not as void");
  }
  if (is_camvid_layout && largest == kCamvidVoid && void_label.value_or(kCamvidVoid) == kCamvidVoid &&
      classes.value_or(kCamvidVoid) == kCamvidVoid) {
    void_label = kCamvidVoid;
    if (names.empty()) names.assign(kCamvidClasses.begin(), kCamvidClasses.end());
  }
  if (void_label) values.erase(static_cast<int>(*void_label));
  if (has_values && values.empty() && !is_black_and_white)
    fail(files.front().mask, "is all void, like every training mask, so there is nothing to train on");
  if (names.empty()) names = numbered_classes(classes ? *classes : count_classes_in(values, files));

  const auto code = std::make_shared<LabelCode>(LabelCode::plain(std::ssize(names)));
  code->colors = colors;
  if (is_black_and_white) {
    code->meaning[kIgnoredLabel] = 1;
    code->valid = "the training masks hold only 0 and 255";
  } else if (void_label && *void_label != kIgnoredLabel) {
    code->meaning[*void_label] = kIgnoredLabel;
    code->valid += fmt::format(", as is {}", *void_label);
  }
  listing.class_names = std::move(names);
  set_code(code, listing);
}

}  // namespace halftone::detail
