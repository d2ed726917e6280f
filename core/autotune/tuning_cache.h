#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/base/preparation.h"

namespace halftone::detail {

/// Autotuning's winners, kept in a text file: a line for each, of key, choice and checksum, with tabs
/// between. Lines are only appended, each in one write, so processes can share the file; damaged lines are passed
/// over, and a file that cannot be written only makes the next process tune again.
class TuningCache {
 public:
  explicit TuningCache(std::string path);

  /// For this card and these library versions, in cache_folder().
  static TuningCache& of_gpu();

  const std::string& path() const { return path_; }
  std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, const std::string& choice);

  /// Waits while another process of this machine tunes `key`, and reads what others have stored. Null if find() now
  /// has the key. Otherwise it is the caller's turn, which it keeps until it has stored its choice.
  [[nodiscard]] std::unique_ptr<Preparation> wait_for_turn(const std::string& key);

 private:
  void read();

  std::string path_;
  std::map<std::string, std::string> choices_;
};

}  // namespace halftone::detail
