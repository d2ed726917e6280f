#include "cli/config_file.h"

#include <fmt/core.h>

#include <sstream>

#include "core/base/check.h"
#include "core/base/files.h"

namespace halftone::cli {
namespace {

CLI::Option& option_named(CLI::App& command, const std::string& key, const std::string& source) {
  std::string name = CLI::detail::to_lower(key);
  std::replace(name.begin(), name.end(), '_', '-');
  CLI::Option* option = command.get_option_no_throw(name == "model" ? "MODEL" : "--" + name);
  if (option == nullptr || name == "config" || name == "help") {
    detail::fail(source, "\"{}\" is not a flag of halftone {}", key, command.get_name());
  }
  return *option;
}

/// Splits what follows the `=` into one value, or the values of a `[list]`. Outside quotes, ` #` starts a comment.
train::Record values_in(const std::string& text) {
  train::Record values = train::Record::array();
  const bool is_list = text.starts_with('[');
  std::string value;
  char quote = 0;
  const auto end_value = [&] {
    if (!CLI::detail::trim(value).empty()) values.push_back(CLI::detail::remove_quotes(value));
    value.clear();
  };
  for (std::size_t i = is_list ? 1 : 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (quote == 0 && ((letter == '#' && (i == 0 || std::isspace(text[i - 1]) != 0)) || (is_list && letter == ']')))
      break;
    if (letter == quote || (quote == 0 && (letter == '"' || letter == '\'') && CLI::detail::trim_copy(value).empty()))
      quote ^= letter;
    if (quote == 0 && is_list && letter == ',') {
      end_value();
    } else {
      value += letter;
    }
  }
  end_value();
  return values;
}

/// CLI11's reader and inih both give other meanings to files of this format: third_party/README.md has the cases.
train::Record parse_lines(const std::string& path, const std::string& text, const std::string& section) {
  train::Record settings = train::Record::object();
  std::istringstream lines(text);
  bool applies = true;
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    CLI::detail::trim(line);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    if (line[0] == '[') {
      applies = CLI::detail::to_lower(CLI::detail::trim_copy(line.substr(1, line.find(']') - 1))) == section;
      continue;
    }
    const std::size_t equals = line.find_first_of("=:");
    const std::string key = CLI::detail::trim_copy(line.substr(0, equals));
    const std::string value = equals == std::string::npos ? "" : CLI::detail::trim_copy(line.substr(equals + 1));
    if (key.empty() || value.empty()) detail::fail(path, "line {} is not of the form flag = value", number);
    if (!applies) continue;
    if (settings.contains(key)) detail::fail(path, "line {} sets {} a second time", number, key);
    settings[key] = values_in(value);
  }
  if (settings.empty() && !applies) detail::fail(path, "has sections, but no [{}]", section);
  return settings;
}

}  // namespace

train::Record read_config(const std::string& path, const std::string& command) {
  constexpr std::size_t kMostBytes = 1 << 20;
  std::string text = detail::read_file(path, kMostBytes);
  if (text.find('\0') != std::string::npos)
    detail::fail(path, "is not UTF-8 text. If it is UTF-16, save it again as UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::replace(text.begin(), text.end(), '\r', text.find('\n') == std::string::npos ? '\n' : ' ');
  text = CLI::detail::find_and_replace(text, "\xC2\xA0", " ");  // No-break spaces come with text copied from a page.
  const std::string start = CLI::detail::trim_copy(text).substr(0, 1);
  return start == "{" || start == "/" ? train::parse_record(path, text) : parse_lines(path, text, command);
}

void fill_in(CLI::App& command, const train::Record& settings, const std::string& source) {
  if (settings.contains("epochs") && settings.contains("steps")) detail::fail(source, "sets both epochs and steps");
  for (const auto& [key, value] : settings.items()) {
    CLI::Option& option = option_named(command, key, source);
    const auto& rivals = option.get_excludes();
    if (option.count() > 0 ||
        std::any_of(rivals.begin(), rivals.end(), [](const auto* rival) { return rival->count() > 0; }))
      continue;
    try {
      for (const train::Record& each : value.is_array() ? value : train::Record::array({value})) {
        if (each.is_structured()) detail::fail(source, "\"{}\" must be a value or a list of values", key);
        // Some writers give every number a decimal point.
        if (each.is_number_float()) {
          option.add_result(fmt::format("{}", each.get<double>()));
        } else if (!each.is_null()) {
          option.add_result(train::plain_text(each));
        }
      }
      if (option.count() > 0) option.run_callback();
    } catch (const CLI::Error& problem) {
      detail::fail(source, "{}", problem.what());
    }
  }
}

}  // namespace halftone::cli
