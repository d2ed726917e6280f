// The flags that several commands share.
#pragma once

#include <CLI/CLI.hpp>

#include "train/loop/options.h"
#include "train/tasks/task.h"

namespace halftone::cli {

/// The flags that say where and in which types a model runs.
struct ExecutionFlags {
  std::string device = "auto";
  std::string level;
  std::string dtype = "fp16";
  std::string conv = "auto";
  std::string memory = "fast";
  bool tf32 = false;
  bool deterministic = false;
  train::Sharing sharing;

  void add_precision_to(CLI::App& command);
  /// The flags that change which kernels a step launches.
  void add_kernels_to(CLI::App& command);
  void add_device_to(CLI::App& command);
  void add_sharing_to(CLI::App& command);
  train::Execution resolve() const;
};

CLI::Option* add_count(CLI::App& command, const std::string& flag, std::optional<std::int64_t>& value,
                       const std::string& help, std::int64_t most, std::int64_t least = 1);
void add_batch_size(CLI::App& command, std::optional<std::int64_t>& value);
void add_data(CLI::App& command, std::string& value);
/// A number with a unit, such as 24GiB.
CLI::Option* add_bytes(CLI::App& command, const std::string& flag, std::optional<std::int64_t>& value,
                       const std::string& help);
/// How the values in masks are read.
void add_label_flags(CLI::App& command, std::optional<std::int64_t>& classes, std::optional<std::int64_t>& void_label);
void add_scan_flags(CLI::App& command, train::ScanOptions& options);
void add_episode_flags(CLI::App& command, train::FewShotFlags& flags);
/// The episode flags, and those that change the model.
void add_few_shot_flags(CLI::App& command, train::FewShotFlags& flags);
/// The detector flags that may differ between training and inference.
void add_finding_flags(CLI::App& command, train::DetectorFlags& flags);
void add_detector_flags(CLI::App& command, train::DetectorFlags& flags);
void add_results_flag(CLI::App& command, std::string& folder);
void add_threshold_flag(CLI::App& command, std::optional<double>& percent);
void add_support_flags(CLI::App& command, train::Predicting& wanted);
/// The model, the data and the recipe.
void add_recipe_flags(CLI::App& command, train::TrainOptions& options);
void add_output_flags(CLI::App& command, train::TrainOptions& options);

}  // namespace halftone::cli
