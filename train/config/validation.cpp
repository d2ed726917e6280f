#include "train/config/validation.h"

#include <cmath>
#include <map>
#include <set>

#include "core/comm/collective.h"
#include "core/kernels/philox.h"
#include "data/sources/tensor_source.h"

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

std::vector<std::int64_t> samples_named(const Dataset& train, const std::vector<std::string>& names) {
  const std::set<std::string> wanted(names.begin(), names.end());
  std::vector<std::int64_t> found;
  for (std::int64_t i = 0; i < train.size(); ++i) {
    if (wanted.contains(detail::ImageSource::of(train)->name_of(i))) found.push_back(i);
  }
  return found;
}

std::string digest_of(const Dataset& train, const std::vector<std::string>& names) {
  constexpr std::size_t kMostSamples = 16;
  const detail::ImageSource& source = *detail::ImageSource::of(train);
  const auto tensors = detail::TensorSource::of(train);
  std::vector<std::int64_t> samples = samples_named(train, names);
  samples.resize(std::min(samples.size(), kMostSamples));
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a, which unlike std::hash is the same in every build.
  for (const std::int64_t sample : samples) {
    std::vector<std::uint8_t> bytes(tensors ? tensors->layout().bytes() : source.shape_of(sample).bytes());
    tensors ? tensors->read_frame(sample, bytes.data()) : source.read(sample, bytes.data());
    if (tensors) bytes.resize(tensors->layout().fields[0].bytes());
    for (const std::uint8_t byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  }
  return fmt::format("{:016x}", hash);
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
}

}  // namespace halftone::train
