#pragma once

#include <halftone/core/error.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace halftone::detail {

/// A file could not be written.
class WriteError : public Error {
 public:
  WriteError(const std::string& path, int error_number);
};

/// Ends the name of what is still being written. One that a killed process left behind can be deleted.
constexpr std::string_view kPartialSuffix = ".partial";

/// Replaces the file in one step, after its new contents have reached the disk.
void write_file_atomically(const std::string& path, std::string_view contents);
/// Makes a new name last through a power cut.
void sync_parent_folder(const std::string& path);
void append_to_file(const std::string& path, std::string_view contents);

std::string read_file(const std::string& path, std::size_t most_bytes = SIZE_MAX);

/// $HALFTONE_CACHE_DIR, $XDG_CACHE_HOME/halftone or ~/.cache/halftone.
std::filesystem::path cache_folder();

}  // namespace halftone::detail
