#include "core/autotune/tuning_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "core/base/check.h"
#include "core/base/files.h"
#include "core/build_config.h"
#include "core/device/gpu.h"

namespace halftone::detail {
namespace {

/// FNV-1a.
std::string checksum(std::string_view text) {
  std::uint32_t hash = 2166136261U;
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 16777619U;
  return fmt::format("{:08x}", hash);
}

std::string file_name() {
  const gpu::Versions versions = gpu::versions();
  std::string card = gpu::properties().name;
  std::replace_if(
      card.begin(), card.end(), [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  return fmt::format("{}_cudnn{}_cublas{}_halftone{}.tsv", card, versions.cudnn, versions.cublas, kVersion);
}

}  // namespace

TuningCache::TuningCache(std::string path) : path_(std::move(path)) { read(); }

void TuningCache::read() {
  std::ifstream file(path_);
  for (std::string line; std::getline(file, line);) {
    if (line.ends_with('\r')) line.pop_back();
    const std::size_t first = line.find('\t');
    const std::size_t last = line.rfind('\t');
    if (first != last && line.substr(last + 1) == checksum(std::string_view(line).substr(0, last))) {
      choices_[line.substr(0, first)] = line.substr(first + 1, last - first - 1);
    }
  }
}

TuningCache& TuningCache::of_gpu() {
  static TuningCache cache(cache_folder() / file_name());
  return cache;
}

std::optional<std::string> TuningCache::find(const std::string& key) const {
  const auto entry = choices_.find(key);
  return entry == choices_.end() ? std::nullopt : std::optional(entry->second);
}

std::unique_ptr<Preparation> TuningCache::wait_for_turn(const std::string& key) {
  auto turn = std::make_unique<Preparation>(std::filesystem::path(path_).parent_path(), path_ + key);
  read();
  return choices_.contains(key) ? nullptr : std::move(turn);
}

void TuningCache::store(const std::string& key, const std::string& choice) {
  choices_[key] = choice;
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), ignored);
  const int file = open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  if (file < 0) return;
  // The line break comes first, so that a line cut short by a crash does not take the next one with it.
  const std::string entry = key + "\t" + choice;
  const std::string line = "\n" + entry + "\t" + checksum(entry);
  [[maybe_unused]] const ssize_t written = write(file, line.data(), line.size());
  close(file);
}

}  // namespace halftone::detail
