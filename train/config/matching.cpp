#include "train/config/matching.h"

#include <numeric>
#include <set>

#include "data/files/utf8.h"
#include "data/sources/view.h"

namespace halftone::train {
namespace {

using detail::fail;

void require_same_inputs(const RunDescription& run, const Dataset& data, const std::string& path) {
  const RunDescription own = describe_data(run.model, data);
  const bool takes_any_size = data.has_masks() || data.has_objects();
  const bool has_same_size = takes_any_size || (own.height == run.height && own.width == run.width);
  if (run.takes_images() && own.takes_images()) {
    if (own.channels != run.channels || !has_same_size) {
      fail(path, "the images are {}x{}x{}, but the run was trained on {}x{}x{}", own.channels, own.height, own.width,
           run.channels, run.height, run.width);
    }
  } else if (run.takes_images() || own.takes_images() || own.channels != run.channels || !has_same_size ||
             own.fields[0].shape.size() != run.fields[0].shape.size() ||
             is_floating(own.fields[0].dtype) != is_floating(run.fields[0].dtype)) {
    const auto text = [](const RunDescription& each) {
      return each.fields.empty() ? "8-bit images" : each.fields[0].text();
    };
    fail(path, "the inputs are {}, but the run was trained on {}", text(own), text(run));
  }
}

/// For each of the set's classes, its place among the run's.
std::vector<std::int64_t> class_places(const RunDescription& run, const Dataset& data, const std::string& path) {
  const std::vector<std::string>& names = data.class_names();
  std::map<std::string, std::int64_t> known;
  for (std::int64_t place = 0; const std::string& name : run.class_names) known.emplace(name, place++);
  std::vector<std::int64_t> places;
  const std::string* unknown = nullptr;
  for (const std::string& name : names) {
    // Release 0.1.0 stored a name that is not UTF-8 with replacement characters.
    const auto found = known.find(known.contains(name) ? name : detail::as_utf8(name));
    if (found != known.end()) places.push_back(found->second);
    if (found == known.end() && unknown == nullptr) unknown = &name;
  }
  // A folder called 7 names its class, but a format without names only counts them.
  const bool only_counts = detail::ImageSource::of(data)->folder().empty() && has_only_numbers(names);
  if (unknown == nullptr && !only_counts) return places;
  if (unknown != nullptr && !has_only_numbers(names) && !has_only_numbers(run.class_names))
    fail(path, "has the class '{}', which is not among the {} that the run was trained on", *unknown, known.size());
  if (names.size() != run.class_names.size())
    fail(path, "the data has {} classes, but the run was trained on {}", names.size(), run.class_names.size());
  if (unknown == nullptr) return places;
  places.resize(names.size());
  std::iota(places.begin(), places.end(), 0);
  return places;
}

}  // namespace

bool has_only_numbers(const std::vector<std::string>& class_names) {
  return std::all_of(class_names.begin(), class_names.end(), [&](const std::string& name) {
    const bool is_background = &name == class_names.data() && name == "background";
    return is_background || name.find_first_not_of("0123456789") == std::string::npos;
  });
}

Dataset matched_to(const RunDescription& run, const Dataset& data, const std::string& path, bool needs_all) {
  if (data.size() == 0) return data;
  const auto tensors = detail::TensorSource::of(data);
  Dataset images = run.channels == 3 && data.channels() == 1 ? detail::view_of(data, {.as_rgb = true}) : data;
  require_same_inputs(run, images, path);
  // A few-shot model learns no classes.
  if (run.few_shot) return images;
  if (tensors && tensors->layout().targets == detail::Targets::Any) {
    if (tensors->outputs() != run.shape().classes)
      fail(path, "the targets have {} values, but the run was trained on {}", tensors->outputs(), run.shape().classes);
    const std::vector<std::string>& names = data.class_names();
    if (has_only_numbers(names) || has_only_numbers(run.class_names)) return images;
    const auto [is, was] = std::mismatch(names.begin(), names.end(), run.class_names.begin());
    if (is != names.end()) fail(path, "has the target '{}' where the run has '{}'", *is, *was);
    return images;
  }
  if (data.class_names() == run.class_names) return images;
  const std::vector<std::int64_t> places = class_places(run, data, path);
  const std::set<std::int64_t> present(places.begin(), places.end());
  for (std::int64_t place = 0; needs_all && place < std::ssize(run.class_names); ++place) {
    if (!present.contains(place))
      fail(path, "lacks the class '{}', which the run was trained on", run.class_names[place]);
  }
  return detail::view_of(images, {.class_names = run.class_names, .new_labels = places});
}

}  // namespace halftone::train
