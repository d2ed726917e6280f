#include "data/files/files.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "core/base/check.h"
#include "core/base/parallel.h"

namespace halftone::detail {
namespace {

/// __MACOSX is where the archives that macOS makes keep their metadata.
bool is_hidden(std::string_view name) { return name.starts_with('.') || name == "__MACOSX"; }

void add_tree(const std::string& path, int depth, std::vector<Folder>& tree) {
  constexpr int kMaxNesting = 16;
  if (depth > kMaxNesting) fail(path, "is more than {} folders deep; is there a loop of links?", kMaxNesting);
  // Links that lead to the same folders again multiply, even without a loop.
  constexpr std::size_t kMostFolders = 1 << 17;
  if (tree.size() >= kMostFolders) fail(path, "is past the limit of {} folders in a class or a split", kMostFolders);
  Folder folder(path);
  for (const std::string& name : folder.folders) add_tree(folder.path_of(name), depth + 1, tree);
  tree.push_back(std::move(folder));
}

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

std::string Folder::path_of_folder(const std::vector<std::string>& lower_case_names) const {
  for (const std::string& wanted : lower_case_names) {
    if (const std::string name = find_folder(wanted); !name.empty()) return path_of(name);
  }
  return {};
}

std::string Folder::path_of_file(const std::vector<std::string>& lower_case_names) const {
  for (const std::string& wanted : lower_case_names) {
    for (const std::string& name : files) {
      if (name.size() == wanted.size() && lower_case(name) == wanted) return path_of(name);
    }
  }
  return {};
}

const Folder& Folder::subfolder(const std::string& name) const {
  std::shared_ptr<const Folder>& kept = listed_[name];
  if (!kept) kept = std::make_shared<const Folder>(path_of(name));
  return *kept;
}

std::vector<Folder> folder_tree(const std::string& path) {
  std::vector<Folder> tree;
  add_tree(path, 0, tree);
  std::sort(tree.begin(), tree.end(), [](const Folder& a, const Folder& b) { return a.path < b.path; });
  return tree;
}

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

std::string without_extension(std::string_view name) {
  const std::size_t last = name.find_last_of("./");
  return std::string(last != std::string_view::npos && name[last] == '.' ? name.substr(0, last) : name);
}

std::string extension_of(std::string_view name) { return lower_case(name.substr(without_extension(name).size())); }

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
