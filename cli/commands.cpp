#include "cli/commands.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "cli/console.h"
#include "data/inspect.h"
#include "train/hardware.h"

namespace halftone::cli {
namespace {

using train::Record;

void print_line(const std::string& text) {
  fmt::print("{}\n", text);
  std::fflush(stdout);
}

/// Without a string's quotes.
std::string text_of(const Record& value) {
  return printable(value.is_string() ? value.get<std::string>() : train::to_text(value));
}

std::string score_text(const Record& result) {
  return fmt::format("{} at {}: accuracy {:.2f}% and loss {:.4f} on {} {} images", text_of(result["model"]),
                     text_of(result["amp"]), result["accuracy"].get<double>(), result["loss"].get<double>(),
                     text_of(result["samples"]), text_of(result["split"]));
}

std::string epoch_text(const Record& epoch) {
  const auto number = [&](const char* key) { return epoch[key].get<double>(); };
  return fmt::format("epoch {}  train loss {:.4f}  loss {:.4f}  accuracy {:.2f}%  scale {:g}  skipped {}  {:.2f} s",
                     text_of(epoch["epoch"]), number("train_loss"), number("loss"), number("accuracy"),
                     number("loss_scale"), text_of(epoch["skipped_steps"]),
                     number("train_seconds") + number("eval_seconds"));
}

/// Adds the launches up by their `key`, and prints the slowest first.
void print_profile(const Record& launches, const char* key, std::size_t most_rows) {
  struct Row {
    int count = 0;
    double milliseconds = 0;
    double floor = 0;
  };
  std::map<std::string, Row> by_key;
  for (const Record& launch : launches) {
    Row& row = by_key[launch[key]];
    ++row.count;
    row.milliseconds += launch["ms"].get<double>();
    row.floor += launch.value("floor_ms", NAN);
  }
  std::vector<std::pair<std::string, Row>> rows(by_key.begin(), by_key.end());
  std::sort(rows.begin(), rows.end(),
            [](const auto& a, const auto& b) { return a.second.milliseconds > b.second.milliseconds; });
  rows.resize(std::min(rows.size(), most_rows));
  print_line(fmt::format("  {:<56}{:>9}{:>10}{:>10}", key, "launches", "ms", "floor"));
  for (const auto& [name, row] : rows) {
    print_line(fmt::format("  {:<56}{:>9}{:>10.3f}{:>10}", name.empty() ? "(outside the layers)" : name, row.count,
                           row.milliseconds, std::isnan(row.floor) ? "" : fmt::format("{:.3f}", row.floor)));
  }
}

void print_data_report(const detail::DataReport& report) {
  constexpr std::size_t kMostClassesShown = 20;
  print_line(fmt::format("{}, images {}", report.format, report.image_shape));
  for (const detail::SplitReport& split : report.splits) {
    const auto& counts = split.class_counts;
    print_line(fmt::format("{}: {} images in {} classes", split.name, split.samples, counts.size()));
    for (std::size_t i = 0; i < std::min(counts.size(), kMostClassesShown); ++i) {
      print_line(fmt::format("  {:<24}{:>9}", printable(counts[i].first), counts[i].second));
    }
    if (counts.size() > kMostClassesShown) print_line("  ... (--json lists them all)");
  }
  for (const std::string& warning : report.warnings) print_line("warning: " + printable(warning));
  for (const std::string& problem : report.problems) print_line("problem: " + printable(problem));
}

}  // namespace

int train_command(const train::TrainOptions& options, bool json) {
  Console console;
  const Record result =
      train::train_model(options, {.note = [&](const std::string& text) { console.line(text); },
                                   .warn = [&](const std::string& text) { console.warn(text); },
                                   .progress = [&](const train::Progress& progress) { console.progress(progress); },
                                   .epoch_done =
                                       [&](const Record& epoch) {
                                         console.line(epoch_text(epoch));
                                         if (json) print_line(train::to_text(epoch));
                                       }});
  print_line(json ? train::to_text(result)
                  : fmt::format("{}, after {} steps ({} skipped) in {:.1f} s. Saved in {}", score_text(result),
                                text_of(result["steps"]), text_of(result["skipped_steps"]),
                                result["seconds"].get<double>(), text_of(result["run"])));
  return 0;
}

int eval_command(const train::EvalOptions& options, bool json) {
  Console console;
  const Record result = train::evaluate_run(options, [&](const std::string& text) { console.warn(text); });
  print_line(json ? train::to_text(result) : score_text(result));
  return 0;
}

int bench_command(const std::vector<std::string>& workloads, const train::BenchOptions& options, bool json) {
  constexpr std::size_t kMostLayersShown = 15;
  for (const std::string& workload : workloads.empty() ? train::workload_names() : workloads) {
    const Record result = train::run_workload(workload, options);
    if (json) {
      print_line(train::to_text(result));
      continue;
    }
    print_line(fmt::format("{} at {} ({}), batch {}, on {}: {} ms a step, {} MiB", workload, text_of(result["amp"]),
                           text_of(result["dtype"]), text_of(result["batch_size"]), text_of(result["gpu"]),
                           text_of(result["ms"]), text_of(result["peak_mib"])));
    if (!options.profile) continue;
    print_profile(result["launches"], "name", SIZE_MAX);
    print_line("");
    print_profile(result["launches"], "layer", kMostLayersShown);
  }
  return 0;
}

int doctor_command(bool json) {
  const Record report = train::describe_hardware();
  if (json) {
    print_line(train::to_text(report));
    return 0;
  }
  for (const auto& [key, value] : report.items()) {
    if (key != "advice") print_line(fmt::format("{:<22}{}", key, value.is_null() ? "none" : text_of(value)));
  }
  for (const Record& advice : report["advice"]) print_line("\n" + text_of(advice));
  return 0;
}

int data_check_command(const std::string& path, bool json) {
  const detail::DataReport report = detail::inspect_dataset(path);
  if (json) {
    Record splits = Record::object();
    for (const detail::SplitReport& split : report.splits) {
      Record counts = Record::object();
      for (const auto& [name, count] : split.class_counts) counts[name] = counts.value(name, std::int64_t{0}) + count;
      splits[split.name] = {{"samples", split.samples}, {"class_counts", counts}};
    }
    print_line(train::to_text({{"format", report.format},
                               {"image_shape", report.image_shape},
                               {"splits", splits},
                               {"warnings", report.warnings},
                               {"problems", report.problems}}));
  } else {
    print_data_report(report);
  }
  if (report.problems.empty()) return 0;
  Console().line(
      fmt::format("halftone: {} image(s) cannot be read. The first: {}", report.problems.size(), report.problems[0]));
  return 1;
}

}  // namespace halftone::cli
