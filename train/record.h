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

inline double rounded(double value, int decimals) {
  const double unit = std::pow(10.0, decimals);
  return std::round(value * unit) / unit;
}

}  // namespace halftone::train
