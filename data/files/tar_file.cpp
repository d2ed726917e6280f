#include "data/files/tar_file.h"

#include <archive.h>
#include <archive_entry.h>

#include <filesystem>

#include "core/base/check.h"
#include "data/files/gzip_file.h"

namespace halftone::detail {

ArchivedFiles read_tar(const std::string& path, const std::function<bool(const std::string&)>& wanted,
                       std::int64_t limit) {
  // zlib inflates the file, because libarchive's own gzip filter does not verify the checksum.
  GzipFile file(path);
  std::vector<std::uint8_t> chunk(1 << 16);
  std::exception_ptr input_error;  // An exception must not unwind through libarchive's C frames.
  const auto require_room = [&](std::int64_t bytes) {
    if (bytes > limit) fail(path, "unpacks to more than {} bytes, which is the limit", limit);
  };
  auto next_chunk = [&](const void** start) -> la_ssize_t {
    try {
      *start = chunk.data();
      const std::int64_t got = file.read_some(chunk.data(), std::ssize(chunk));
      // A whole archive ends in a block of zeros, after which libarchive asks for nothing.
      if (got == 0) fail(path, "is cut short: it ends after {} bytes", file.position());
      require_room(file.position());
      return got;
    } catch (...) {
      input_error = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  const auto on_read = [](archive* /*tar*/, void* next, const void** start) {
    return (*static_cast<decltype(next_chunk)*>(next))(start);
  };

  const std::unique_ptr<archive, decltype(&archive_read_free)> tar(archive_read_new(), archive_read_free);
  if (!tar) throw std::bad_alloc();
  // Warnings pass: they concern attributes that are not used here, or names that the locale cannot spell.
  const auto checked = [&](la_ssize_t status) {
    if (status >= ARCHIVE_OK || status == ARCHIVE_WARN) return status;
    if (input_error) std::rethrow_exception(input_error);
    const char* reason = archive_error_string(tar.get());
    const std::int64_t position = std::max<std::int64_t>(archive_read_header_position(tar.get()), 0);
    fail(path, "has no tar header at byte {}: {}", position, reason ? reason : "damaged");
  };
  archive_read_support_format_tar(tar.get());
  checked(archive_read_open(tar.get(), &next_chunk, nullptr, on_read, nullptr));

  ArchivedFiles found;
  std::int64_t declared = 0;  // A sparse member unpacks to more than it takes up in the archive.
  for (archive_entry* entry = nullptr; checked(archive_read_next_header(tar.get(), &entry)) != ARCHIVE_EOF;) {
    require_room(archive_entry_size(entry));
    require_room(declared += archive_entry_size(entry));
    const char* whole_name = archive_entry_pathname(entry);
    if (!whole_name || archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry)) continue;
    const std::string name = std::filesystem::path(whole_name).filename();
    if (!wanted(name)) continue;
    if (found.contains(name)) fail(path, "holds two files named {}", name);
    // The buffer grows with the data that is really there, and not with the size that the header claims.
    std::vector<std::uint8_t>& bytes = found[name];
    for (la_ssize_t got = 1; got > 0 && std::ssize(bytes) < archive_entry_size(entry);) {
      const std::int64_t done = std::ssize(bytes);
      bytes.resize(std::min(archive_entry_size(entry), done + (1 << 25)));
      got = checked(archive_read_data(tar.get(), &bytes[done], bytes.size() - done));
      bytes.resize(done + std::max<la_ssize_t>(got, 0));
    }
  }
  // zlib verifies the checksum at the end of the file.
  while (file.read_some(chunk.data(), std::ssize(chunk)) > 0) require_room(file.position());
  return found;
}

}  // namespace halftone::detail
