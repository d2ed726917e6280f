// The commands that make and use runs.
#include <fmt/core.h>

#include "cli/commands.h"
#include "train/report/classes.h"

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

std::string score_text(const train::Outcome& outcome) {
  const Record& result = outcome.result;
  const train::Headline& headline = outcome.headline;
  const bool is_few_shot = result.contains("ways");
  std::string scores =
      is_few_shot ? fmt::format("{}-way {}-shot ", text_of(result["ways"]), text_of(result["shots"])) : "";
  if (headline.key != "loss") {
    scores += fmt::format("{} {}{} and ", printable(headline.name),
                          headline.text_of(number_in(result, headline.key.c_str())), other_precisions(result));
  }
  return fmt::format("{} at {}{}: {}loss {:.4f} on {} {} {}", text_of(result["model"]), text_of(result["amp"]),
                     result.value("dtype", "") == "fp8" ? " (fp8)" : "", scores, number_in(result, "loss"),
                     text_of(result["samples"]), text_of(result["split"]), is_few_shot ? "queries" : outcome.noun);
}

std::string result_text(const train::Outcome& outcome) {
  const Record& result = outcome.result;
  const std::string run = text_of(result["run"]);
  const std::string resume =
      result["finished"] == true ? "" : fmt::format(". Go on with `{} train --resume` and that folder", program_name());
  if (result.contains("signal"))
    return fmt::format("Interrupted after {} steps. Saved in {}{}", text_of(result["steps"]), run, resume);
  std::string best = result["stopped_early"] == true ? "It stopped early. " : "";
  if (result.contains("best_epoch") && (result["epochs"] != 1)) {
    best += fmt::format("The best epoch is {}, with {} {} on the {} {}. ", text_of(result["best_epoch"]),
                        printable(outcome.headline.name), outcome.headline.text_of(number_in(result, "best_score")),
                        text_of(result["best_split"]), outcome.noun);
  }
  return fmt::format("{}, after {} steps ({} skipped) in {:.2f} s. {}Saved in {}{}", score_text(outcome),
                     text_of(result["steps"]), text_of(result["skipped_steps"]), number_in(result, "seconds"), best,
                     run, resume);
}

void print_result(const Record& result, const std::string& text) {
  if (result.contains("class_iou")) print_table(train::class_table(result, {"class_iou"}));
  print_line(text);
}

std::string prediction_text(const Record& result) {
  constexpr std::size_t kMostValuesShown = 16;
  std::string line =
      text_of(result["image"]) + (result.contains("sample") ? "[" + text_of(result["sample"]) + "]:" : ":");
  for (const Record& each : result.value("classes", Record::array()))
    line += fmt::format("  {} {:.1f}%", text_of(each["class"]), number_in(each, "score"));
  const std::vector<double> values = result.value("values", std::vector<double>());
  for (const double value : std::span(values).first(std::min(values.size(), kMostValuesShown)))
    line += fmt::format("  {:.6g}", value);
  if (values.size() > kMostValuesShown) line += fmt::format("  ... (--json lists all {})", values.size());
  if (!result.contains("overlay")) return line;
  return line + fmt::format("  (wrote {}{})", result.contains("labels") ? text_of(result["labels"]) + " and " : "",
                            text_of(result["overlay"]));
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
  const train::Outcome outcome = train::train_model(options, console.observer(json));
  const Record& result = outcome.result;
  console.clear_bar();
  json ? print_line(train::to_text(result)) : print_result(result, result_text(outcome));
  return status_of(result);
}

int compare_command(const train::TrainOptions& options, bool json) {
  Console console;
  std::vector<Record> results;
  std::exception_ptr unprinted;
  const std::string report = train::compare_levels(options, console.observer(false), [&](const Record& result) {
    results.push_back(result);
    // A result that cannot be printed fails the command, but only after the other levels have trained.
    try {
      if (json) print_line(train::to_text(result));
    } catch (const Error&) {
      unprinted = std::current_exception();
    }
  });
  console.clear_bar();
  if (unprinted) std::rethrow_exception(unprinted);
  if (!json) print_table(train::comparison_table(results, options.model_recipe().task->headline()));
  console.line("The curves are in " + report);
  const bool failed =
      std::any_of(results.begin(), results.end(), [](const Record& result) { return result.contains("error"); });
  return std::max(status_of(results.back()), failed ? 1 : 0);
}

int eval_command(const train::EvalOptions& options, bool json) {
  Console console;
  const train::Outcome outcome = train::evaluate_run(options, console.observer(false));
  const Record& result = outcome.result;
  console.clear_bar();
  const std::string step = result.contains("steps") ? ", with the weights after step " + text_of(result["steps"]) : "";
  json ? print_line(train::to_text(result)) : print_result(result, score_text(outcome) + step);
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
      print_line(prediction_text(result));
    }
  });
  return status;
}

}  // namespace halftone::cli
