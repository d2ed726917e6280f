// The commands under `halftone data`.
#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "data/opening/inspect.h"

namespace halftone::cli {
namespace {

using train::Record;

void print_data_report(const detail::DataReport& report) {
  constexpr std::size_t kMostClassesShown = 20;
  const char* noun = report.format == "tensors" ? "samples" : "images";
  print_line(fmt::format("{}, {} {}", report.format, noun, report.image_shape));
  if (!report.numbers.empty()) print_line(printable(fmt::format("numbers: {}", fmt::join(report.numbers, ", "))));
  for (const detail::SplitReport& split : report.splits) {
    const auto& counts = split.class_counts;
    print_line(fmt::format("{}: {} {}{}{}", split.name, split.samples, noun,
                           counts.empty() ? "" : fmt::format(" in {} classes", counts.size()),
                           split.ignored_pixels ? ", and the pixels of each"
                           : split.crowds       ? ", and the objects of each"
                                                : ""));
    for (std::size_t i = 0; i < std::min(counts.size(), kMostClassesShown); ++i) {
      print_line(fmt::format("  {:<24}{:>12}", printable(counts[i].first), counts[i].second));
    }
    if (counts.size() > kMostClassesShown) print_line("  ... (--json lists them all)");
    if (const auto pixels = split.ignored_pixels) print_line(fmt::format("  {:<24}{:>12}", "(ignored)", *pixels));
    if (const auto crowds = split.crowds) print_line(fmt::format("  {:<24}{:>12}", "(crowds)", *crowds));
  }
  for (const std::string& warning : report.warnings) print_line("warning: " + printable(warning));
  for (const std::string& problem : report.problems) print_line("problem: " + printable(problem));
}

}  // namespace

int data_check_command(const std::string& path, const DatasetOptions& options, bool json) {
  const detail::DataReport report = detail::inspect_dataset(path, options);
  if (json) {
    Record splits = Record::object();
    for (const detail::SplitReport& split : report.splits) {
      const Record counts = train::object_of(
          {split.class_counts.begin(), split.class_counts.end()},
          [](const Record& a, const Record& b) { return a.get<std::int64_t>() + b.get<std::int64_t>(); });
      splits[split.name] = {{"samples", split.samples}, {"class_counts", counts}};
      if (const auto pixels = split.ignored_pixels) splits[split.name]["ignored_pixels"] = *pixels;
      if (const auto crowds = split.crowds) splits[split.name]["crowds"] = *crowds;
    }
    Record record{{"format", report.format},
                  {"image_shape", report.image_shape},
                  {"splits", splits},
                  {"warnings", report.warnings},
                  {"problems", report.problems}};
    if (!report.numbers.empty()) record["numbers"] = report.numbers;
    print_line(train::to_text(record));
  } else {
    print_data_report(report);
  }
  if (report.problems.empty()) return 0;
  const std::string summary = report.format == "tensors"
                                  ? "some values are not finite"
                                  : fmt::format("{} image(s) cannot be read", report.problems.size());
  Console().line(fmt::format("halftone: {}. The first: {}", summary, report.problems[0]));
  return 1;
}

int data_show_command(const train::ShowOptions& options, bool json) {
  Console console;
  const Record result = train::show_samples(options, console.observer(json).warn);
  print_line(json ? train::to_text(result)
                  : printable(fmt::format("{}: {} samples as {} trains on them", options.out,
                                          text_of(result["samples"]), train::plain_text(result["model"]))));
  return 0;
}

int data_download_command(const train::DownloadOptions& options, bool json) {
  Console console;
  const std::string folder = train::download(options, [&](const std::string& note) { console.line(note); });
  print_line(json ? train::to_text({{"folder", folder}}) : printable(folder));
  return 0;
}

}  // namespace halftone::cli
