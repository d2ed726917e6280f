#include "train/setup/class_weights.h"

#include <algorithm>
#include <charconv>

#include "core/base/check.h"
#include "data/opening/open_dataset.h"

namespace halftone::train {
namespace {

using detail::fail;

constexpr const char* kWeightsFlag = "--class-weights";

double weight_in(const std::string& text) {
  double weight = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), weight).ptr;
  if (end != text.data() + text.size() || !(weight >= 0 && weight <= 1e6))
    fail(kWeightsFlag, "'{}' is not a number from 0 to 1000000", text);
  return weight;
}

/// Each class then counts as much as any other, and a sample counts 1 on average.
std::vector<double> balanced_weights(const Dataset& train) {
  if (train.labels().empty()) fail(kWeightsFlag, "balanced needs a label for each sample. For masks, give the weights");
  const std::size_t classes = train.class_names().size();
  std::vector<double> weights;
  for (const std::int64_t count : detail::count_classes(train.labels(), classes)) {
    weights.push_back(count == 0 ? 0 : static_cast<double>(train.size()) / static_cast<double>(classes * count));
  }
  return weights;
}

/// The flag's value is split at every comma, those in a class's name included.
std::vector<std::string> with_names_rejoined(const std::vector<std::string>& pieces) {
  std::vector<std::string> entries;
  for (const std::string& piece : pieces) {
    if (entries.empty() || entries.back().find('=') != std::string::npos) {
      entries.push_back(piece);
    } else {
      entries.back().append(",").append(piece);
    }
  }
  return entries;
}

}  // namespace

std::vector<double> class_weights_for(const std::vector<std::string>& pieces, const Dataset& train) {
  if (pieces.empty()) return {};
  if (pieces.size() == 1 && pieces.front() == "balanced") return balanced_weights(train);
  const std::vector<std::string>& names = train.class_names();
  const bool are_named =
      std::ranges::any_of(pieces, [](const std::string& each) { return each.find('=') != std::string::npos; });
  const std::vector<std::string> entries = are_named ? with_names_rejoined(pieces) : pieces;
  if (!are_named && entries.size() != names.size()) {
    fail(kWeightsFlag,
         "has {} entries for {} classes. Give balanced, a number for each class, or CLASS=NUMBER for some",
         entries.size(), names.size());
  }
  std::vector<double> weights(names.size(), 1);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!are_named) {
      weights[i] = weight_in(entries[i]);
      continue;
    }
    const std::size_t equals = entries[i].rfind('=');
    const auto found = std::find(names.begin(), names.end(), entries[i].substr(0, equals));
    if (equals == std::string::npos || found == names.end())
      fail(kWeightsFlag, "'{}' is not CLASS=NUMBER with one of the data's classes", entries[i]);
    weights[found - names.begin()] = weight_in(entries[i].substr(equals + 1));
  }
  if (std::ranges::max(weights) == 0) fail(kWeightsFlag, "are all 0, which leaves nothing to learn");
  return weights;
}

}  // namespace halftone::train
