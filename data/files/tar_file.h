// Takes files out of a tar archive, plain or gzip, into memory.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace halftone::detail {

using ArchivedFiles = std::map<std::string, std::vector<std::uint8_t>>;

/// The regular files that are `wanted`, by their names without folders. `limit` is for the whole tar, once inflated.
ArchivedFiles read_tar(const std::string& path, const std::function<bool(const std::string&)>& wanted,
                       std::int64_t limit);

}  // namespace halftone::detail
