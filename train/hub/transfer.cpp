#include "train/hub/transfer.h"

#include <curl/curl.h>
#include <fmt/format.h>
#include <halftone/core/checkpoint.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "core/base/check.h"
#include "core/base/files.h"
#include "data/files/files.h"
#include "data/files/gzip_file.h"

namespace halftone::train {
namespace {

using detail::fail;

constexpr int kMostRedirects = 10;

/// huggingface.co gives a large file's in the answer that redirects to it, and the store has another of its own.
std::string etag_of(CURL* curl) {
  curl_header* header = nullptr;
  const auto has = [&](const char* name, int request) {
    return curl_easy_header(curl, name, 0, CURLH_HEADER, request, &header) == CURLHE_OK;
  };
  bool is_linked = false;
  for (int request = 0; request <= kMostRedirects && !is_linked; ++request) is_linked = has("X-Linked-ETag", request);
  std::string etag = is_linked || has("ETag", -1) ? header->value : "";
  std::erase(etag, '"');
  return etag;
}

/// Returns the ETag.
std::string receive(const Transfer& transfer, const std::string& path) {
  const std::string& url = transfer.url;
  const std::int64_t most_bytes = transfer.most_bytes;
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
  set(CURLOPT_MAXREDIRS, long{kMostRedirects});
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
  if (!transfer.bearer_token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, transfer.bearer_token.c_str());
  }
  const CURLcode status = curl_easy_perform(curl.get());
  if (watch.stop.received() != 0) fail(url, "the download was interrupted");
  if (status == CURLE_ABORTED_BY_CALLBACK) fail(url, "has more than {} bytes, which is the limit", most_bytes);
  if (long code = 0; status == CURLE_HTTP_RETURNED_ERROR) {
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &code);
    throw RefusedByServer(fmt::format("{}: cannot be downloaded: {}", url, cause.data()), code);
  }
  if (status != CURLE_OK)
    fail(url, "cannot be downloaded: {}", cause[0] != 0 ? cause.data() : curl_easy_strerror(status));
  if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) throw detail::WriteError(path, errno);
  return etag_of(curl.get());
}

}  // namespace

void download_to(const std::string& path, const Transfer& transfer) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::filesystem::create_directories(folder, error);
  if (error) fail(folder.string(), "cannot be created: {}", error.message());
  const std::string partial = fmt::format("{}.{}{}", path, gettid(), detail::kPartialSuffix);
  try {
    const std::string etag = receive(transfer, partial);
    if (transfer.check) transfer.check(partial, etag);
    std::filesystem::rename(partial, path);
  } catch (...) {
    std::filesystem::remove(partial, error);
    throw;
  }
}

std::string sha256_of(const std::string& path, std::int64_t most_inflated) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> sum(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!sum || EVP_DigestInit(sum.get(), EVP_sha256()) != 1) fail(path, "OpenSSL has no SHA-256");
  std::vector<std::uint8_t> chunk(1 << 20);
  if (most_inflated > 0) {
    detail::GzipFile file(path);
    while (const std::int64_t got =
               file.position() < most_inflated ? file.read_some(chunk.data(), std::ssize(chunk)) : 0)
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

bool is_sha256(const std::string& text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace halftone::train
