#include "train/base/record.h"

#include <map>

#include "core/base/check.h"
#include "data/files/utf8.h"

namespace halftone::train {
namespace {

/// A copy in which `change` has been applied to every key and string.
Record with_texts(const Record& record, std::string (*change)(std::string_view)) {
  if (record.is_string()) return change(record.get_ref<const std::string&>());
  if (record.is_object()) {
    Record::object_t entries;
    for (const auto& [key, value] : record.items()) entries.emplace_back(change(key), with_texts(value, change));
    return entries;
  }
  if (!record.is_array()) return record;
  Record values = Record::array();
  for (const Record& value : record) values.push_back(with_texts(value, change));
  return values;
}

}  // namespace

Record object_of(std::vector<std::pair<std::string, Record>> entries,
                 const std::function<Record(const Record&, const Record&)>& merge) {
  Record::object_t object;
  // Its keys are const, so growing it would copy them.
  object.reserve(entries.size());
  std::map<std::string, Record*> known;
  for (auto& [key, value] : entries) {
    Record*& earlier = known[key];
    if (earlier == nullptr) {
      earlier = &object.emplace_back(key, std::move(value)).second;
    } else {
      *earlier = merge(*earlier, value);
    }
  }
  return object;
}

std::string to_stored_text(const Record& record, int indent) {
  return to_text(with_texts(record, detail::escape_bytes), indent);
}

Record parse_stored_record(const std::string& path, std::string_view text) {
  return with_texts(parse_record(path, text), detail::unescape_bytes);
}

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
