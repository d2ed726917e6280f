#include "train/loop/weights.h"

#include "core/base/check.h"

namespace halftone::train {
namespace {

std::string some_of(const std::vector<std::string>& names) {
  constexpr std::size_t kMostShown = 6;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), kMostShown); ++i) text += (i == 0 ? "" : ", ") + names[i];
  return names.size() > kMostShown ? fmt::format("{} and {} more", text, names.size() - kMostShown) : text;
}

}  // namespace

void load_pretrained(Module& model, const StateDict& weights, const std::string& path,
                     const std::function<void(const std::string&)>& warn) {
  LoadReport report = model.load_state_dict(weights, false);
  // Older files lack these counters, which nothing reads.
  std::erase_if(report.missing, [](const std::string& name) { return name.ends_with("num_batches_tracked"); });
  std::vector<std::string> notes;
  const auto note = [&](const std::vector<std::string>& names, const char* what) {
    if (!names.empty()) notes.push_back(fmt::format("{}: {}", what, some_of(names)));
  };
  note(report.missing, "missing, so left as initialised");
  note(report.mismatched, "of another shape, so left as initialised");
  note(report.unexpected, "not in the model");

  std::int64_t loaded = 0;
  std::int64_t all = 0;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const auto given = weights.find(name);
    loaded += given != weights.end() && given->second.shape() == parameter.shape() ? 1 : 0;
    ++all;
  }
  if (2 * loaded < all) {
    std::string reasons;
    for (const std::string& each : notes) reasons += "; " + each;
    detail::fail(path, "fits only {} of the model's {} parameters{}", loaded, all, reasons);
  }
  for (const std::string& each : notes) warn(fmt::format("{}: {}", path, each));
}

}  // namespace halftone::train
