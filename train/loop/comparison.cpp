#include "core/base/files.h"
#include "core/device/memory.h"
#include "train/loop/training.h"
#include "train/run/run_folder.h"

namespace halftone::train {

std::string compare_levels(TrainOptions options, const TrainObserver& observer,
                           const std::function<void(const Record&)>& level_done) {
  constexpr std::pair<Level, DType> kLevels[] = {{Level::O0, DType::Float16},
                                                 {Level::O1, DType::Float16},
                                                 {Level::O2, DType::Float16},
                                                 {Level::O3, DType::Float16},
                                                 {Level::O2, DType::BFloat16}};
  recipe_for(options.model);
  const bool is_fresh = options.out.empty() && is_leader();
  const RunFolder folder = is_fresh ? RunFolder::fresh(options.model + "-compare") : RunFolder(options.out);
  if (!options.overwrite && is_leader()) folder.require_available(false);

  std::vector<Outcome> runs;
  Execution& execution = options.execution;
  for (const auto& [level, half] : kLevels) {
    execution.level = level;
    execution.half = half;
    options.out = folder.path() / (name_of(level) + "-" + execution.dtype_name());
    const auto note_failure = [&](const Error& problem) {
      observer.warn(problem.what());
      Record& result = runs.emplace_back().result = result_heading(options.model, execution);
      result.update({{"data", options.data}, {"error", problem.what()}});
    };
    try {
      runs.push_back(train_model(options, observer));
    } catch (const NotFinite& problem) {
      note_failure(problem);
    } catch (const OutOfMemory& problem) {
      note_failure(problem);
    }
    detail::release_cached_memory(execution.device);
    if (is_leader()) {
      std::filesystem::create_directories(folder.path());
      detail::write_file_atomically(folder.report_path(), comparison_report(runs));
    }
    level_done(runs.back().result);
    if (runs.back().result.contains("signal")) break;
  }
  return folder.report_path();
}

}  // namespace halftone::train
