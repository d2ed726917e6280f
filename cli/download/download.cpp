#include "cli/download/download.h"

#include <fmt/format.h>

#include <filesystem>
#include <map>

#include "core/base/check.h"
#include "data/files/files.h"
#include "train/hub/transfer.h"

namespace halftone::train {
namespace {

namespace fs = std::filesystem;
using detail::fail;

struct RemoteFile {
  std::string name;
  std::string sha256;
  bool sums_inflated = false;  ///< The checksum is of the inflated bytes, because mirrors differ in their gzip headers.
};

struct RemoteSet {
  std::string folder_url;
  std::vector<RemoteFile> files;
};

/// No file of a named set comes near this, packed or inflated.
constexpr std::int64_t kMostNamedBytes = std::int64_t{1} << 30;

const std::map<std::string, RemoteSet>& remote_sets() {
  static const std::map<std::string, RemoteSet> sets{
      {"cifar10",
       {"https://www.cs.toronto.edu/~kriz",
        {{"cifar-10-binary.tar.gz", "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"}}}},
      {"cifar100",
       {"https://www.cs.toronto.edu/~kriz",
        {{"cifar-100-binary.tar.gz", "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"}}}},
      {"fashion-mnist",
       {"https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        {{"train-images-idx3-ubyte.gz", "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888", true},
         {"train-labels-idx1-ubyte.gz", "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9", true},
         {"t10k-images-idx3-ubyte.gz", "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b", true},
         {"t10k-labels-idx1-ubyte.gz", "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34", true}}}}};
  return sets;
}

void fetch(const std::string& url, const RemoteFile& file, std::int64_t most_bytes, const fs::path& folder,
           const std::function<void(const std::string&)>& note) {
  const std::string path = folder / file.name;
  const auto checksum = [&](const std::string& of) { return sha256_of(of, file.sums_inflated ? kMostNamedBytes : 0); };
  if (std::error_code error; fs::exists(path, error)) {
    if (checksum(path) != file.sha256) fail(path, "exists, but has another checksum. Delete it to download it again");
    return note(path + " is there already, and sound");
  }
  note("Downloading " + url);
  download_to(
      path,
      {.url = url, .most_bytes = most_bytes, .check = [&](const std::string& partial, const std::string& /*etag*/) {
         if (const std::string found = checksum(partial); found != file.sha256)
           fail(url, "has the SHA-256 checksum {}, and not {}", found, file.sha256);
       }});
}

RemoteFile file_at_url(const DownloadOptions& options) {
  const std::string& url = options.source;
  if (!url.starts_with("http://") && !url.starts_with("https://"))
    fail(url, "is neither an http or https URL nor one of {}", fmt::join(downloadable_sets(), ", "));
  if (!options.mirror.empty()) fail("--mirror", "is for a named set, not for a URL");
  const std::string sha256 = detail::lower_case(options.sha256);
  if (!is_sha256(sha256)) fail(url, "needs --sha256, with 64 hexadecimal digits");
  const std::string place = url.substr(0, url.find_first_of("?#"));
  const std::string name = place.substr(place.rfind('/') + 1);
  if (name.empty() || name == "." || name == ".." || place.rfind('/') < std::string_view("https://").size())
    fail(url, "does not end in a file's name");
  return {name, sha256};
}

}  // namespace

std::vector<std::string> downloadable_sets() {
  std::vector<std::string> names;
  for (const auto& entry : remote_sets()) names.push_back(entry.first);
  return names;
}

std::string download(const DownloadOptions& options, const std::function<void(const std::string&)>& note) {
  const auto set = remote_sets().find(options.source);
  const bool is_named = set != remote_sets().end();
  std::string folder = !options.out.empty() ? options.out : is_named ? options.source : ".";
  if (!is_named) {
    fetch(options.source, file_at_url(options), INT64_MAX, folder, note);
    return folder;
  }
  if (!options.sha256.empty()) fail("--sha256", "is for a URL. {} has its own", options.source);
  std::string folder_url = options.mirror.empty() ? set->second.folder_url : options.mirror;
  if (!folder_url.ends_with('/')) folder_url += '/';
  for (const RemoteFile& file : set->second.files) fetch(folder_url + file.name, file, kMostNamedBytes, folder, note);
  return folder;
}

}  // namespace halftone::train
