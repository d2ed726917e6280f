// The parts of a page that needs no script and no other file. Every string that goes in is taken as plain text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace halftone::train::html {

struct Curve {
  std::string name;
  std::vector<std::pair<double, double>> points;  ///< Those that are not finite leave a gap.
};

struct ChartOptions {
  bool log2 = false;                                     ///< For the vertical axis.
  std::optional<std::pair<double, std::string>> mark{};  ///< A step to draw a line at, and its label.
};

struct Picture {
  std::string png;                   ///< The file's bytes. Without any, only the caption is shown.
  std::vector<std::string> caption;  ///< Its lines.
};

std::string line_chart(const std::string& title, const std::vector<Curve>& curves, const ChartOptions& options = {});
std::string bar_chart(const std::string& title, const std::vector<std::pair<std::string, double>>& bars);
/// The first row is the heading.
std::string table(const std::vector<std::vector<std::string>>& rows);
/// Counts under the same names down and across. A cell is shaded by its share of its row.
std::string matrix(const std::vector<std::string>& names, const std::vector<std::vector<std::int64_t>>& counts);
std::string gallery(const std::vector<Picture>& pictures);
std::string heading(const std::string& text);
std::string paragraph(const std::string& text);

// These two take HTML made above.
std::string grid(const std::string& charts);
std::string page(const std::string& title, const std::string& body);

}  // namespace halftone::train::html
