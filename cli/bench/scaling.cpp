#include "cli/bench/scaling.h"

#include <algorithm>

#include "cli/bench/workload.h"
#include "core/comm/collective.h"

namespace halftone::train {

double projected_milliseconds(const Record& launches, double alone_ms, const Link& link, int ranks) {
  // Launches that are timed one by one add up to more than their graph takes.
  double timed_ms = 0;
  for (const Record& launch : launches) timed_ms += launch.contains("collective") ? 0 : number_in(launch, "ms");
  double now = 0;
  double link_free = 0;
  for (const Record& launch : launches) {
    if (launch.contains("collective")) {
      link_free = std::max(now, link_free) +
                  link.milliseconds(launch.at("name") == "all_reduce", number_in(launch, "bytes"), ranks);
      if (launch.at("beside") == false) now = link_free;
    } else {
      if (launch.at("name") == "gradient_squares") now = std::max(now, link_free);
      now += number_in(launch, "ms") * alone_ms / timed_ms;
    }
  }
  return std::max(now, link_free);
}

Record measure_scaling(const std::string& workload, BenchOptions options, const Link& link) {
  const int ranks = detail::joined_size();
  if (!options.batch_size) options.batch_size = Workload::define(workload).batch_size * ranks;
  BenchOptions apart = options;
  apart.execution.sharing.is_off = true;
  const double alone_ms = number_in(run_workload(workload, apart), "ms");
  options.profile = true;
  const Record together = run_workload(workload, options);

  Record result{
      {"workload", workload}, {"batch_size", *options.batch_size}, {"alone_ms", alone_ms}, {"ms", together.at("ms")}};
  for (const int factor : {1, 2, 4, 8}) {
    const double ms = projected_milliseconds(together.at("launches"), alone_ms, link, factor * ranks);
    result["projected"].push_back(
        {{"ranks", factor * ranks}, {"ms", rounded(ms, 3)}, {"efficiency", rounded(100 * alone_ms / ms, 1)}});
  }
  return result;
}

}  // namespace halftone::train
