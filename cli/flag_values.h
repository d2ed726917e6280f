// Flags by the kind of value that they take.
#pragma once

#include <CLI/CLI.hpp>
#include <halftone/layers/size2d.h>

#include <optional>

namespace halftone::cli {

/// Reads a whole number as decimal, where CLI11 would take a leading zero for octal.
CLI::Validator decimal();

/// `Count` is std::int64_t, or an optional one.
template <class Count>
CLI::Option* add_count(CLI::App& command, const std::string& flag, Count& value, const std::string& help,
                       std::int64_t most, std::int64_t least = 1) {
  return command.add_option(flag, value, help)
      ->transform(decimal())
      ->check(CLI::Range(least, most).description(""))
      ->type_name("N");
}

/// The finite numbers that a flag takes.
struct Interval {
  double least = 0;
  double most = INFINITY;
  bool excludes_least = false;
  bool excludes_most = false;
};

CLI::Option* add_number(CLI::App& command, const std::string& flag, const std::function<void(double)>& store,
                        const std::string& help, const Interval& allowed);
/// For add_number(). `target` is a double, or an optional one.
template <class Target>
std::function<void(double)> into(Target& target) {
  return [&target](double value) { target = value; };
}

/// Finite numbers of at least 0, separated by commas.
CLI::Option* add_numbers(CLI::App& command, const std::string& flag, std::vector<double>& values,
                         const std::string& help);

/// A number with a unit, such as 24GiB or 1.5GB.
CLI::Option* add_bytes(CLI::App& command, const std::string& flag, std::optional<std::int64_t>& value,
                       const std::string& help);
/// HEIGHTxWIDTH, or one number for both.
CLI::Option* add_size(CLI::App& command, const std::string& flag, std::optional<Size2d>& value,
                      const std::string& help);
/// One of the `choices`, in any case.
CLI::Option* add_choice(CLI::App& command, const std::string& flag, std::string& value, const std::string& help,
                        const std::vector<std::string>& choices);
/// Separated by commas.
CLI::Option* add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& value,
                      const std::string& help);

}  // namespace halftone::cli
