// XML and YAML files, each read into the same kind of tree.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace halftone::detail {

constexpr std::size_t kMostDocumentNesting = 32;

struct DocumentNode {
  std::string name;  ///< An element's name or an entry's key, in lower case. Empty for an item of a list.
  std::int64_t line = 0;
  std::string text{};  ///< Trimmed.
  std::vector<DocumentNode> children{};

  /// The first child of that name, or null.
  const DocumentNode* find(std::string_view child_name) const {
    for (const DocumentNode& child : children) {
      if (child.name == child_name) return &child;
    }
    return nullptr;
  }
};

/// The root element. Attributes are left out, and a file that declares entities is refused.
DocumentNode read_xml(const std::string& path);
/// A file of one document, without aliases.
DocumentNode read_yaml(const std::string& path);

}  // namespace halftone::detail
