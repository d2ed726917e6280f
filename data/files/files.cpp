#include "data/files/files.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "core/base/check.h"
#include "core/base/parallel.h"
#include "data/files/utf8.h"

namespace halftone::detail {
namespace {

constexpr std::int64_t kMaxTextBytes = std::int64_t{1} << 20;

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

/// __MACOSX is where the archives that macOS makes keep their metadata.
bool is_hidden(std::string_view name) { return name.starts_with('.') || name == "__MACOSX"; }

}  // namespace

File open_file(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    fail(path, "cannot be read: {}", error ? error.message() : "it is not a regular file");
  }
  File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail(path, "cannot be read: {}", std::generic_category().message(errno));
  return file;
}

std::int64_t file_bytes(const std::string& path) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) fail(path, "cannot be read: {}", error.message());
  return static_cast<std::int64_t>(bytes);
}

std::vector<std::uint8_t> read_bytes(const std::string& path, std::int64_t limit) {
  const File file = open_file(path);
  const std::int64_t size = file_bytes(path);
  if (size > limit) fail(path, "has {} bytes; the limit is {}", size, limit);
  std::vector<std::uint8_t> bytes(size);
  const std::size_t got = bytes.empty() ? 0 : std::fread(bytes.data(), 1, bytes.size(), file.get());
  if (got != bytes.size()) fail(path, "reading failed at byte {} of {}", got, size);
  return bytes;
}

std::vector<std::string> read_lines(const std::string& path) { return lines_of(read_bytes(path, kMaxTextBytes), path); }

std::vector<std::string> lines_of(const std::vector<std::uint8_t>& bytes, const std::string& path) {
  if (std::ssize(bytes) > kMaxTextBytes) fail(path, "has {} bytes; the limit is {}", bytes.size(), kMaxTextBytes);
  std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
    fail(path, "byte {} is zero, as in UTF-16 or a binary file; save it as UTF-8", zero);
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());

  std::vector<std::string> lines;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    const std::string_view line = trimmed(text.substr(start, end - start));
    if (!is_utf8(line)) {
      const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
      fail(path, "line {} is not UTF-8; save the file as UTF-8",
           1 + std::count(text.begin(), text.begin() + start, line_end));
    }
    if (!line.empty()) lines.emplace_back(line);
    start = end + 1;
  }
  return lines;
}

Folder::Folder(std::string folder_path) : path(std::move(folder_path)) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
    std::string name = entry->path().filename().string();
    std::error_code dangling_link;  // Counts as a file, so that reading it reports it.
    (is_hidden(name) ? hidden : entry->is_directory(dangling_link) ? folders : files).push_back(std::move(name));
  }
  if (error) fail(path, "cannot be listed: {}", error.message());
  for (std::vector<std::string>* names : {&files, &folders, &hidden}) std::sort(names->begin(), names->end());
}

std::string Folder::path_of(std::string_view name) const {
  return fmt::format("{}{}{}", path, path.ends_with('/') ? "" : "/", name);
}

bool Folder::has_file(std::string_view name) const { return std::binary_search(files.begin(), files.end(), name); }

std::string Folder::find_folder(std::string_view lower_case_name) const {
  for (const std::string& name : folders) {
    if (lower_case(name) == lower_case_name) return name;
  }
  return {};
}

void read_each(std::int64_t count, const std::function<void(std::int64_t)>& read, std::vector<std::string>& problems) {
  std::vector<std::string> own(count);
  parallel_for(count, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      try {
        read(i);
      } catch (const Error& error) {
        own[i] = error.what();
      }
    }
  });
  std::erase(own, "");
  problems.insert(problems.end(), own.begin(), own.end());
}

void warn_of(const std::vector<std::string>& items, std::string_view what, std::vector<std::string>& warnings) {
  if (items.empty()) return;
  warnings.push_back(fmt::format("{} {}{}", what, items.front(),
                                 items.size() > 1 ? fmt::format(" and {} more", items.size() - 1) : ""));
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace halftone::detail
