// Results as the user sees them: JSON objects, which the program prints and a run's folder keeps.
#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <functional>
#include <string>

namespace halftone::train {

using Record = nlohmann::ordered_json;
using Warn = std::function<void(const std::string&)>;

/// File and class names need not be UTF-8. A number that is not finite becomes null.
inline std::string to_text(const Record& record, int indent = -1) {
  return record.dump(indent, ' ', false, Record::error_handler_t::replace);
}

/// Like to_text(), but without a string's quotes.
inline std::string plain_text(const Record& value) {
  return value.is_string() ? value.get<std::string>() : to_text(value);
}

/// Returns NaN if the key is missing or not a number. That restores a NaN which was saved as null.
inline double number_in(const Record& record, const char* key) {
  const auto value = record.find(key);
  return value != record.end() && value->is_number() ? value->get<double>() : NAN;
}

/// An object from its entries, in linear time: setting one key of a Record searches all the others. Entries with the
/// same key are joined by `merge(earlier, later)`.
Record object_of(std::vector<std::pair<std::string, Record>> entries,
                 const std::function<Record(const Record&, const Record&)>& merge);

/// Parses a JSON object of bounded depth. A byte-order mark and comments are allowed. `path` is for messages.
Record parse_record(const std::string& path, std::string_view text);

// For what a run reads back. A path or a class name that is not UTF-8 survives these two, in valid JSON.
std::string to_stored_text(const Record& record, int indent = -1);
Record parse_stored_record(const std::string& path, std::string_view text);

inline double rounded(double value, int decimals) {
  const double unit = std::pow(10.0, decimals);
  return std::round(value * unit) / unit;
}

}  // namespace halftone::train
