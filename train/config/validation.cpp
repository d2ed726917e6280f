#include "train/config/validation.h"

#include <cmath>
#include <map>
#include <set>

#include "core/comm/collective.h"
#include "core/kernels/philox.h"
#include "data/sources/image_source.h"

namespace halftone::train {

std::vector<std::string> choose_held_out(const Dataset& train, double fraction, std::uint64_t seed) {
  const detail::ImageSource& source = *detail::ImageSource::of(train);
  // Each class's samples, under a random number that sorts them.
  std::map<std::int64_t, std::multimap<std::uint32_t, std::string>> classes;
  for (std::int64_t i = 0; i < train.size(); ++i) {
    const std::string name = source.name_of(i);
    classes[train.labels().empty() ? 0 : train.labels()[i]].emplace(
        detail::philox(seed, 0, detail::agenda_of(name).hash).word[0], name);
  }
  std::vector<std::string> names;
  double seen = 0;
  for (const auto& [label, samples] : classes) {
    // Rounding the running total keeps the share right over many small classes.
    seen += static_cast<double>(samples.size());
    const auto count =
        std::min<std::int64_t>(std::llround(fraction * seen) - std::ssize(names), std::ssize(samples) - 1);
    auto next = samples.begin();
    for (std::int64_t i = 0; i < count; ++i) names.push_back((next++)->second);
  }
  std::sort(names.begin(), names.end());
  return names;
}

void hold_out(DataSplits& data, const std::vector<std::string>& names, const std::string& path) {
  const std::set<std::string> wanted(names.begin(), names.end());
  const detail::ImageSource& source = *detail::ImageSource::of(data.train);
  std::vector<std::int64_t> kept;
  std::vector<std::int64_t> held;
  for (std::int64_t i = 0; i < source.size(); ++i) (wanted.contains(source.name_of(i)) ? held : kept).push_back(i);
  if (held.empty() || kept.empty()) {
    detail::fail(path, "{} of its {} training samples are among the {} that the run holds out", held.size(),
                 source.size(), names.size());
  }
  if (data.test.size() == 0) data.test_name = "val";
  (data.test_name == "val" ? data.test : data.val) = data.train.subset(held);
  data.train = data.train.subset(kept);
  std::erase(data.warnings, "there is no test split");
}

}  // namespace halftone::train
