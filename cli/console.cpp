#include "cli/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "core/comm/collective.h"
#include "train/tasks/task.h"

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

std::string epoch_text(const train::Record& epoch) {
  const auto number = [&](const char* key) { return train::number_in(epoch, key); };
  const train::Metric metric = train::metric_in(epoch);
  return fmt::format("epoch {}  train loss {:.4f}  loss {:.4f}  {} {:.2f}%  scale {:g}  skipped {}  {:.2f} s",
                     text_of(epoch["epoch"]), number("train_loss"), number("loss"), metric.name, number(metric.key),
                     number("loss_scale"), text_of(epoch["skipped_steps"]),
                     number("train_seconds") + number("eval_seconds"));
}

}  // namespace

std::string printable(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char letter) { return letter < 0x20 || letter == 0x7F; }, '?');
  return text;
}

std::string text_of(const train::Record& value) { return printable(train::plain_text(value)); }

void print_line(const std::string& text) {
  if (!train::is_leader()) return;
  fmt::print("{}\n", text);
  std::fflush(stdout);
}

void print_error(const std::string& text) {
  const std::string rank = detail::joined_size() > 1 ? fmt::format("rank {}: ", detail::joined_rank()) : "";
  std::fprintf(stderr, "halftone: %s%s\n", text.starts_with(rank) ? "" : rank.c_str(), text.c_str());
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows.at(0).size());
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  for (const auto& row : rows) {
    std::string line = fmt::format("{:<{}}", row[0], widths[0]);
    for (std::size_t column = 1; column < row.size(); ++column)
      line += fmt::format("{:>{}}", row[column], widths[column] + 3);
    print_line(printable(line));
  }
}

train::TrainObserver Console::observer(bool json_epochs) {
  return {.note = [this](const std::string& text) { line(text); },
          .warn = [this](const std::string& text) { warn(text); },
          .progress = [this](const train::Progress& now) { progress(now); },
          .epoch_done =
              [this, json_epochs](const train::Record& epoch) {
                line(epoch_text(epoch));
                if (json_epochs) print_line(train::to_text(epoch));
              }};
}

Console::Console() : is_terminal_(train::is_leader() && can_redraw()) {}

void Console::clear_bar() {
  if (shows_bar_) std::fputs(kEraseLine, stderr);
  shows_bar_ = false;
}

void Console::line(const std::string& text) {
  if (!train::is_leader()) return;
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
