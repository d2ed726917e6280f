#include "train/console/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "core/base/files.h"
#include "core/comm/collective.h"
#include "data/files/utf8.h"

namespace halftone::train {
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

std::string epoch_text(const Record& epoch, const Headline& headline) {
  const auto number = [&](const std::string& key) { return number_in(epoch, key.c_str()); };
  std::string scores;
  const auto add = [&](const std::string& prefix, const char* label) {
    if (!epoch.contains(prefix + "loss")) return;
    scores += fmt::format("  {}loss {:.4f}", label, number(prefix + "loss"));
    if (headline.key != "loss")
      scores += fmt::format("  {}{} {}", label, headline.name, headline.text_of(number(prefix + headline.key)));
  };
  // Where the validation split is the scored one, both sets of keys hold the same.
  if (number("val_loss") != number("loss") || number("val_samples") != number("samples")) add("", "");
  add("val_", "val ");
  return fmt::format("epoch {}  train loss {:.4f}{}  scale {:g}  skipped {}  {:.2f} s", text_of(epoch["epoch"]),
                     number("train_loss"), scores, number("loss_scale"), text_of(epoch["skipped_steps"]),
                     number("train_seconds") + number("eval_seconds"));
}

/// Says whether all of it was written. A failure is forgotten, since the disk may have room for the next line.
bool write_text(std::FILE* stream, const std::string& text) {
  const bool is_written = std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
  std::clearerr(stream);
  return is_written;
}

}  // namespace

std::string printable(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char letter) { return letter < 0x20 || letter == 0x7F; }, '?');
  return detail::as_utf8(text);
}

std::string text_of(const Record& value) { return printable(plain_text(value)); }

void print_line(const std::string& text) {
  if (is_leader() && !write_text(stdout, text + "\n")) throw detail::WriteError("standard output", errno);
}

void print_error(const std::string& text) {
  const std::string rank = detail::joined_size() > 1 ? fmt::format("rank {}: ", detail::joined_rank()) : "";
  std::fprintf(stderr, "halftone: %s%s\n", text.starts_with(rank) ? "" : rank.c_str(), detail::as_utf8(text).c_str());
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

TrainObserver Console::observer(bool json_epochs) {
  return {
      .note = [this](const std::string& text) { line(text); },
      .warn = [this](const std::string& text) { warn(text); },
      .progress = [this](const Progress& now) { progress(now); },
      .scoring = [this](const std::string& split, std::int64_t done, std::int64_t all) { scoring(split, done, all); },
      .epoch_done =
          [this, json_epochs](const Record& epoch, const Headline& headline) {
            line(epoch_text(epoch, headline));
            if (json_epochs && is_leader()) write_text(stdout, to_text(epoch) + "\n");
          }};
}

Console::Console() : is_terminal_(is_leader() && can_redraw()) {
  struct sigaction action {};
  ignores_closed_pipes_ = sigaction(SIGPIPE, nullptr, &action) == 0 && action.sa_handler == SIG_DFL;
  if (ignores_closed_pipes_) std::signal(SIGPIPE, SIG_IGN);
}

Console::~Console() {
  clear_bar();
  if (ignores_closed_pipes_) std::signal(SIGPIPE, SIG_DFL);
}

void Console::clear_bar() {
  if (shows_bar_) std::fputs(kEraseLine, stderr);
  shows_bar_ = false;
}

void Console::line(const std::string& text) {
  if (!is_leader()) return;
  clear_bar();
  write_text(stderr, printable(text) + "\n");
  since_line_ = {};
}

void Console::progress(const Progress& p) {
  const std::string head = fmt::format("epoch {}/{}", p.epoch, p.epochs);
  const std::string tail = fmt::format("loss {:.4f}  {:.0f} images/s  scale {:g}  {} left", p.loss, p.images_per_second,
                                       p.loss_scale, clock_text(p.seconds_left));
  if (!is_terminal_) {
    if (since_line_.seconds() >= kSecondsBetweenLogLines)
      line(fmt::format("{}  step {}/{}  {}", head, p.step, p.steps, tail));
    return;
  }
  draw_bar(head, p.step, p.steps, tail);
}

void Console::scoring(const std::string& split, std::int64_t done, std::int64_t batches) {
  constexpr double kSecondsBetweenBars = 0.5;
  const std::string head = "scoring " + printable(split);
  const std::string tail = fmt::format("batch {}/{}", done, batches);
  if (is_terminal_ && since_bar_.seconds() >= kSecondsBetweenBars) draw_bar(head, done, batches, tail);
  if (!is_terminal_ && since_line_.seconds() >= kSecondsBetweenLogLines) line(head + "  " + tail);
}

void Console::draw_bar(const std::string& head, std::int64_t done, std::int64_t all, const std::string& tail) {
  // A line that wraps could not be erased.
  const auto width = static_cast<std::int64_t>(terminal_width()) - 1;
  const std::int64_t cells = std::clamp<std::int64_t>(width - std::ssize(head) - std::ssize(tail) - 4, 0, 40);
  const std::int64_t filled = cells * done / all;
  const std::string text =
      fmt::format("{} [{}{}] {}", head, std::string(filled, '#'), std::string(cells - filled, '.'), tail);
  write_text(stderr, kEraseLine + text.substr(0, width));
  since_bar_ = {};
  shows_bar_ = true;
}

}  // namespace halftone::train
