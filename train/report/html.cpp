#include "train/report/html.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "data/files/utf8.h"

namespace halftone::train::html {
namespace {

/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
constexpr std::array kColours{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"};

constexpr double kWidth = 480;
constexpr double kHeight = 250;
constexpr double kLeft = 62;
constexpr double kRight = kWidth - 20;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 36;

constexpr const char* kStyle = R"(
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 1040px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
.grid { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 400px), 1fr)); gap: 1.5em; margin: 1.5em 0; }
figure { margin: 0; }
figcaption span { margin-left: .9em; font-size: 13px; white-space: nowrap; }
svg { width: 100%; font-size: 12px; fill: currentColor; }
svg line { stroke: #8884; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
th, td { padding: .25em 1.5em .25em 0; text-align: left; border-bottom: 1px solid #8884; }
.matrix th, .matrix td { padding: .3em .6em; text-align: right; border: 1px solid #8882; font-size: 13px; }
.matrix tr:first-child th { writing-mode: vertical-rl; text-align: right; }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, 128px); gap: 1.2em; font-size: 13px; line-height: 1.3; }
.gallery img { width: 128px; height: 128px; object-fit: contain; image-rendering: pixelated; }
)";

std::string escaped(const std::string& text) {
  std::string safe;
  for (const char letter : detail::as_utf8(text)) {
    const bool is_special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    safe += is_special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return safe;
}

std::string in_base64(const std::string& bytes) {
  std::string text(4 * (bytes.size() / 3 + 1) + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size())));
  return text;
}

/// An axis that ends on round numbers.
struct Scale {
  double low = INFINITY;
  double high = -INFINITY;
  double step = 1;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  void round_off(bool whole_steps) {
    if (!(low <= high)) low = high = 0;
    const double rough = (high > low ? high - low : (high != 0 ? std::abs(high) : 1) / 4) / 5;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    if (whole_steps) step = std::ceil(step);
    const double margin = high > low ? 0 : step;
    const double lowest = low >= 0 ? 0 : -INFINITY;
    low = std::max(std::floor(low / step) * step - margin, lowest);
    high = std::ceil(high / step) * step + margin;
  }
  std::vector<double> ticks() const {
    std::vector<double> all;
    for (auto i = std::llround(low / step); i <= std::llround(high / step); ++i)
      all.push_back(static_cast<double>(i) * step);
    return all;
  }
  double place(double value, double from, double to) const { return from + (to - from) * (value - low) / (high - low); }
};

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, escaped(text));
}

std::string figure(const std::string& title, const std::string& legend, double height, const std::string& shapes) {
  return fmt::format(
      "<figure><figcaption><b>{0}</b> {1}</figcaption>\n<svg role=\"img\" aria-label=\"{0}\" viewBox=\"0 0 {2} "
      "{3}\">{4}</svg></figure>\n",
      escaped(title), legend, kWidth, height, shapes);
}

}  // namespace

std::string line_chart(const std::string& title, const std::vector<Curve>& curves, const ChartOptions& options) {
  const auto height_of = [&](double value) { return options.log2 ? std::log2(value) : value; };
  Scale across;
  Scale up;
  across.include(0);
  for (const Curve& curve : curves) {
    for (const auto& [x, y] : curve.points) {
      across.include(x);
      if (std::isfinite(height_of(y))) up.include(height_of(y));
    }
  }
  across.round_off(true);
  up.round_off(options.log2);

  std::string shapes = label((kLeft + kRight) / 2, kHeight - 4, "middle", "step");
  for (const double tick : across.ticks())
    shapes += label(across.place(tick, kLeft, kRight), kBottom + 16, "middle", fmt::format("{:g}", tick));
  for (const double tick : up.ticks()) {
    const double y = up.place(tick, kBottom, kTop);
    shapes += fmt::format(R"(<line x1="{}" x2="{}" y1="{:.1f}" y2="{:.1f}"/>)", kLeft, kRight, y, y);
    shapes += label(kLeft - 6, y + 4, "end", options.log2 ? fmt::format("2^{:g}", tick) : fmt::format("{:.4g}", tick));
  }
  if (options.mark) {
    const double x = across.place(options.mark->first, kLeft, kRight);
    const bool is_on_the_right = x > (kLeft + kRight) / 2;
    shapes +=
        fmt::format(R"(<line x1="{0:.1f}" x2="{0:.1f}" y1="{1}" y2="{2}" style="stroke:#888" stroke-dasharray="4"/>)",
                    x, kTop, kBottom);
    shapes += label(x + (is_on_the_right ? -5 : 5), (kTop + kBottom) / 2 - 4, is_on_the_right ? "end" : "start",
                    options.mark->second);
  }
  std::string legend;
  for (std::size_t index = 0; index < curves.size(); ++index) {
    const char* colour = kColours[index % kColours.size()];
    std::string path;
    bool is_joined = false;
    for (const auto& [x, y] : curves[index].points) {
      const bool is_finite = std::isfinite(height_of(y));
      // "h0" adds a segment of no length, whose round cap makes an isolated point visible.
      if (is_finite)
        path += fmt::format("{}{:.1f} {:.1f}h0", is_joined ? 'L' : 'M', across.place(x, kLeft, kRight),
                            up.place(height_of(y), kBottom, kTop));
      is_joined = is_finite;
    }
    shapes += fmt::format(
        R"(<path d="{}" fill="none" stroke="{}" stroke-width="{}" stroke-linecap="round" stroke-linejoin="round"/>)",
        path, colour, curves[index].points.size() == 1 ? 7 : 2);
    if (curves.size() > 1)
      legend += fmt::format(R"(<span style="color:{}">&#9632; {}</span> )", colour, escaped(curves[index].name));
  }
  return figure(title, legend, kHeight, shapes);
}

std::string bar_chart(const std::string& title, const std::vector<std::pair<std::string, double>>& bars) {
  constexpr double kRow = 22;
  constexpr double kStart = 160;
  constexpr double kLongest = kWidth - kStart - 60;
  double largest = 1e-9;
  for (const auto& [name, value] : bars) largest = std::max(largest, value);
  std::string shapes;
  double y = 6;
  for (const auto& [name, value] : bars) {
    const double length = kLongest * value / largest;
    shapes += fmt::format(R"(<rect x="{}" y="{}" width="{:.1f}" height="{}" fill="{}"/>)", kStart, y, length, kRow - 6,
                          kColours[0]);
    shapes += label(kStart - 6, y + 12, "end", name) +
              label(kStart + length + 6, y + 12, "start", fmt::format("{:.1f}", value));
    y += kRow;
  }
  return figure(title, "", y, shapes);
}

std::string table(const std::vector<std::vector<std::string>>& rows) {
  std::string text;
  for (const auto& row : rows) {
    const char* cell = text.empty() ? "th" : "td";
    text += "<tr>";
    for (const std::string& value : row) text += fmt::format("<{0}>{1}</{0}>", cell, escaped(value));
    text += "</tr>\n";
  }
  return "<div class=\"table\"><table>\n" + text + "</table></div>\n";
}

std::string matrix(const std::vector<std::string>& names, const std::vector<std::vector<std::int64_t>>& counts) {
  std::string text = "<tr><th></th>";
  for (const std::string& name : names) text += "<th>" + escaped(name) + "</th>";
  for (std::size_t row = 0; row < counts.size(); ++row) {
    text += "</tr>\n<tr><th>" + escaped(names.at(row)) + "</th>";
    const auto total = static_cast<double>(std::accumulate(counts[row].begin(), counts[row].end(), std::int64_t{0}));
    for (std::size_t column = 0; column < counts[row].size(); ++column) {
      const std::int64_t count = counts[row][column];
      // The root makes a small share visible.
      const int opacity = count == 0 ? 0 : static_cast<int>(150 * std::sqrt(static_cast<double>(count) / total));
      text += fmt::format(R"(<td style="background:{}{:02x}">{}</td>)", row == column ? kColours[0] : kColours[4],
                          opacity, count);
    }
  }
  return "<div class=\"table\"><table class=\"matrix\">\n" + text + "</tr>\n</table></div>\n";
}

std::string gallery(const std::vector<Picture>& pictures) {
  std::string text;
  for (const auto& [png, caption] : pictures) {
    text += "<figure>";
    if (!png.empty())
      text += fmt::format(R"(<img alt="{}" src="data:image/png;base64,{}">)", escaped(caption.at(0)), in_base64(png));
    text += "<figcaption>";
    for (const std::string& line : caption) text += escaped(line) + "<br>";
    text += "</figcaption></figure>\n";
  }
  return "<div class=\"gallery\">\n" + text + "</div>\n";
}

std::string heading(const std::string& text) { return "<h2>" + escaped(text) + "</h2>\n"; }

std::string paragraph(const std::string& text) { return "<p>" + escaped(text) + "</p>\n"; }

std::string grid(const std::string& charts) { return "<div class=\"grid\">\n" + charts + "</div>\n"; }

std::string page(const std::string& title, const std::string& body) {
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<title>{0}</title>\n<style>{1}</style>\n<h1>{0}</h1>\n{2}</html>\n",
      escaped(title), kStyle, body);
}

}  // namespace halftone::train::html
