#include "train/hub/hub.h"

#include <cmath>
#include <mutex>

#include "core/base/check.h"
#include "core/base/files.h"
#include "core/base/placement.h"
#include "core/base/preparation.h"
#include "data/loading/loader_options.h"
#include "train/base/record.h"
#include "train/hub/transfer.h"

namespace halftone::train {
namespace {

using detail::fail;
using std::filesystem::path;

constexpr const char* kHubWeights = "model.safetensors";
/// It is written last, so it also says that a folder of the cache is complete.
constexpr const char* kChecksum = "model.safetensors.sha256";
constexpr std::array kConfigs{"config.json", "preprocessor_config.json"};
constexpr std::int64_t kMostConfigBytes = 16 << 20;
constexpr std::int64_t kMostWeightBytes = std::int64_t{64} << 30;

struct Repository {
  explicit Repository(const std::string& given) : name(given.substr(3, given.find('@') - 3)) {
    if (const std::size_t at = given.find('@'); at != std::string::npos) revision = given.substr(at + 1);
    const std::size_t slash = name.find('/');
    // The parts become a URL's and a folder's.
    const auto is_plain = [](const std::string& part) {
      return !part.empty() && part.size() <= 96 && part.front() != '.' &&
             std::ranges::all_of(part, [](unsigned char letter) {
               return std::isalnum(letter) != 0 || letter == '.' || letter == '_' || letter == '-';
             });
    };
    if (slash == std::string::npos || !is_plain(name.substr(0, slash)) || !is_plain(name.substr(slash + 1)) ||
        !is_plain(revision))
      fail(given, "must be hf:OWNER/NAME or hf:OWNER/NAME@REVISION, in letters, digits, dots, dashes and underscores");
  }

  Transfer request(const char* file, std::int64_t most_bytes) const {
    std::string endpoint = detail::environment_variable("HF_ENDPOINT");
    if (endpoint.ends_with('/')) endpoint.pop_back();
    return {fmt::format("{}/{}/resolve/{}/{}", endpoint.empty() ? "https://huggingface.co" : endpoint, name, revision,
                        file),
            most_bytes, detail::environment_variable("HF_TOKEN")};
  }

  std::string name;
  std::string revision = "main";
};

bool is_sound(const path& folder) {
  std::error_code error;
  return exists(folder / kChecksum, error) && exists(folder / kHubWeights, error) &&
         detail::read_file(folder / kChecksum, 1024) == sha256_of(folder / kHubWeights);
}

void fetch_model(const std::string& given, const Repository& repository, const path& folder) {
  std::string checksum;
  Transfer weights = repository.request(kHubWeights, kMostWeightBytes);
  weights.check = [&](const std::string& file, const std::string& etag) {
    checksum = sha256_of(file);
    if (is_sha256(etag) && etag != checksum)
      fail(weights.url, "has the SHA-256 checksum {}, and the server promised {}", checksum, etag);
  };
  try {
    download_to(folder / kHubWeights, weights);
  } catch (const RefusedByServer& refusal) {
    if (refusal.status > 404) throw;
    fail(given, "{}. Check the name, and that the model has a {}. A private or gated model needs HF_TOKEN",
         refusal.what(), kHubWeights);
  }
  for (const char* config : kConfigs) {
    try {
      download_to(folder / config, repository.request(config, kMostConfigBytes));
    } catch (const RefusedByServer& refusal) {
      // Most models lack one of them, for which a mirror may answer 403.
      if (refusal.status > 404) throw;
    }
  }
  detail::write_file_atomically(folder / kChecksum, checksum);
}

/// timm's keys, and then those of the transformers package.
void take_config(const Record& whole, HubModel& model) {
  const Record& config = whole.contains("pretrained_cfg") ? whole["pretrained_cfg"] : whole;
  for (const auto& [mean, deviation] : {std::pair{"mean", "std"}, {"image_mean", "image_std"}}) {
    if (config.contains(mean)) model.normalization = Normalization{config[mean], config.at(deviation)};
  }
  if (!config.contains("input_size")) return;
  AugmentOptions framing{.height = config["input_size"].at(1), .width = config["input_size"].at(2)};
  // timm rounds the scaled size down.
  const auto height = static_cast<double>(framing.height);
  framing.center_crop = std::min(height / std::floor(height / config.value("crop_pct", 1.0)), 1.0);
  framing.bicubic = config.value("interpolation", "") == "bicubic";
  detail::check_augment_ranges(framing);
  model.framing = framing;
}

HubModel cached_model(const path& folder) {
  HubModel model{folder / kHubWeights};
  for (const char* config : kConfigs) {
    if (std::error_code error; !exists(folder / config, error)) continue;
    try {
      take_config(Record::parse(detail::read_file(folder / config, kMostConfigBytes)), model);
    } catch (const std::exception& problem) {
      fail((folder / config).string(), "does not say how images are prepared: {}. Give the weights beside it as a file",
           problem.what());
    }
  }
  return model;
}

}  // namespace

const HubModel& hub_model(const std::string& name, const std::function<void(const std::string&)>& note) {
  static std::mutex mutex;
  static std::map<std::string, HubModel> known;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(name); found != known.end()) return found->second;
  const Repository repository(name);
  const path folder = detail::cache_folder() / "hub" / repository.name / repository.revision;
  // One rank of a machine downloads, and the others wait for it.
  const detail::Preparation turn(detail::cache_folder(), name);
  if (!is_sound(folder)) {
    if (note) note(fmt::format("Downloading {} into {}", name, folder.string()));
    fetch_model(name, repository, folder);
  }
  return known.emplace(name, cached_model(folder)).first->second;
}

}  // namespace halftone::train
