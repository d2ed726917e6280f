#include "cli/download/download.h"

#include <curl/curl.h>
#include <fmt/format.h>
#include <halftone/core/checkpoint.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <map>

#include "core/base/check.h"
#include "core/base/files.h"
#include "data/files/files.h"
#include "data/files/gzip_file.h"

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

std::string sha256_of(const std::string& path, bool inflated) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> sum(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!sum || EVP_DigestInit(sum.get(), EVP_sha256()) != 1) fail(path, "OpenSSL has no SHA-256");
  std::vector<std::uint8_t> chunk(1 << 20);
  if (inflated) {
    detail::GzipFile file(path);
    while (const std::int64_t got =
               file.position() < kMostNamedBytes ? file.read_some(chunk.data(), std::ssize(chunk)) : 0)
      EVP_DigestUpdate(sum.get(), chunk.data(), got);
  } else {
    const detail::File file = detail::open_file(path);
    while (const std::size_t got = std::fread(chunk.data(), 1, chunk.size(), file.get()))
      EVP_DigestUpdate(sum.get(), chunk.data(), got);
  }
  std::array<std::uint8_t, 32> digest{};
  EVP_DigestFinal(sum.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

void transfer(const std::string& url, const std::string& path, std::int64_t most_bytes) {
  constexpr long kPatienceSeconds = 60;
  const detail::File file(std::fopen(path.c_str(), "wb"));
  if (!file) throw detail::WriteError(path, errno);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(), curl_easy_cleanup);
  if (!curl) fail(url, "libcurl could not start");
  struct Watch {
    std::int64_t most_bytes;
    StopSignal stop{};
  } watch{most_bytes};
  const curl_xferinfo_callback gives_up = [](void* given, curl_off_t /*total*/, curl_off_t received,
                                             curl_off_t /*to_send*/, curl_off_t /*sent*/) {
    const Watch& seen = *static_cast<Watch*>(given);
    return received > seen.most_bytes || seen.stop.received() != 0 ? 1 : 0;
  };
  std::array<char, CURL_ERROR_SIZE> cause{};
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(curl.get(), option, value); };
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_FOLLOWLOCATION, 1L);
  set(CURLOPT_MAXREDIRS, 10L);
  set(CURLOPT_FAILONERROR, 1L);
  set(CURLOPT_USERAGENT, "halftone");
  set(CURLOPT_CONNECTTIMEOUT, kPatienceSeconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, kPatienceSeconds);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_XFERINFOFUNCTION, gives_up);
  set(CURLOPT_XFERINFODATA, &watch);
  set(CURLOPT_ERRORBUFFER, cause.data());
  set(CURLOPT_WRITEDATA, file.get());
  const CURLcode status = curl_easy_perform(curl.get());
  if (watch.stop.received() != 0) fail(url, "the download was interrupted");
  if (status == CURLE_ABORTED_BY_CALLBACK) fail(url, "has more than {} bytes, which is the limit", most_bytes);
  if (status != CURLE_OK)
    fail(url, "cannot be downloaded: {}", cause[0] != 0 ? cause.data() : curl_easy_strerror(status));
  if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) throw detail::WriteError(path, errno);
}

void fetch(const std::string& url, const RemoteFile& file, std::int64_t most_bytes, const fs::path& folder,
           const std::function<void(const std::string&)>& note) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(folder.string(), "cannot be created: {}", error.message());
  const std::string path = folder / file.name;
  if (fs::exists(path, error)) {
    if (sha256_of(path, file.sums_inflated) != file.sha256)
      fail(path, "exists, but has another checksum. Delete it to download it again");
    return note(path + " is there already, and sound");
  }
  note("Downloading " + url);
  const std::string partial = fmt::format("{}.{}{}", path, gettid(), detail::kPartialSuffix);
  try {
    transfer(url, partial, most_bytes);
    if (const std::string found = sha256_of(partial, file.sums_inflated); found != file.sha256)
      fail(url, "has the SHA-256 checksum {}, and not {}", found, file.sha256);
    fs::rename(partial, path);
  } catch (...) {
    fs::remove(partial, error);
    throw;
  }
}

RemoteFile file_at_url(const DownloadOptions& options) {
  const std::string& url = options.source;
  if (!url.starts_with("http://") && !url.starts_with("https://"))
    fail(url, "is neither an http or https URL nor one of {}", fmt::join(downloadable_sets(), ", "));
  if (!options.mirror.empty()) fail("--mirror", "is for a named set, not for a URL");
  const std::string sha256 = detail::lower_case(options.sha256);
  if (sha256.size() != 64 || sha256.find_first_not_of("0123456789abcdef") != std::string::npos)
    fail(url, "needs --sha256, with 64 hexadecimal digits");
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
