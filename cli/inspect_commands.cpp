// The commands that measure and explain.
#include <fmt/ranges.h>
#include <halftone/core/profile.h>

#include <algorithm>
#include <map>

#include "cli/bench/scaling.h"
#include "cli/commands.h"
#include "cli/doctor/hardware.h"
#include "core/device/memory.h"

namespace halftone::cli {
namespace {

using train::Record;

Record record_of(const ValueRange& range) {
  return {{"count", range.count},
          {"lowest", range.lowest},
          {"highest", range.highest},
          {"not_finite", range.not_finite},
          {"zeros", range.zeros},
          {"subnormal", range.subnormal},
          {"underflowing", range.underflowing}};
}

Record mib_by_name(const std::vector<MemoryReport::Part>& parts) {
  Record record = Record::object();
  for (const auto& [name, bytes] : parts) record[name] = detail::in_mib(bytes);
  return record;
}

/// Prints a table with a column for each AMP level.
void print_memory(const std::vector<Record>& levels) {
  constexpr std::size_t kMostLayersShown = 5;
  const std::vector<std::int64_t> input = levels[0]["input_shape"];
  const std::int64_t classes = levels[0]["classes"];
  print_line(fmt::format("Planned for inputs of {}{}.", fmt::join(input, "x"),
                         classes > 0 ? fmt::format(" and {} classes", classes) : ""));
  std::vector<std::vector<std::string>> rows{
      {fmt::format("{}, batch {}, MiB", text_of(levels[0]["model"]), text_of(levels[0]["batch_size"]))}};
  for (const Record& level : levels) rows[0].push_back(text_of(level["amp"]) + " " + text_of(level["dtype"]));
  const auto add_row = [&](const std::string& title, const char* group, const std::string& key, int decimals) {
    rows.push_back({title});
    for (const Record& level : levels) {
      rows.back().push_back(
          fmt::format("{:.{}f}", (group != nullptr ? level[group] : level).value(key, 0.0), decimals));
    }
  };
  for (const auto& [category, mib] : levels[0]["categories"].items()) {
    add_row(category, "categories", category, 1);
    const std::size_t end = rows.size() + (category == "activations" ? kMostLayersShown : 0);
    for (const auto& [layer, size] : levels.back()["layers"].items()) {
      if (rows.size() < end) add_row("  " + (layer.empty() ? "(outside the layers)" : layer), "layers", layer, 1);
    }
  }
  add_row("peak", nullptr, "peak_mib", 1);
  if (levels[0].contains("fit_mib"))
    add_row(fmt::format("largest batch in {:.0f} MiB", levels[0].value("fit_mib", 0.0)), nullptr, "largest_batch", 0);
  print_table(rows);
}

void print_profile(const Record& launches) {
  Profile whole;
  for (const Record& entry : launches) {
    Profile::Launch& launch = whole.launches.emplace_back();
    launch.name = entry["name"];
    launch.layer = entry["layer"];
    launch.milliseconds = entry["ms"];
    launch.floor_milliseconds = entry.value("floor_ms", 0.0);
    launch.bytes = entry["bytes"];
  }
  print_line(to_string(whole));
}

}  // namespace

int numerics_command(const train::TrainOptions& options, bool json) {
  Console console;
  const NumericsReport report = train::inspect_numerics(options, console.observer(false));
  if (!json) {
    const std::string table = to_string(report);
    print_line(table.substr(0, table.find_last_not_of('\n') + 1));
    return 0;
  }
  Record result{
      {"model", options.model}, {"amp", train::name_of(options.execution.level)}, {"loss_scale", report.loss_scale}};
  for (const NumericsReport::Op& op : report.ops) {
    result["ops"].push_back({{"layer", op.layer},
                             {"op", op.name},
                             {"dtype", name_of(op.dtype)},
                             {"output", record_of(op.output)},
                             {"gradient", record_of(op.gradient)}});
  }
  for (const NumericsReport::Parameter& each : report.parameters) {
    result["parameters"].push_back({{"name", each.name},
                                    {"dtype", name_of(each.dtype)},
                                    {"frozen", each.frozen},
                                    {"gradient", record_of(each.gradient)},
                                    {"changed", each.changed ? Record(*each.changed) : Record()}});
  }
  for (const NumericsReport::Fp8Layer& layer : report.fp8_layers) {
    result["fp8_layers"].push_back({{"layer", layer.name},
                                    {"choice", name_of(layer.choice)},
                                    {"output_error", layer.output_error},
                                    {"input_gradient_error", layer.input_gradient_error},
                                    {"weight_gradient_error", layer.weight_gradient_error},
                                    {"loss_error", layer.loss_error},
                                    {"saturated", layer.saturated},
                                    {"underflowing", layer.underflowing}});
  }
  print_line(train::to_text(result));
  return 0;
}

int memory_command(train::TrainOptions options, std::optional<std::int64_t> fit_bytes, bool at_every_level, bool json) {
  const train::RunConfig config = train::config_to_plan(options, [](const std::string& text) { Console().warn(text); });
  train::Execution& execution = options.execution;
  std::vector<Record> results;
  std::vector<std::pair<Level, bool>> columns{{execution.level, execution.fp8}};
  if (at_every_level) {
    columns = {{Level::O0, false}, {Level::O1, false}, {Level::O2, false}, {Level::O3, false}};
    if (execution.half == DType::Float16) columns.emplace_back(Level::O2, true);
  }
  for (const auto& [level, fp8] : columns) {
    execution.level = level;
    execution.fp8 = fp8;
    const train::MemoryEstimate estimate = train::estimate_memory(options, config, fit_bytes);
    Record result{{"model", options.model},
                  {"amp", train::name_of(level)},
                  {"dtype", execution.dtype_name()},
                  {"batch_size", estimate.inputs.front()},
                  {"input_shape", Shape(estimate.inputs.begin() + 1, estimate.inputs.end())},
                  {"classes", estimate.classes},
                  {"peak_mib", detail::in_mib(estimate.report.peak_bytes)},
                  {"categories", mib_by_name(estimate.report.categories)},
                  {"layers", mib_by_name(estimate.report.layers)}};
    if (fp8) result["fp8_share"] = train::rounded(estimate.report.fp8_share, 3);
    if (fit_bytes)
      result.update({{"fit_mib", detail::in_mib(*fit_bytes)}, {"largest_batch", estimate.largest_batch.value_or(0)}});
    if (json) print_line(train::to_text(result));
    results.push_back(std::move(result));
  }
  if (!json) print_memory(results);
  return 0;
}

int bench_command(const std::vector<std::string>& workloads, const train::BenchOptions& options, bool json) {
  for (const std::string& workload : workloads.empty() ? train::workload_names() : workloads) {
    const std::vector<Record> results = options.inference
                                            ? train::run_inference(workload, options)
                                            : std::vector<Record>(1, train::run_workload(workload, options));
    if (results.empty() && !workloads.empty())
      detail::fail("--inference", "is for models, and {} is one layer", workload);
    for (const Record& result : results) {
      const std::string time = options.inference
                                   ? fmt::format("{} ms of latency, {} images a second", text_of(result["latency_ms"]),
                                                 text_of(result["images_per_second"]))
                                   : text_of(result["ms"]) + " ms a step";
      print_line(json ? train::to_text(result)
                      : fmt::format("{} at {} ({}), batch {}, on {}: {}, {} MiB", workload, text_of(result["amp"]),
                                    text_of(result["dtype"]), text_of(result["batch_size"]), text_of(result["gpu"]),
                                    time, text_of(result["peak_mib"])));
      if (options.profile && !json) print_profile(result["launches"]);
    }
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

int doctor_job_command(const std::string& workload, const train::BenchOptions& options, bool json) {
  // Each finding is shown as it comes, so that a later failure leaves the earlier ones.
  const auto say = [&](const std::string& text) { json ? Console().line(text) : print_line(text); };
  Record report = train::describe_job();
  say(fmt::format("{} ranks have met, on {} machine(s). Rank 0 works on {}, and each has at least {} thread(s).",
                  text_of(report["ranks"]), text_of(report["machines"]), text_of(report["gpu"]),
                  text_of(report["cpu_threads"])));
  const double difference = train::compare_with_one_rank();
  say(fmt::format("A small model with SyncBN matches one rank's, to {:.1e}.", difference));
  const train::Link link = train::measure_link();
  say(fmt::format("An all-reduce takes {:.1f} us, and moves {:.3g} GB/s through each rank.", link.latency_us,
                  link.gb_per_second));
  report.update({{"sync_bn_difference", difference},
                 {"latency_us", train::rounded(link.latency_us, 1)},
                 {"link_gb_per_second", train::rounded(link.gb_per_second, 4)}});
  if (!workload.empty()) {
    const Record& scaling = report["scaling"] = train::measure_scaling(workload, options, link);
    say(fmt::format("{} with a batch of {} takes {} ms a step. A rank's part alone takes {} ms.", workload,
                    text_of(scaling["batch_size"]), text_of(scaling["ms"]), text_of(scaling["alone_ms"])));
    for (const Record& each : scaling["projected"]) {
      say(fmt::format("  Projected for {} ranks with this link: {} ms, {}% efficiency", text_of(each["ranks"]),
                      text_of(each["ms"]), text_of(each["efficiency"])));
    }
  }
  if (json) print_line(train::to_text(report));
  return 0;
}

}  // namespace halftone::cli
