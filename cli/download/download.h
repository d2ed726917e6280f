// Fetching data sets, with their checksums.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace halftone::train {

struct DownloadOptions {
  std::string source;  ///< One of downloadable_sets(), or the URL of one file.
  std::string sha256;  ///< Of that file.
  std::string mirror;  ///< A URL that has a named set's files.
  std::string out;
};

std::vector<std::string> downloadable_sets();

/// Returns the folder. A file gets its name only once it is verified, and one that is there already is only checked.
std::string download(const DownloadOptions& options, const std::function<void(const std::string&)>& note);

}  // namespace halftone::train
