#include "data/files/gzip_file.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/base/check.h"
#include "data/files/files.h"

namespace halftone::detail {

GzipFile::GzipFile(std::string path) : path_(std::move(path)), file_(nullptr, gzclose) {
  // This refuses a pipe, on which zlib would wait.
  open_file(path_);
  file_.reset(gzopen(path_.c_str(), "rb"));
  if (!file_) fail(path_, "cannot be read: {}", std::generic_category().message(errno));
}

bool GzipFile::is_compressed() const { return gzdirect(file_.get()) == 0; }

std::int64_t GzipFile::read_some(std::uint8_t* target, std::int64_t count) {
  const int got = gzread(file_.get(), target, static_cast<unsigned>(count));
  position_ += std::max(got, 0);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) fail(path_, "cannot be read: {}", std::generic_category().message(errno));
  if (status == Z_BUF_ERROR) fail(path_, "is cut short: the gzip stream ends after {} bytes of output", position_);
  if (status != Z_OK) fail(path_, "the gzip stream is damaged, at or after byte {} of its output", position_);
  return got;
}

std::vector<std::uint8_t> GzipFile::read(std::int64_t count) {
  constexpr std::int64_t kChunk = std::int64_t{1} << 24;
  std::vector<std::uint8_t> bytes;
  for (std::int64_t done = 0; done < count; done += kChunk) {
    const std::int64_t part = std::min(kChunk, count - done);
    bytes.resize(done + part);
    if (read_some(&bytes[done], part) != part) fail(path_, "is cut short: it ends after {} bytes", position_);
  }
  return bytes;
}

}  // namespace halftone::detail
