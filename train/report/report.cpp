#include "train/report/report.h"

#include <fmt/core.h>

#include "core/device/memory.h"
#include "train/report/html.h"
#include "train/tasks/task.h"

namespace halftone::train {
namespace {

using Bars = std::vector<std::pair<std::string, double>>;

html::Curve curve_of(const std::string& name, const std::vector<Record>& records, const char* key) {
  html::Curve curve{name, {}};
  for (const Record& record : records) curve.points.emplace_back(number_in(record, "steps"), number_in(record, key));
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

Metric metric_of(const Record& result) { return task_for(result.at("model")).metric(); }

std::string level_of(const Record& result) {
  return plain_text(result.at("amp")) + " " + plain_text(result.at("dtype"));
}

std::string where_of(const Record& result) {
  return fmt::format("On {}, with {}.", plain_text(result.at("gpu")), plain_text(result.at("data")));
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
  if (kind != "pinned") return plain_text(kind);
  return fmt::format("layer {} overflowed FP16, and is kept in FP32 from here on", plain_text(event.at("layer")));
}

std::vector<std::vector<std::string>> comparison_table(const std::vector<Record>& results) {
  const Metric metric = metric_of(results.at(0));
  std::vector<std::vector<std::string>> rows{
      {"level", "step ms", "data ms", "compute ms", "peak MiB", "skipped", "loss", fmt::format("{} %", metric.name)}};
  for (const Record& result : results) {
    const auto cell = [&](const char* key, int decimals) {
      const double value = number_in(result, key);
      return std::isnan(value) ? "-" : fmt::format("{:.{}f}", value, decimals);
    };
    rows.push_back({level_of(result), cell("step_ms", 2), cell("data_ms", 2), cell("compute_ms", 2),
                    cell("peak_mib", 0), cell("skipped_steps", 0), cell("loss", 4), cell(metric.key, 2)});
  }
  return rows;
}

std::vector<std::vector<std::string>> class_table(const Record& result) {
  std::vector<std::vector<std::string>> rows{{"class", "IoU %"}};
  const Record& classes = result.at("class_iou");
  for (const auto& [name, value] : classes.items()) {
    const double iou = number_in(classes, name.c_str());
    rows.push_back({name, std::isnan(iou) ? "-" : fmt::format("{:.2f}", iou)});
  }
  return rows;
}

std::string run_report(const Outcome& run, const Record& settings, const std::string& status) {
  const History& history = run.history;
  const std::string split = plain_text(run.result.at("split"));
  const Metric metric = metric_of(run.result);
  std::string charts = html::line_chart("Loss", {curve_of("training", history.points, "train_loss"),
                                                 curve_of(split + " images", history.epochs, "loss")}) +
                       html::line_chart(fmt::format("{} on the {} images, %", metric.title, split),
                                        {curve_of("", history.epochs, metric.key)}) +
                       html::line_chart("Learning rate", {curve_of("", history.points, "lr")}) +
                       html::line_chart("Loss scale", {curve_of("", history.points, "loss_scale")}, {.log2 = true});
  if (run.memory.peak_bytes > 0) {
    charts += html::bar_chart(fmt::format("Memory at a step's peak: {:.0f} MiB", detail::in_mib(run.memory.peak_bytes)),
                              bars_of(run.memory.categories)) +
              html::bar_chart("The largest activations, MiB", bars_of(run.memory.layers));
  }
  const std::string classes =
      run.result.contains("class_iou") ? html::heading("Classes") + html::table(class_table(run.result)) : "";
  std::vector<std::vector<std::string>> rows{{"setting", "value"}};
  for (const auto& [key, value] : settings.items()) rows.push_back({key, plain_text(value)});
  return html::page(plain_text(run.result.at("model")) + " at " + level_of(run.result),
                    html::paragraph(status + " " + where_of(run.result)) + html::table(comparison_table({run.result})) +
                        html::grid(charts) + classes + events_section(history.events) + html::heading("Settings") +
                        html::table(rows));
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
  const Metric metric = metric_of(results.at(0));
  const std::string charts =
      html::bar_chart("Step time, ms", bars("step_ms")) + html::bar_chart("Peak memory, MiB", bars("peak_mib")) +
      html::line_chart("Training loss", curves(&History::points, "train_loss")) +
      html::line_chart(fmt::format("{}, %", metric.title), curves(&History::epochs, metric.key)) +
      html::line_chart("Loss scale", curves(&History::points, "loss_scale"), {.log2 = true}) +
      html::line_chart("Learning rate", curves(&History::points, "lr"));
  return html::page(
      plain_text(results.at(0).at("model")) + " at each precision level",
      html::paragraph(where_of(results[0])) + html::table(comparison_table(results)) + failures + html::grid(charts));
}

}  // namespace halftone::train
