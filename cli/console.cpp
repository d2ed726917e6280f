#include "cli/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace halftone::cli {
namespace {

constexpr double kSecondsBetweenLogLines = 10;
constexpr const char* kEraseLine = "\r\033[K";

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string clock_text(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole >= 3600) return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
  return fmt::format("{}:{:02}", whole / 60, whole % 60);
}

}  // namespace

std::string printable(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char letter) { return letter < 0x20 || letter == 0x7F; }, '?');
  return text;
}

Console::Console() : is_terminal_(can_redraw()) {}

void Console::clear_bar() {
  if (shows_bar_) std::fputs(kEraseLine, stderr);
  shows_bar_ = false;
}

void Console::line(const std::string& text) {
  clear_bar();
  fmt::print(stderr, "{}\n", printable(text));
  since_line_ = {};
}

void Console::progress(const train::Progress& p) {
  const std::string head = fmt::format("epoch {}/{}", p.epoch, p.epochs);
  const std::string tail = fmt::format("loss {:.4f}  {:.0f} images/s  scale {:g}  {} left", p.loss, p.images_per_second,
                                       p.loss_scale, clock_text(p.seconds_left));
  if (!is_terminal_) {
    if (since_line_.seconds() >= kSecondsBetweenLogLines)
      line(fmt::format("{}  step {}/{}  {}", head, p.step, p.steps, tail));
    return;
  }
  // A line that wraps could not be erased.
  const auto width = static_cast<std::int64_t>(terminal_width()) - 1;
  const std::int64_t cells = std::clamp<std::int64_t>(width - std::ssize(head) - std::ssize(tail) - 4, 0, 40);
  const std::int64_t filled = cells * p.step / p.steps;
  const std::string text =
      fmt::format("{} [{}{}] {}", head, std::string(filled, '#'), std::string(cells - filled, '.'), tail);
  fmt::print(stderr, "{}{}", kEraseLine, text.substr(0, width));
  shows_bar_ = true;
}

}  // namespace halftone::cli
