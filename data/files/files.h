// Files and folders, with errors that name the path.
#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace halftone::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Opens only a regular file, because reading a pipe or a device might never end.
File open_file(const std::string& path);
std::int64_t file_bytes(const std::string& path);
/// Refuses a file of more than `limit` bytes before reading it.
std::vector<std::uint8_t> read_bytes(const std::string& path, std::int64_t limit);

/// The names in a folder, each list sorted by bytes, which for UTF-8 is Python's order.
struct Folder {
  explicit Folder(std::string folder_path);

  std::string path_of(std::string_view name) const;
  bool has_file(std::string_view name) const;
  /// The name of the subfolder that is `lower_case_name` in any case; empty if there is none.
  std::string find_folder(std::string_view lower_case_name) const;
  // The path of the first of these that exists, in any case; empty if none does.
  std::string path_of_folder(const std::vector<std::string>& lower_case_names) const;
  std::string path_of_file(const std::vector<std::string>& lower_case_names) const;
  /// Listed once and then kept, because every format's test looks into the same few folders, which may hold a million
  /// files. For one thread at a time.
  const Folder& subfolder(const std::string& name) const;

  std::string path;
  std::vector<std::string> files;
  std::vector<std::string> folders;
  std::vector<std::string> hidden;  ///< Left out of the other two.

 private:
  mutable std::map<std::string, std::shared_ptr<const Folder>> listed_;
};

/// A folder and all below it, sorted by path.
std::vector<Folder> folder_tree(const std::string& path);

bool is_file(const std::string& path);
bool is_folder(const std::string& path);
std::string without_extension(std::string_view name);
/// In lower case, with its dot.
std::string extension_of(std::string_view name);

/// Calls `read` for each index below `count` on all threads, and adds what it throws to the `problems`, in order.
void read_each(std::int64_t count, const std::function<void(std::int64_t)>& read, std::vector<std::string>& problems);

/// Adds "`what` FIRST and N more", unless there are no `items`.
void warn_of(const std::vector<std::string>& items, std::string_view what, std::vector<std::string>& warnings);

/// Changes ASCII letters only.
std::string lower_case(std::string_view text);

}  // namespace halftone::detail
