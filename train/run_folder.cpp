#include "train/run_folder.h"

#include <halftone/core/safetensors.h>

#include <cstring>
#include <ctime>
#include <fstream>

#include "core/check.h"
#include "core/files.h"

namespace halftone::train {
namespace {

namespace fs = std::filesystem;
using detail::fail;

constexpr int kFormatVersion = 1;
constexpr const char* kDescriptionFile = "run.json";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kWeightsFile = "model.safetensors";

}  // namespace

RunFolder RunFolder::fresh(const std::string& model) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  char stamp[32] = {};
  std::strftime(stamp, sizeof(stamp), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  const std::string stem = fmt::format("runs/{}-{}", model, stamp);
  // Making the folder claims it, also against a run that starts in the same second.
  std::error_code error;
  std::string path = stem;
  for (int number = 2; !fs::create_directories(path, error) && !error; ++number)
    path = fmt::format("{}-{}", stem, number);
  return RunFolder(path);
}

void RunFolder::require_unused() const {
  std::error_code error;
  if (fs::exists(path_, error) && !(fs::is_directory(path_, error) && fs::is_empty(path_, error))) {
    fail(path_.string(), "already exists and is not an empty folder. Choose another --out");
  }
}

void RunFolder::create(const RunDescription& run, const Record& settings) const {
  require_unused();
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) fail(path_.string(), "cannot be created: {}", error.message());
  const Record record{{"format_version", kFormatVersion},
                      {"model", run.model},
                      {"classes", run.class_names},
                      {"channels", run.channels},
                      {"height", run.height},
                      {"width", run.width},
                      {"image_size", run.image_size},
                      {"mean", run.normalization.mean},
                      {"std", run.normalization.std},
                      {"settings", settings}};
  detail::write_file_atomically(path_ / kDescriptionFile, to_text(record, 2) + "\n");
}

void RunFolder::append_metrics(const Record& record) const {
  std::ofstream file(path_ / kMetricsFile, std::ios::app);
  if (!(file << to_text(record) << '\n' << std::flush)) {
    fail((path_ / kMetricsFile).string(), "cannot be written: {}", std::strerror(errno));
  }
}

void RunFolder::save_weights(const Module& model) const { save_safetensors(path_ / kWeightsFile, model.state_dict()); }

RunDescription RunFolder::description() const {
  const std::string file = path_ / kDescriptionFile;
  std::error_code error;
  if (!fs::exists(file, error)) fail(path_.string(), "is not a run's folder: it has no {}", kDescriptionFile);
  try {
    constexpr int kMostNesting = 16;
    const Record record = Record::parse(detail::read_file(file), [&](int depth, Record::parse_event_t, const Record&) {
      if (depth > kMostNesting) fail(file, "nests deeper than {} levels", kMostNesting);
      return true;
    });
    if (record.at("format_version") != kFormatVersion) {
      fail(file, "has format version {}, and this program reads version {}", to_text(record.at("format_version")),
           kFormatVersion);
    }
    return {record.at("model"),
            record.at("classes"),
            record.at("channels"),
            record.at("height"),
            record.at("width"),
            record.at("image_size"),
            {record.at("mean"), record.at("std")}};
  } catch (const Record::exception& problem) {
    fail(file, "is damaged: {}", problem.what());
  }
}

void RunFolder::load_weights(Module& model) const {
  const std::string file = path_ / kWeightsFile;
  const StateDict weights = load_safetensors(file);
  try {
    model.load_state_dict(weights);
  } catch (const Error& problem) {
    fail(file, "does not fit the model: {}", problem.what());
  }
}

}  // namespace halftone::train
