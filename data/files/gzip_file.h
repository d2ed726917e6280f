// Reads a file from start to end, inflating it if it is gzip.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's.

namespace halftone::detail {

class GzipFile {
 public:
  explicit GzipFile(std::string path);

  /// Returns the bytes read: fewer than `count` only at the end, where zlib also verifies the checksum.
  std::int64_t read_some(std::uint8_t* target, std::int64_t count);
  /// Memory grows with the data that is really there, and not with a count that a header claims.
  std::vector<std::uint8_t> read(std::int64_t count);

  /// Counts inflated bytes.
  std::int64_t position() const { return position_; }
  bool is_compressed() const;

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::int64_t position_ = 0;
};

}  // namespace halftone::detail
