#include "data/formats/color_table.h"

#include <halftone/data/dataset.h>

#include <charconv>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/files/csv_file.h"
#include "data/files/text.h"
#include "data/formats/layout.h"

namespace halftone::detail {
namespace {

using ColorParts = std::vector<std::string_view>;

/// From three levels, or from "#RRGGBB".
std::optional<std::uint32_t> color_of(const ColorParts& parts) {
  std::uint32_t color = 0;
  if (parts.size() == 1 && parts[0].size() == 7 && parts[0].starts_with('#')) {
    const char* end = parts[0].data() + parts[0].size();
    return std::from_chars(&parts[0][1], end, color, 16).ptr == end ? std::optional(color) : std::nullopt;
  }
  if (parts.size() != 3) return std::nullopt;
  for (const std::string_view part : parts) {
    const std::optional<std::int64_t> level = as_count(part, 255);
    if (!level) return std::nullopt;
    color = color << 8 | *level;
  }
  return color;
}

bool is_void_name(std::string_view name) {
  return is_one_of(lower_case(name), {"void", "ignore", "ignored", "__ignore__"});
}

void add_color(std::string_view name, const ColorParts& parts, std::int64_t line, ColorTable& table) {
  const std::optional<std::uint32_t> color = color_of(parts);
  if (name.empty() || !color)
    fail(table.source, "line {} needs a name, and a colour as three numbers from 0 to 255 or as #RRGGBB", line);
  std::int64_t label = kIgnoredLabel;
  if (!is_void_name(name)) {
    label = std::ranges::find(table.names, name) - table.names.begin();
    if (label == kIgnoredLabel) fail(table.source, "line {} is past the limit of {} classes", line, kIgnoredLabel);
    if (label == std::ssize(table.names)) table.names.emplace_back(name);
  }
  if (table.labels.emplace(*color, label).first->second != label)
    fail(table.source, "line {} gives {} the colour of an earlier class", line, in_quotes(name));
}

/// NAME:R,G,B:PARTS:ACTIONS. If the first line has no colour, the file only names the classes.
void add_labelmap_colors(std::string_view text, ColorTable& table) {
  std::optional<bool> has_colors;
  for_each_line(text, [&](std::string_view line, std::int64_t number) {
    if (line.starts_with('#')) return;
    const std::size_t colon = std::min(line.find(':'), line.size());
    const std::string_view name = trimmed(line.substr(0, colon));
    const std::string_view rest = line.substr(std::min(colon + 1, line.size()));
    const ColorParts parts = words_of(rest.substr(0, rest.find(':')), ", ");
    if (!has_colors) has_colors = !parts.empty();
    if (*has_colors) return add_color(name, parts, number, table);
    if (name.empty() || !parts.empty())
      fail(table.source, "line {} is {}. Every class needs a name, and all or none a colour", number, in_quotes(line));
    if (!is_void_name(name)) table.names.emplace_back(name);
  });
  require_distinct(table.names, table.source);
}

/// R G B NAME
void add_camvid_colors(std::string_view text, ColorTable& table) {
  for_each_line(text, [&](std::string_view line, std::int64_t number) {
    if (line.starts_with('#')) return;
    const std::vector<std::string_view> words = words_of(line);
    if (words.size() < 4) fail(table.source, "line {} is {}, and must be R G B NAME", number, in_quotes(line));
    add_color(line.substr(words[3].data() - line.data()), {words[0], words[1], words[2]}, number, table);
  });
}

/// The places of the name and then of the colour's one or three columns. Empty if `row` is not the header.
std::vector<std::size_t> color_columns(const CsvRow& row) {
  const auto place = [&](std::initializer_list<std::string_view> names) -> std::size_t {
    const auto is_named = [&](const std::string& cell) { return is_one_of(lower_case(cell), names); };
    return std::ranges::find_if(row.cells, is_named) - row.cells.begin();
  };
  const std::size_t name = place({"name", "class", "label", "class_name", "class_names"});
  for (const std::vector<std::size_t>& columns :
       {std::vector{name, place({"r", "red"}), place({"g", "green"}), place({"b", "blue"})},
        std::vector{name, place({"color", "colour", "rgb", "hex"})}}) {
    if (std::ranges::max(columns) < row.cells.size()) return columns;
  }
  return {};
}

void add_csv_colors(std::string_view text, ColorTable& table) {
  for (const char separator : kCsvSeparators) {
    std::vector<std::size_t> columns;
    try {
      for_each_csv_row(table.source, text, separator, [&](const CsvRow& row) {
        if (columns.empty()) {
          columns = color_columns(row);
          return true;
        }
        const ColorParts parts = columns.size() == 2
                                     ? words_of(row.at(columns[1]), "()[], ")
                                     : ColorParts{row.at(columns[1]), row.at(columns[2]), row.at(columns[3])};
        add_color(row.at(columns[0]), parts, row.line, table);
        return true;
      });
    } catch (const Error&) {
      // Above the header, it only shows that this is not the separator.
      if (!columns.empty()) throw;
    }
    if (!columns.empty()) return;
  }
  fail(table.source, "has no header with the columns name, r, g and b, or name and color");
}

std::uint32_t color_at(const Image& image, std::int64_t pixel) {
  const std::uint8_t* first = &image.pixels[pixel * image.shape.channels];
  return image.shape.channels == 1 ? first[0] * 0x010101 : first[0] << 16 | first[1] << 8 | first[2];
}

}  // namespace

Image ColorTable::read_labels_of(const std::string& mask) const {
  const Image picture = read_image(mask, Reading::Pixels);
  const auto [channels, height, width] = picture.shape;
  Image found{{1, height, width}, std::vector<std::uint8_t>(height * width)};
  auto entry = labels.begin();
  for (std::int64_t pixel = 0; pixel < height * width; ++pixel) {
    const std::uint32_t color = color_at(picture, pixel);
    if (entry->first != color) entry = labels.find(color);
    if (entry == labels.end()) {
      fail(mask, "row {}, column {} is ({}, {}, {}), which is not a colour of {}", pixel / width, pixel % width,
           color >> 16, color >> 8 & 0xFF, color & 0xFF, source);
    }
    found.pixels[pixel] = entry->second;
  }
  return found;
}

bool ColorTable::is_needed_for(const std::string& mask) const try {
  if (labels.empty() || read_image(mask, Reading::Header).shape.channels == 1) return false;
  // Without names there is no telling whether a palette's colours are meant to be the table's.
  if (read_labels(mask, Reading::Header).shape.channels == 1)
    return !names.empty() && read_labels_of(mask).pixels != read_labels(mask, Reading::Pixels).pixels;
  const Image picture = read_image(mask, Reading::Pixels);
  for (std::int64_t pixel = 0; pixel < picture.shape.pixels(); ++pixel) {
    if (const std::uint32_t color = color_at(picture, pixel); color != (color & 0xFF) * 0x010101) return true;
  }
  return false;
} catch (const Error&) {
  return false;
}

std::optional<ColorTable> read_color_table(const Folder& folder) {
  for (const auto& [name, add_colors] : {std::pair{"labelmap.txt", &add_labelmap_colors},
                                         {"class_dict.csv", &add_csv_colors},
                                         {"label_colors.txt", &add_camvid_colors}}) {
    ColorTable table{folder.path_of_file({name})};
    if (table.source.empty()) continue;
    add_colors(read_text_file(table.source, 1 << 20), table);
    if (table.names.empty()) fail(table.source, "has no classes");
    return table;
  }
  return std::nullopt;
}

ColorTable voc_colors() {
  ColorTable table{"Pascal VOC's palette. Other colours need their table, as labelmap.txt or class_dict.csv"};
  for (int label = 0; label < 256; ++label) {
    // The label's bits go to red, green and blue in turn, and fill each from its top bit down.
    std::uint32_t color = 0;
    for (int bit = 0; bit < 8; ++bit) color |= (label >> bit & 1) << (23 - 8 * (bit % 3) - bit / 3);
    table.labels[color] = label;
  }
  return table;
}

}  // namespace halftone::detail
