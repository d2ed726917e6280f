// The flags of the commands that run a model.
#pragma once

#include <CLI/CLI.hpp>

#include "train/inference/inference.h"
#include "train/loop/options.h"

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
/// A number with a unit, such as 24GiB.
CLI::Option* add_bytes(CLI::App& command, const std::string& flag, std::optional<std::int64_t>& value,
                       const std::string& help);
/// How the values in masks are read.
void add_label_flags(CLI::App& command, std::optional<std::int64_t>& classes, std::optional<std::int64_t>& void_label);
void add_few_shot_flags(CLI::App& command, train::FewShotFlags& flags);
void add_detector_flags(CLI::App& command, train::DetectorFlags& flags);
/// The model, the data and the recipe.
void add_recipe_flags(CLI::App& command, train::TrainOptions& options);
void add_output_flags(CLI::App& command, train::TrainOptions& options);
void add_eval_flags(CLI::App& command, train::EvalOptions& options);
void add_predict_flags(CLI::App& command, train::PredictOptions& options);

}  // namespace halftone::cli
