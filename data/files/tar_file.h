// Takes files out of a tar archive, plain or gzip, into memory.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace halftone::detail {

using ArchivedFiles = std::map<std::string, std::vector<std::uint8_t>>;

/// Returns the regular files that are `wanted`, keyed by name without folders. Links are skipped and nothing is written
/// to disk, so a member's path can do no harm. `limit` bounds the bytes of the whole archive, once inflated.
ArchivedFiles read_tar(const std::string& path, const std::function<bool(const std::string&)>& wanted,
                       std::int64_t limit);

}  // namespace halftone::detail
