// Progress and notes on standard error: a bar on a terminal, and plain lines in a log.
#pragma once

#include <string>

#include "train/stopwatch.h"
#include "train/training.h"

namespace halftone::cli {

/// Replaces control characters, so that a file's name cannot move the cursor or forge a line.
std::string printable(std::string text);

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

 private:
  bool is_terminal_;
  bool shows_bar_ = false;
  train::Stopwatch since_line_;
};

}  // namespace halftone::cli
