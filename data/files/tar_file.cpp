// Each member is a header block, then its bytes in whole blocks. A block of zeros ends the archive. Long names and
// extended headers are members of other types, and are passed over.
#include "data/files/tar_file.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <span>

#include "core/base/check.h"
#include "data/files/gzip_file.h"

namespace halftone::detail {
namespace {

using std::int64_t;
using Block = std::span<const std::uint8_t>;

constexpr int64_t kBlockBytes = 512;
constexpr std::size_t kTypeAt = 156;

struct Field {
  std::size_t start;
  std::size_t length;

  std::string text_in(Block header) const {
    const Block own = header.subspan(start, length);
    return {own.begin(), std::find(own.begin(), own.end(), 0)};
  }
  /// Negative if it is no octal number.
  int64_t number_in(Block header) const {
    const std::string text = text_in(header);
    int64_t value = -1;
    std::from_chars(text.data() + std::min(text.find_first_not_of(' '), text.size()), text.data() + text.size(), value,
                    8);
    return value;
  }
};
constexpr Field kMemberName{0, 100};
constexpr Field kMemberSize{124, 12};
constexpr Field kChecksum{148, 8};

int64_t sum_of(Block bytes) { return std::accumulate(bytes.begin(), bytes.end(), int64_t{0}); }

/// The checksum counts its own field as spaces.
bool is_sound(Block header) {
  const int64_t expected = sum_of(header) - sum_of(header.subspan(kChecksum.start, kChecksum.length)) +
                           static_cast<int64_t>(kChecksum.length) * ' ';
  return kChecksum.number_in(header) == expected && kMemberSize.number_in(header) >= 0;
}

}  // namespace

ArchivedFiles read_tar(const std::string& path, const std::function<bool(const std::string&)>& wanted, int64_t limit) {
  GzipFile file(path);
  const auto require_room = [&](int64_t bytes) {
    if (file.position() + bytes > limit) fail(path, "unpacks to more than {} bytes, which is the limit", limit);
  };
  ArchivedFiles found;
  for (auto header = file.read(kBlockBytes); sum_of(header) != 0; header = file.read(kBlockBytes)) {
    if (!is_sound(header)) fail(path, "has no tar header at byte {}", file.position() - kBlockBytes);
    const int64_t size = kMemberSize.number_in(header);
    require_room(size);
    const std::string whole_name = kMemberName.text_in(header);
    const std::string name = whole_name.substr(whole_name.rfind('/') + 1);
    std::vector<std::uint8_t> bytes = file.read(size);
    file.read(-size & (kBlockBytes - 1));
    const bool is_regular = header[kTypeAt] == '0' || header[kTypeAt] == 0;
    if (is_regular && wanted(name) && !found.emplace(name, std::move(bytes)).second)
      fail(path, "holds two files named {}", name);
  }
  // Up to the end, for gzip's checksum.
  std::vector<std::uint8_t> rest(1 << 16);
  while (file.read_some(rest.data(), std::ssize(rest)) > 0) require_room(0);
  return found;
}

}  // namespace halftone::detail
