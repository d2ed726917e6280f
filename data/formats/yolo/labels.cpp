#include "data/formats/yolo/labels.h"

#include "data/files/text.h"

namespace halftone::detail {
namespace {

/// In pixels, from the words after the class.
std::vector<double> yolo_coordinates(std::span<const std::string_view> words, const ImageShape& shape) {
  // Ultralytics allows this much for rounding.
  constexpr double kSlack = 0.01;
  std::vector<double> pixels;
  for (const std::string_view word : words) {
    const std::optional<double> share = as_number(word);
    if (!share) throw Error(fmt::format("{} is not a number with a decimal point", in_quotes(word)));
    if (*share < -kSlack || *share > 1 + kSlack)
      throw Error(fmt::format("{} is not a share of the image's size, from 0 to 1", in_quotes(word)));
    pixels.push_back(*share * static_cast<double>(pixels.size() % 2 == 0 ? shape.width : shape.height));
  }
  return pixels;
}

SceneObject yolo_object(std::string_view line, const ImageShape& shape, std::int64_t classes,
                        std::int64_t keypoint_values) {
  const std::vector<std::string_view> words = words_of(line);
  const std::int64_t values = std::ssize(words) - 1;
  const bool is_box = values == 4 || values == 4 + keypoint_values;
  if (!is_box && (values < 6 || values % 2 != 0 || keypoint_values > 0)) {
    throw Error(fmt::format("it has {} values between spaces, and needs a class with a box's {}{}", words.size(),
                            4 + keypoint_values, keypoint_values > 0 ? "" : " or with three or more points"));
  }
  const std::optional<std::int64_t> index = as_count(words[0], classes - 1);
  if (!index) throw Error(fmt::format("the class is {}, but must be 0 to {}", in_quotes(words[0]), classes - 1));
  const std::vector<double> at = yolo_coordinates(std::span(words).subspan(1, is_box ? 4 : values), shape);

  SceneObject object{.label = *index + 1, .has_mask = !is_box};
  if (is_box) {
    object.box = {at[0] - at[2] / 2, at[1] - at[3] / 2, at[2], at[3]};
    object.area = object.box.area();
    return object;
  }
  object.box = Rectangle::around(at);
  const std::int64_t length = object.polygons.emplace_back(at).length();
  if (length > kLongestOutline)
    throw Error(fmt::format("its polygon is {} pixels long; the limit is {}", length, kLongestOutline));
  // The shoelace formula.
  for (std::size_t i = 0; i < at.size(); i += 2)
    object.area += (at[i] * at[(i + 3) % at.size()] - at[i + 1] * at[(i + 2) % at.size()]) / 2;
  object.area = std::abs(object.area);
  return object;
}

}  // namespace

bool looks_like_yolo_labels(const std::string& path) {
  const std::string start = start_of_text(path);
  const std::string_view text = trimmed(start);
  const std::vector<std::string_view> words = words_of(text.substr(0, text.find('\n')));
  return words.size() >= 5 &&
         std::ranges::all_of(words, [](std::string_view word) { return as_number(word).has_value(); });
}

std::vector<SceneObject> read_yolo_labels(const std::string& path, const ImageShape& shape, std::int64_t classes,
                                          std::int64_t keypoint_values) {
  std::vector<SceneObject> objects;
  for_each_line(read_text_file(path, 16 << 20), [&](std::string_view line, std::int64_t number) {
    try {
      objects.push_back(yolo_object(line, shape, classes, keypoint_values));
    } catch (const Error& problem) {
      fail(path, "line {}: {}", number, problem.what());
    }
  });
  return objects;
}

}  // namespace halftone::detail
