#include "core/files.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "core/check.h"

namespace halftone::detail {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

}  // namespace

void write_file_atomically(const std::string& path, std::string_view contents) {
  const std::string partial = fmt::format("{}.{}.partial", path, getpid());
  const File file(std::fopen(partial.c_str(), "wb"));
  const bool written = file && std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
                       std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
                       std::rename(partial.c_str(), path.c_str()) == 0;
  if (!written) {
    const int error = errno;
    static_cast<void>(std::remove(partial.c_str()));
    fail(path, "cannot be written: {}", std::strerror(error));
  }
}

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string contents;
  char block[1 << 16];
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    contents.append(block, std::fread(block, 1, sizeof(block), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) fail(path, "cannot be read: {}", std::strerror(errno));
  return contents;
}

}  // namespace halftone::detail
