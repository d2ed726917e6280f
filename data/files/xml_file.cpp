#include <expat.h>

#include "core/base/check.h"
#include "data/files/document.h"
#include "data/files/files.h"
#include "data/files/text.h"
#include "data/files/utf8.h"

namespace halftone::detail {
namespace {

/// Expat's callbacks. An exception must not cross Expat, so a refusal stops it and is thrown afterwards.
struct XmlBuilder {
  static XmlBuilder& of(void* builder) { return *static_cast<XmlBuilder*>(builder); }

  std::int64_t line() const { return static_cast<std::int64_t>(XML_GetCurrentLineNumber(parser.get())); }
  void refuse(std::string reason) {
    refusal = std::move(reason);
    XML_StopParser(parser.get(), XML_FALSE);
  }

  static void on_start(void* builder, const char* name, const char** /*attributes*/) {
    XmlBuilder& self = of(builder);
    if (self.open.size() > kMostDocumentNesting)
      self.refuse(fmt::format("it nests deeper than {} levels", kMostDocumentNesting));
    self.open.push_back({lower_case(name), self.line()});
  }
  static void on_text(void* builder, const char* text, int length) {
    of(builder).open.back().text.append(text, length);
  }
  static void on_end(void* builder, const char* /*name*/) {
    std::vector<DocumentNode>& open = of(builder).open;
    DocumentNode done = std::move(open.back());
    open.pop_back();
    done.text = std::string(trimmed(done.text));
    open.back().children.push_back(std::move(done));
  }
  static void on_doctype(void* builder, const char* /*name*/, const char* /*system_id*/, const char* /*public_id*/,
                         int has_declarations) {
    if (has_declarations != 0) of(builder).refuse("its DOCTYPE has declarations, which are not read");
  }

  std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser{XML_ParserCreate(nullptr), XML_ParserFree};
  std::vector<DocumentNode> open{1};  ///< A holder for the root, and then the elements that have not ended.
  std::string refusal;
};

}  // namespace

DocumentNode read_xml(const std::string& path) {
  constexpr std::int64_t kMostXmlBytes = 16 << 20;
  const std::vector<std::uint8_t> bytes = read_bytes(path, kMostXmlBytes);
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  XmlBuilder builder;
  XML_Parser parser = builder.parser.get();
  if (parser == nullptr) throw std::bad_alloc();
  XML_SetUserData(parser, &builder);
  XML_SetElementHandler(parser, XmlBuilder::on_start, XmlBuilder::on_end);
  XML_SetCharacterDataHandler(parser, XmlBuilder::on_text);
  XML_SetStartDoctypeDeclHandler(parser, XmlBuilder::on_doctype);
  if (XML_Parse(parser, text.data(), static_cast<int>(text.size()), XML_TRUE) == XML_STATUS_OK)
    return std::move(builder.open.front().children.front());

  if (!builder.refusal.empty()) fail(path, "line {}: {}", builder.line(), builder.refusal);
  const XML_Error code = XML_GetErrorCode(parser);
  const bool is_encoding = code == XML_ERROR_UNKNOWN_ENCODING || code == XML_ERROR_INCORRECT_ENCODING ||
                           (code == XML_ERROR_INVALID_TOKEN && !is_utf8(text));
  fail(path, "line {}, column {}: bad XML: {}{}", builder.line(), XML_GetCurrentColumnNumber(parser) + 1,
       XML_ErrorString(code), is_encoding ? ". Save the file as UTF-8" : "");
}

}  // namespace halftone::detail
