// The parts of a page that needs no script and no other file. Every string that goes in is taken as plain text.
#pragma once

#include <string>
#include <vector>

namespace halftone::train::html {

struct Curve {
  std::string name;
  std::vector<std::pair<double, double>> points;  ///< Those that are not finite leave a gap.
};

struct Axis {
  bool log2 = false;
};

std::string line_chart(const std::string& title, const std::vector<Curve>& curves, Axis y_axis = {});
std::string bar_chart(const std::string& title, const std::vector<std::pair<std::string, double>>& bars);
/// The first row is the heading.
std::string table(const std::vector<std::vector<std::string>>& rows);
std::string heading(const std::string& text);
std::string paragraph(const std::string& text);

// These two take HTML made above.
std::string grid(const std::string& charts);
std::string page(const std::string& title, const std::string& body);

}  // namespace halftone::train::html
