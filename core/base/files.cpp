#include "core/base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>

#include "core/base/check.h"

namespace halftone::detail {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

}  // namespace

WriteError::WriteError(const std::string& path, int error_number)
    : Error(fmt::format("{}: cannot be written: {}", path, std::strerror(error_number))) {}

void write_file_atomically(const std::string& path, std::string_view contents) {
  const std::string partial = fmt::format("{}.{}{}", path, gettid(), kPartialSuffix);
  const File file(std::fopen(partial.c_str(), "wb"));
  const bool written = file && std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
                       std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
                       std::rename(partial.c_str(), path.c_str()) == 0;
  if (!written) {
    const int error = errno;
    static_cast<void>(std::remove(partial.c_str()));
    throw WriteError(path, error);
  }
  sync_parent_folder(path);
}

void sync_parent_folder(const std::string& path) {
  const int folder = open(std::filesystem::absolute(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // Some file systems cannot sync a folder, and the file itself is safe.
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

void append_to_file(const std::string& path, std::string_view contents) {
  const File file(std::fopen(path.c_str(), "ab"));
  if (!file || std::fwrite(contents.data(), 1, contents.size(), file.get()) != contents.size() ||
      std::fflush(file.get()) != 0) {
    throw WriteError(path, errno);
  }
}

std::filesystem::path cache_folder() {
  for (const auto& [variable, below] : {std::pair{"HALFTONE_CACHE_DIR", ""}, std::pair{"XDG_CACHE_HOME", "halftone"},
                                        std::pair{"HOME", ".cache/halftone"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::filesystem::path(value) / below;
  }
  return ".cache/halftone";
}

std::string read_file(const std::string& path, std::size_t most_bytes) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string contents;
  char block[1 << 16];
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    contents.append(block, std::fread(block, 1, sizeof(block), file.get()));
    if (contents.size() > most_bytes) fail(path, "is larger than the limit of {} MiB", most_bytes >> 20);
  }
  if (!file || std::ferror(file.get()) != 0) fail(path, "cannot be read: {}", std::strerror(errno));
  return contents;
}

}  // namespace halftone::detail
