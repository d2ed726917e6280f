#pragma once

#include <string>
#include <string_view>

namespace halftone::detail {

/// Replaces the file in one step, after its new contents have reached the disk.
void write_file_atomically(const std::string& path, std::string_view contents);

std::string read_file(const std::string& path);

}  // namespace halftone::detail
