// The commands that make and use runs.
#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/console.h"

namespace halftone::cli {
namespace {

using train::number_in;
using train::Record;

std::string other_precisions(const Record& result) {
  std::string text;
  for (const auto& [key, name] :
       {std::pair{"box_ap50", "box AP50"}, {"mask_ap", "mask AP"}, {"mask_ap50", "mask AP50"}}) {
    if (result.contains(key)) text += fmt::format(", {} {:.2f}%", name, number_in(result, key));
  }
  return text;
}

std::string score_text(const Record& result) {
  const train::Metric metric = train::metric_in(result);
  const bool is_few_shot = result.contains("ways");
  const std::string episodes =
      is_few_shot ? fmt::format("{}-way {}-shot ", text_of(result["ways"]), text_of(result["shots"])) : "";
  return fmt::format("{} at {}: {}{} {:.2f}%{} and loss {:.4f} on {} {} {}", text_of(result["model"]),
                     text_of(result["amp"]), episodes, metric.name, number_in(result, metric.key),
                     other_precisions(result), number_in(result, "loss"), text_of(result["samples"]),
                     text_of(result["split"]), is_few_shot ? "queries" : "images");
}

std::string result_text(const Record& result) {
  const std::string run = text_of(result["run"]);
  const std::string resume = result["finished"] == true ? "" : ". Go on with `halftone train --resume` and that folder";
  if (result.contains("signal"))
    return fmt::format("Interrupted after {} steps. Saved in {}{}", text_of(result["steps"]), run, resume);
  return fmt::format("{}, after {} steps ({} skipped) in {:.2f} s. Saved in {}{}", score_text(result),
                     text_of(result["steps"]), text_of(result["skipped_steps"]), number_in(result, "seconds"), run,
                     resume);
}

void print_result(const Record& result, const std::string& text) {
  if (result.contains("class_iou")) print_table(train::class_table(result));
  print_line(text);
}

void print_objects(const Record& result) {
  print_line(fmt::format("{}: {} object(s)  (wrote {})", text_of(result["image"]), result["objects"].size(),
                         text_of(result["overlay"])));
  for (const Record& each : result["objects"]) {
    const std::vector<double> box = each["box"];
    print_line(fmt::format("  {} {:.1f}%  from ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})", text_of(each["class"]),
                           number_in(each, "score"), box[0], box[1], box[2], box[3]));
  }
}

/// A shell's status for a process that a signal ended.
int status_of(const Record& result) { return result.contains("signal") ? 128 + result["signal"].get<int>() : 0; }

}  // namespace

int train_command(const train::TrainOptions& options, bool json) {
  Console console;
  const Record result = train::train_model(options, console.observer(json)).result;
  console.clear_bar();
  json ? print_line(train::to_text(result)) : print_result(result, result_text(result));
  return status_of(result);
}

int compare_command(const train::TrainOptions& options, bool json) {
  Console console;
  std::vector<Record> results;
  const std::string report = train::compare_levels(options, console.observer(false), [&](const Record& result) {
    results.push_back(result);
    if (json) print_line(train::to_text(result));
  });
  console.clear_bar();
  if (!json) print_table(train::comparison_table(results));
  console.line("The curves are in " + report);
  const bool failed =
      std::any_of(results.begin(), results.end(), [](const Record& result) { return result.contains("error"); });
  return std::max(status_of(results.back()), failed ? 1 : 0);
}

int eval_command(const train::EvalOptions& options, bool json) {
  Console console;
  const Record result = train::evaluate_run(options, [&](const std::string& text) { console.warn(text); });
  json ? print_line(train::to_text(result)) : print_result(result, score_text(result));
  return 0;
}

int predict_command(const train::PredictOptions& options, bool json) {
  int status = 0;
  train::predict(options, [&](const Record& result) {
    if (json) print_line(train::to_text(result));
    if (result.contains("error")) {
      Console().line("halftone: " + text_of(result["error"]));
      status = 1;
    } else if (!json && result.contains("objects")) {
      print_objects(result);
    } else if (!json) {
      std::string line = text_of(result["image"]) + ":";
      for (const Record& each : result["classes"])
        line += fmt::format("  {} {:.1f}%", text_of(each["class"]), number_in(each, "score"));
      if (result.contains("overlay"))
        line += fmt::format("  (wrote {} and {})", text_of(result["labels"]), text_of(result["overlay"]));
      print_line(line);
    }
  });
  return status;
}

}  // namespace halftone::cli
