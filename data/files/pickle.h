// Reads the plain data in a Python pickle: dicts, lists, strings, integers and NumPy's arrays of bytes. Nothing in the
// file is ever run.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace halftone::detail {

/// A pickled dict. It points into the bytes that it was read from.
class PickledDict {
 public:
  /// `path` is for messages.
  PickledDict(std::span<const std::uint8_t> bytes, std::string path);

  // These throw if the entry is missing or of another type.
  std::vector<std::int64_t> integers(std::string_view key) const;
  std::vector<std::string> strings(std::string_view key) const;
  /// The elements of a row-major uint8 array [rows, `columns`].
  std::string_view byte_rows(std::string_view key, std::int64_t columns) const;

 private:
  class Reader;
  enum class Kind : std::uint8_t { Other, Integer, Text, Sequence, Dict, Object };
  struct Value {
    Kind kind = Kind::Other;
    std::int64_t number = 0;
    std::string_view text{};
    /// Indices into `values_`. A dict alternates keys and values; an object has its callable, arguments and state.
    std::vector<std::size_t> items{};
  };

  const Value& entry(std::string_view key) const;
  /// An empty value unless `owner` has such an item of that kind.
  const Value& item(const Value& owner, std::size_t index, Kind kind) const;
  std::vector<const Value*> list_of(std::string_view key, Kind kind, std::string_view kind_name) const;

  std::string path_;
  std::vector<Value> values_;
  std::size_t root_ = 0;
};

}  // namespace halftone::detail
