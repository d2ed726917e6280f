// Results on standard output, and progress and notes on standard error: a bar on a terminal, and plain lines in a log.
// With several ranks, only rank 0 prints.
#pragma once

#include <string>

#include "train/base/stopwatch.h"
#include "train/loop/training.h"

namespace halftone::train {

/// Replaces control characters and bytes that are not UTF-8, so that a file's name cannot move the cursor or forge a
/// line.
std::string printable(std::string text);

/// Formats a value for the terminal: printable, and without a string's quotes.
std::string text_of(const Record& value);

/// Prints a result. Throws if it cannot be written.
void print_line(const std::string& text);
/// Prints on every rank, with the rank's number if there are several.
void print_error(const std::string& text);
/// The first column is aligned left, and the others right.
void print_table(const std::vector<std::vector<std::string>>& rows);

/// What it shows is not a result, so a line that cannot be written is dropped, and the work goes on. While one is
/// alive, a closed pipe does not end the process either.
class Console {
 public:
  Console();
  ~Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  void line(const std::string& text);
  void warn(const std::string& text) { line("warning: " + text); }
  void progress(const Progress& progress);
  void scoring(const std::string& split, std::int64_t done, std::int64_t batches);
  void clear_bar();
  /// Shows a run on this console, and with `json_epochs` prints each epoch's record too.
  TrainObserver observer(bool json_epochs);

 private:
  void draw_bar(const std::string& head, std::int64_t done, std::int64_t all, const std::string& tail);

  bool ignores_closed_pipes_ = false;
  bool is_terminal_;
  bool shows_bar_ = false;
  Stopwatch since_line_;
  Stopwatch since_bar_;
};

}  // namespace halftone::train
