#include "train/base/record.h"

#include "core/base/check.h"

namespace halftone::train {

Record parse_record(const std::string& path, std::string_view text) try {
  constexpr int kMostNesting = 16;
  const auto limit_nesting = [&](int depth, Record::parse_event_t /*event*/, const Record& /*value*/) {
    if (depth > kMostNesting) detail::fail(path, "nests deeper than {} levels", kMostNesting);
    return true;
  };
  Record record = Record::parse(text, limit_nesting, true, true);
  if (!record.is_object()) detail::fail(path, "is not a JSON object");
  return record;
} catch (const Record::exception& problem) {
  detail::fail(path, "is damaged: {}", problem.what());
}

}  // namespace halftone::train
