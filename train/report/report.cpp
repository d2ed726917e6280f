#include "train/report/report.h"

#include <fmt/core.h>

#include "core/device/memory.h"
#include "train/report/classes.h"
#include "train/report/html.h"

namespace halftone::train {
namespace {

using Bars = std::vector<std::pair<std::string, double>>;

html::Curve curve_of(const std::string& name, const std::vector<Record>& records, const std::string& key) {
  html::Curve curve{name, {}};
  for (const Record& record : records) {
    if (record.contains(key)) curve.points.emplace_back(number_in(record, "steps"), number_in(record, key.c_str()));
  }
  return curve;
}

Bars bars_of(const std::vector<MemoryReport::Part>& parts) {
  constexpr std::size_t kMostBars = 10;
  Bars bars;
  for (const auto& [name, bytes] : parts) {
    if (bars.size() < kMostBars) bars.emplace_back(name.empty() ? "(outside the layers)" : name, detail::in_mib(bytes));
  }
  return bars;
}

/// "Accuracy`place`, %".
std::string title_of(const Headline& headline, const std::string& place) {
  std::string title = headline.name + place + (headline.is_percent ? ", %" : "");
  // A name such as mIoU keeps its own capitals.
  if (std::islower(static_cast<unsigned char>(title[1])) != 0)
    title[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(title[0])));
  return title;
}

std::string level_of(const Record& result) {
  return plain_text(result.at("amp")) + " " + plain_text(result.at("dtype"));
}

std::string where_of(const Record& result) {
  return fmt::format("On {}, with {}.", plain_text(result.at("gpu")), plain_text(result.at("data")));
}

/// The loss and the headline score of each split, with a mark at the best epoch.
std::string score_charts(const Outcome& run) {
  const std::string split = plain_text(run.result.at("split"));
  const bool has_both = split != "val" && run.result.at("best_split") == "val";
  const auto with_splits = [&](std::vector<html::Curve> curves, const std::string& key) {
    curves.push_back(curve_of(split + " " + run.noun, run.history.epochs, key));
    if (has_both) curves.push_back(curve_of("val " + run.noun, run.history.epochs, "val_" + key));
    return curves;
  };
  html::ChartOptions marked;
  if (!run.best.is_null())
    marked.mark = {number_in(run.best, "steps"), "best: epoch " + plain_text(run.best.at("epoch"))};
  std::string losses =
      html::line_chart("Loss", with_splits({curve_of("training", run.history.points, "train_loss")}, "loss"), marked);
  if (run.headline.key == "loss") return losses;
  const std::string place = has_both ? "" : fmt::format(" on the {} {}", split, run.noun);
  return losses + html::line_chart(title_of(run.headline, place), with_splits({}, run.headline.key), marked);
}

std::string best_paragraph(const Outcome& run) {
  if (run.best.is_null()) return {};
  const std::string split = plain_text(run.result.at("best_split"));
  const std::string key = (split == "val" ? "val_" : "") + run.headline.key;
  return html::paragraph(
      fmt::format("The best epoch is {}, with {} {} on the {} {}. Its weights are in best.safetensors.",
                  plain_text(run.best.at("epoch")), run.headline.name,
                  run.headline.text_of(number_in(run.best, key.c_str())), split, run.noun));
}

std::string events_section(const std::vector<Record>& events) {
  constexpr std::size_t kMostShown = 100;
  std::string text = html::heading("Loss scale events");
  if (events.empty()) return text + html::paragraph("None: no step was skipped, and the scale did not change.");
  const std::size_t first = events.size() - std::min(events.size(), kMostShown);
  if (first > 0) text += html::paragraph(fmt::format("The latest {} of {}.", kMostShown, events.size()));
  std::vector<std::vector<std::string>> rows{{"step", "event"}};
  for (std::size_t i = first; i < events.size(); ++i)
    rows.push_back({plain_text(events[i].at("steps")), event_text(events[i])});
  return text + html::table(rows);
}

}  // namespace

const char* event_name(AmpEvent::Kind kind) {
  switch (kind) {
    case AmpEvent::Kind::Overflow: return "overflow";
    case AmpEvent::Kind::BadLoss: return "bad_loss";
    case AmpEvent::Kind::ScaleRaised: return "scale_raised";
    case AmpEvent::Kind::Pinned: return "pinned";
    case AmpEvent::Kind::Saturated: return "saturated";
  }
  __builtin_unreachable();
}

std::string event_text(const Record& event) {
  const Record& kind = event.at("event");
  const double scale = number_in(event, "loss_scale");
  if (kind == "overflow")
    return fmt::format("skipped, because a gradient was not finite; the loss scale is {:g}", scale);
  if (kind == "bad_loss") return "skipped, because the loss was not finite";
  if (kind == "scale_raised") return fmt::format("the loss scale rose to {:g}", scale);
  if (kind == "saturated") return fmt::format("layer {} keeps outgrowing its FP8 scale", plain_text(event.at("layer")));
  if (kind != "pinned") return plain_text(kind);
  return fmt::format("layer {} overflowed FP16, and is kept in FP32 from here on", plain_text(event.at("layer")));
}

std::vector<std::vector<std::string>> comparison_table(const std::vector<Record>& results, const Headline& headline) {
  std::vector<std::vector<std::string>> rows{{"level", "step ms", "data ms", "compute ms", "peak MiB", "skipped",
                                              "loss", headline.name + (headline.is_percent ? " %" : "")}};
  for (const Record& result : results) {
    const auto cell = [&](const char* key, int decimals) {
      const double value = number_in(result, key);
      return std::isnan(value) ? "-" : fmt::format("{:.{}f}", value, decimals);
    };
    rows.push_back({level_of(result), cell("step_ms", 2), cell("data_ms", 2), cell("compute_ms", 2),
                    cell("peak_mib", 0), cell("skipped_steps", 0), cell("loss", 4),
                    cell(headline.key.c_str(), headline.is_percent ? 2 : 4)});
  }
  if (headline.key == "loss") {
    for (std::vector<std::string>& row : rows) row.pop_back();
  }
  return rows;
}

std::string run_report(const Outcome& run, const Record& settings, const std::string& status,
                       const std::string& mistakes) {
  const History& history = run.history;
  std::string charts = score_charts(run) + html::line_chart("Learning rate", {curve_of("", history.points, "lr")}) +
                       html::line_chart("Loss scale", {curve_of("", history.points, "loss_scale")}, {.log2 = true});
  if (run.memory.peak_bytes > 0) {
    charts += html::bar_chart(fmt::format("Memory at a step's peak: {:.0f} MiB", detail::in_mib(run.memory.peak_bytes)),
                              bars_of(run.memory.categories)) +
              html::bar_chart("The largest activations, MiB", bars_of(run.memory.layers));
  }
  std::string classes = classes_section(run.scores);
  if (!classes.empty()) {
    classes = html::heading("Classes") +
              html::paragraph(fmt::format("The latest weights that were scored, on the {} {}.",
                                          plain_text(run.result.at("split")), run.noun)) +
              classes;
  }
  std::vector<std::vector<std::string>> rows{{"setting", "value"}};
  for (const auto& [key, value] : settings.items()) rows.push_back({key, plain_text(value)});
  return html::page(plain_text(run.result.at("model")) + " at " + level_of(run.result),
                    html::paragraph(status + " " + where_of(run.result)) +
                        html::table(comparison_table({run.result}, run.headline)) + best_paragraph(run) +
                        html::grid(charts) + classes + mistakes + events_section(history.events) +
                        html::heading("Settings") + html::table(rows));
}

std::string comparison_report(const std::vector<Outcome>& runs) {
  std::vector<Record> results;
  std::string failures;
  for (const Outcome& run : runs) {
    results.push_back(run.result);
    if (run.result.contains("error"))
      failures += html::paragraph(level_of(run.result) + " failed. " + plain_text(run.result.at("error")));
  }
  const auto curves = [&](std::vector<Record> History::*list, const char* key) {
    std::vector<html::Curve> all;
    for (const Outcome& run : runs) all.push_back(curve_of(level_of(run.result), run.history.*list, key));
    return all;
  };
  const auto bars = [&](const char* key) {
    Bars all;
    for (const Record& result : results) {
      if (!std::isnan(number_in(result, key))) all.emplace_back(level_of(result), number_in(result, key));
    }
    return all;
  };
  const Headline& headline = runs.at(0).headline;
  const std::string charts = html::bar_chart("Step time, ms", bars("step_ms")) +
                             html::bar_chart("Peak memory, MiB", bars("peak_mib")) +
                             html::line_chart("Training loss", curves(&History::points, "train_loss")) +
                             html::line_chart(title_of(headline, ""), curves(&History::epochs, headline.key.c_str())) +
                             html::line_chart("Loss scale", curves(&History::points, "loss_scale"), {.log2 = true}) +
                             html::line_chart("Learning rate", curves(&History::points, "lr"));
  return html::page(plain_text(results.at(0).at("model")) + " at each precision level",
                    html::paragraph(where_of(results[0])) + html::table(comparison_table(results, headline)) +
                        failures + html::grid(charts));
}

}  // namespace halftone::train
