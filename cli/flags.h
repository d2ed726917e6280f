// The flags of the commands that run a model.
#pragma once

#include "cli/flag_values.h"
#include "cli/show/show.h"
#include "train/inference/inference.h"
#include "train/inference/serving.h"
#include "train/setup/options.h"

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

void add_batch_size(CLI::App& command, std::optional<std::int64_t>& value);
void add_label_columns(CLI::App& command, std::vector<std::string>& names);
/// How the values in masks are read.
void add_label_flags(CLI::App& command, std::optional<std::int64_t>& classes, std::optional<std::int64_t>& void_label);
/// The model, the data and the recipe.
void add_recipe_flags(CLI::App& command, train::TrainOptions& options);
void add_show_flags(CLI::App& command, train::ShowOptions& options);
void add_output_flags(CLI::App& command, train::TrainOptions& options);
void add_eval_flags(CLI::App& command, train::EvalOptions& options);
void add_predict_flags(CLI::App& command, train::PredictOptions& options);
void add_export_flags(CLI::App& command, train::ExportRunOptions& options, std::string& dtype);

}  // namespace halftone::cli
