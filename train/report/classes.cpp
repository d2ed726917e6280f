#include "train/report/classes.h"

#include <map>

#include "data/augment/resize.h"
#include "data/codecs/image_file.h"
#include "data/sources/image_source.h"
#include "train/report/html.h"

namespace halftone::train {
namespace {

using Counts = std::vector<std::vector<std::int64_t>>;

/// The commonest confusions, for a matrix that is too large to read.
std::string confused_pairs(const std::vector<std::string>& names, const Counts& counts) {
  constexpr std::size_t kMostPairs = 20;
  std::multimap<std::int64_t, std::pair<std::size_t, std::size_t>, std::greater<>> pairs;
  for (std::size_t row = 0; row < counts.size(); ++row) {
    for (std::size_t column = 0; column < counts.size(); ++column) {
      if (row != column && counts[row][column] > 0) pairs.emplace(counts[row][column], std::pair(row, column));
    }
  }
  std::vector<std::vector<std::string>> rows{{"class", "taken for", "count"}};
  for (const auto& [count, pair] : pairs) {
    if (rows.size() <= kMostPairs) rows.push_back({names[pair.first], names[pair.second], std::to_string(count)});
  }
  return html::paragraph("The commonest confusions.") + html::table(rows);
}

/// A small PNG of the sample as the model saw it, before normalising. Empty if it is no picture.
std::string thumbnail(const detail::ImageSource& set, const Record& mistake) try {
  constexpr std::int64_t kLargestSide = 128;
  const std::int64_t sample = mistake.at("sample");
  // The files may have changed since a resumed run was scored.
  if (sample >= set.size() || set.name_of(sample) != plain_text(mistake.at("name"))) return {};
  const detail::ImageShape shape = set.shape_of(sample);
  if (shape.channels != 1 && shape.channels != 3) return {};
  detail::Image image{shape, std::vector<std::uint8_t>(shape.bytes())};
  set.read(sample, image.pixels.data());
  const bool is_large = std::min(shape.height, shape.width) > kLargestSide;
  return detail::encode_png("a mistake's picture",
                            is_large ? detail::resize_and_crop(image, kLargestSide, kLargestSide) : image);
} catch (const Error&) {
  // The inputs are not 8-bit images, or the file is gone. The caption still names it.
  return {};
}

}  // namespace

std::vector<std::vector<std::string>> class_table(const Record& scores, const std::vector<std::string>& keys) {
  static const std::map<std::string, std::string> titles{{"class_iou", "IoU %"},
                                                         {"class_accuracy", "accuracy %"},
                                                         {"class_box_ap", "box AP %"},
                                                         {"class_mask_ap", "mask AP %"}};
  std::vector<std::vector<std::string>> rows;
  for (const std::string& key : keys) {
    if (!scores.contains(key)) continue;
    if (rows.empty()) {
      rows.push_back({"class"});
      for (const auto& [name, value] : scores[key].items()) rows.push_back({name});
    }
    rows.front().push_back(titles.at(key));
    for (std::size_t row = 1; const Record& value : scores[key])
      rows.at(row++).push_back(value.is_number() ? fmt::format("{:.2f}", value.get<double>()) : "-");
  }
  return rows;
}

std::string classes_section(const Record& scores) {
  constexpr std::size_t kMostRows = 30;
  const auto rows = class_table(scores, {"class_iou", "class_accuracy", "class_box_ap", "class_mask_ap"});
  if (rows.empty()) return {};
  if (!scores.contains("confusion")) return html::table(rows);
  std::vector<std::string> names;
  for (const auto& [name, value] : scores.at("class_accuracy").items()) names.push_back(name);
  const Counts counts = scores.at("confusion");
  return html::table(rows) + html::heading("Confusion") +
         (names.size() > kMostRows ? confused_pairs(names, counts)
                                   : html::paragraph("Each row is a true class, and each column a predicted one.") +
                                         html::matrix(names, counts));
}

std::string mistakes_section(const Record& scores, const Dataset& scored) {
  std::vector<html::Picture> pictures;
  for (const Record& mistake : scores.value("mistakes", Record::array())) {
    pictures.push_back({thumbnail(*detail::ImageSource::of(scored), mistake),
                        {fmt::format("{}, taken for {} ({:.0f}%)", plain_text(mistake.at("class")),
                                     plain_text(mistake.at("predicted")), number_in(mistake, "score")),
                         plain_text(mistake.at("name"))}});
  }
  if (pictures.empty()) return {};
  return html::heading("The worst mistakes") +
         html::paragraph("Those with the largest loss come first. A wrong label often shows up here.") +
         html::gallery(pictures);
}

}  // namespace halftone::train
