#include "cli/flag_values.h"

#include <fmt/core.h>

#include <charconv>

namespace halftone::cli {
namespace {

/// Read directly, since CLI11 rounds twice on its way to a double, and a resumed run must get the same number.
double number_in(const std::string& flag, const std::string& text, const Interval& allowed) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  const bool is_above = allowed.excludes_least ? value > allowed.least : value >= allowed.least;
  const bool is_below = allowed.excludes_most ? value < allowed.most : value <= allowed.most;
  if (!text.empty() && *end == '\0' && std::isfinite(value) && is_above && is_below) return value;
  std::string range = fmt::format("{} {}", allowed.excludes_least ? "above" : "of at least", allowed.least);
  if (std::isfinite(allowed.most))
    range += fmt::format(" and {} {}", allowed.excludes_most ? "below" : "at most", allowed.most);
  throw CLI::ValidationError(flag, fmt::format("{} is not a number {}", text, range));
}

}  // namespace

CLI::Validator decimal() {
  const auto strip_zeros = [](std::string& text) {
    const std::size_t first = std::min(text.find_first_not_of(" +-"), text.size());
    while (first + 1 < text.size() && text[first] == '0' &&
           std::isdigit(static_cast<unsigned char>(text[first + 1])) != 0)
      text.erase(first, 1);
    return std::string();
  };
  return {strip_zeros, ""};
}

CLI::Option* add_number(CLI::App& command, const std::string& flag, const std::function<void(double)>& store,
                        const std::string& help, const Interval& allowed) {
  const auto read = [flag, store, allowed](const std::string& text) { store(number_in(flag, text, allowed)); };
  return command.add_option_function<std::string>(flag, read, help);
}

CLI::Option* add_numbers(CLI::App& command, const std::string& flag, std::vector<double>& values,
                         const std::string& help) {
  const auto read = [flag, &values](const std::vector<std::string>& texts) {
    values.clear();
    for (const std::string& text : texts) values.push_back(number_in(flag, text, {}));
  };
  return command.add_option_function<std::vector<std::string>>(flag, read, help)
      ->delimiter(',')
      ->allow_extra_args(false);
}

CLI::Option* add_bytes(CLI::App& command, const std::string& flag, std::optional<std::int64_t>& value,
                       const std::string& help) {
  const auto read = [flag, &value](const std::string& text) {
    constexpr double kMostBytes = 1e18;
    const std::map<std::string, double> units{{"mib", 1 << 20}, {"gib", 1 << 30}, {"mb", 1e6}, {"gb", 1e9}};
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    const auto unit = units.find(CLI::detail::to_lower(CLI::detail::trim_copy(end)));
    if (end == text.c_str() || unit == units.end() || !(number >= 0 && number * unit->second <= kMostBytes))
      throw CLI::ValidationError(flag, fmt::format("{} is not a size in MiB, GiB, MB or GB, such as 1.5GiB", text));
    value = std::llround(number * unit->second);
  };
  return command.add_option_function<std::string>(flag, read, help)->type_name("SIZE");
}

CLI::Option* add_size(CLI::App& command, const std::string& flag, std::optional<Size2d>& value,
                      const std::string& help) {
  const auto read = [flag, &value](const std::string& text) {
    constexpr std::int64_t kLongestSide = 16'384;
    const auto side = [&](std::string_view digits) {
      std::int64_t number = 0;
      const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), number).ptr;
      if (end != digits.data() + digits.size() || number < 1 || number > kLongestSide) {
        throw CLI::ValidationError(flag,
                                   fmt::format("{} is not HEIGHTxWIDTH with sides of 1 to {}", text, kLongestSide));
      }
      return number;
    };
    const std::size_t cross = text.find_first_of("xX");
    value = cross == std::string::npos ? Size2d(side(text))
                                       : Size2d(side(text.substr(0, cross)), side(text.substr(cross + 1)));
  };
  return command.add_option_function<std::string>(flag, read, help)->type_name("HxW");
}

CLI::Option* add_choice(CLI::App& command, const std::string& flag, std::string& value, const std::string& help,
                        const std::vector<std::string>& choices) {
  return command.add_option(flag, value, help)->transform(CLI::IsMember(choices, CLI::ignore_case));
}

CLI::Option* add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& value,
                      const std::string& help) {
  return command.add_option(flag, value, help)->delimiter(',')->allow_extra_args(false);
}

}  // namespace halftone::cli
