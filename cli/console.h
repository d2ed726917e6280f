// Results on standard output, and progress and notes on standard error: a bar on a terminal, and plain lines in a log.
// With several ranks, only rank 0 prints.
#pragma once

#include <string>

#include "train/base/stopwatch.h"
#include "train/loop/training.h"

namespace halftone::cli {

/// Replaces control characters, so that a file's name cannot move the cursor or forge a line.
std::string printable(std::string text);

/// Formats a value for the terminal: printable, and without a string's quotes.
std::string text_of(const train::Record& value);

void print_line(const std::string& text);
/// Prints on every rank, with the rank's number if there are several.
void print_error(const std::string& text);
/// The first column is aligned left, and the others right.
void print_table(const std::vector<std::vector<std::string>>& rows);

class Console {
 public:
  Console();
  ~Console() { clear_bar(); }
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  void line(const std::string& text);
  void warn(const std::string& text) { line("warning: " + text); }
  void progress(const train::Progress& progress);
  void clear_bar();
  /// Shows a run on this console, and with `json_epochs` prints each epoch's record too.
  train::TrainObserver observer(bool json_epochs);

 private:
  bool is_terminal_;
  bool shows_bar_ = false;
  train::Stopwatch since_line_;
};

}  // namespace halftone::cli
