#include <yaml.h>

#include <algorithm>
#include <set>

#include "core/base/check.h"
#include "data/files/document.h"
#include "data/files/files.h"
#include "data/files/text.h"

namespace halftone::detail {
namespace {

class YamlReader {
 public:
  explicit YamlReader(const std::string& path) : path_(path), bytes_(read_bytes(path, 1 << 20)) {
    if (bytes_.empty()) fail(path, "is empty");
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_input_string(&parser_, bytes_.data(), bytes_.size());
  }
  ~YamlReader() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }
  YamlReader(const YamlReader&) = delete;
  YamlReader& operator=(const YamlReader&) = delete;

  DocumentNode read() {
    next();  // The start of the stream.
    if (next() != YAML_DOCUMENT_START_EVENT) fail(path_, "is empty");
    next();
    DocumentNode root = node(0);
    next();  // The end of the document.
    if (next() != YAML_STREAM_END_EVENT) fail(path_, "line {}: a second document starts", line());
    return root;
  }

 private:
  yaml_event_type_t next() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_) != 0) return event_.type;
    if (parser_.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
    if (parser_.error != YAML_READER_ERROR)
      fail(path_, "line {}: bad YAML: {}", parser_.problem_mark.line + 1, parser_.problem);
    const auto end = bytes_.begin() + std::min(parser_.problem_offset, bytes_.size());
    fail(path_, "line {}: {}. Save the file as UTF-8", 1 + std::count(bytes_.begin(), end, '\n'), parser_.problem);
  }

  std::int64_t line() const { return static_cast<std::int64_t>(event_.start_mark.line) + 1; }

  /// The value that starts with the current event.
  DocumentNode node(std::size_t depth) {
    if (depth > kMostDocumentNesting) fail(path_, "line {}: it nests deeper than {} levels", line(), depth - 1);
    DocumentNode value{{}, line()};
    if (event_.type == YAML_SCALAR_EVENT) {
      value.text = trimmed({reinterpret_cast<const char*>(event_.data.scalar.value), event_.data.scalar.length});
    } else if (event_.type == YAML_SEQUENCE_START_EVENT) {
      while (next() != YAML_SEQUENCE_END_EVENT) value.children.push_back(node(depth + 1));
    } else if (event_.type == YAML_MAPPING_START_EVENT) {
      for (std::set<std::string> seen; next() != YAML_MAPPING_END_EVENT;) {
        const DocumentNode key = node(depth + 1);
        const std::string name = lower_case(key.text);
        if (!seen.insert(name).second) fail(path_, "line {}: the key {} is given twice", key.line, in_quotes(key.text));
        next();
        value.children.push_back(node(depth + 1));
        value.children.back().name = name;
      }
    } else {
      fail(path_, "line {}: aliases are not read; write the value out", line());
    }
    return value;
  }

  const std::string& path_;
  std::vector<std::uint8_t> bytes_;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
};

}  // namespace

DocumentNode read_yaml(const std::string& path) { return YamlReader(path).read(); }

}  // namespace halftone::detail
