// Results as the user sees them: JSON objects, which the program prints and a run's folder keeps.
#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <string>

namespace halftone::train {

using Record = nlohmann::ordered_json;

/// File and class names need not be UTF-8. A number that is not finite becomes null.
inline std::string to_text(const Record& record, int indent = -1) {
  return record.dump(indent, ' ', false, Record::error_handler_t::replace);
}

/// Without a string's quotes.
inline std::string plain_text(const Record& value) {
  return value.is_string() ? value.get<std::string>() : to_text(value);
}

/// NaN where there is none, as after such a null is read back.
inline double number_in(const Record& record, const char* key) {
  const auto value = record.find(key);
  return value != record.end() && value->is_number() ? value->get<double>() : NAN;
}

/// An object of bounded depth, after any byte-order mark. Comments are allowed. `path` is for messages.
Record parse_record(const std::string& path, std::string_view text);

inline double rounded(double value, int decimals) {
  const double unit = std::pow(10.0, decimals);
  return std::round(value * unit) / unit;
}

}  // namespace halftone::train
