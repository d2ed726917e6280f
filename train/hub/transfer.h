// Fetching one file over HTTP, and its checksum.
#pragma once

#include <halftone/core/error.h>

#include <cstdint>
#include <functional>
#include <string>

namespace halftone::train {

/// The server answered with this status of 400 or more.
class RefusedByServer : public Error {
 public:
  RefusedByServer(const std::string& message, long http_status) : Error(message), status(http_status) {}
  long status;
};

struct Transfer {
  std::string url;
  std::int64_t most_bytes = INT64_MAX;
  std::string bearer_token{};  ///< It is not sent on to another host.
  /// Sees the downloaded file, and the ETag that the server gave for it, without quotes. It throws to discard the file.
  std::function<void(const std::string& file, const std::string& etag)> check{};
};

/// Makes the path's folder. The file appears only once it is whole and has passed the check.
void download_to(const std::string& path, const Transfer& transfer);

/// In hexadecimal. With `most_inflated` above 0, it is that of the gzip file's contents, up to about so many bytes.
std::string sha256_of(const std::string& path, std::int64_t most_inflated = 0);
bool is_sha256(const std::string& text);

}  // namespace halftone::train
