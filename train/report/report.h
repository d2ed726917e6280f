// report.html, for one run or a comparison of several.
#pragma once

#include <halftone/amp/amp.h>
#include <halftone/core/memory_report.h>

#include "train/run/run_folder.h"
#include "train/tasks/scores.h"

namespace halftone::train {

struct Outcome {
  Record result;
  History history;
  MemoryReport memory;
  Headline headline;
  std::string noun = "images";
  Record scores = Record::object();  ///< The latest, in full.
  Record best;                       ///< The best entry of History::epochs; null until there is one.
};

/// `status` says how far the run has come. `mistakes` is HTML from mistakes_section().
std::string run_report(const Outcome& run, const Record& settings, const std::string& status,
                       const std::string& mistakes);
std::string comparison_report(const std::vector<Outcome>& runs);

/// A heading and a row for each result.
std::vector<std::vector<std::string>> comparison_table(const std::vector<Record>& results, const Headline& headline);
/// The `event` key of an entry of History::events.
const char* event_name(AmpEvent::Kind kind);
/// Describes such an entry in words.
std::string event_text(const Record& event);

}  // namespace halftone::train
