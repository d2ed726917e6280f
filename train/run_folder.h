// A run's folder: run.json (how to rebuild the model and feed it), metrics.jsonl and model.safetensors.
#pragma once

#include <halftone/core/module.h>
#include <halftone/data/dataset.h>
#include <halftone/models/classifiers.h>

#include <filesystem>

#include "train/record.h"

namespace halftone::train {

struct RunDescription {
  std::string model;
  std::vector<std::string> class_names;
  std::int64_t channels = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t image_size = 0;  ///< As in DatasetOptions.
  Normalization normalization;

  models::ClassifierOptions classifier() const { return {std::ssize(class_names), channels, height, width}; }
};

class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}
  /// runs/MODEL-DATE-TIME, with a number after it if that is taken.
  static RunFolder fresh(const std::string& model);

  const std::filesystem::path& path() const { return path_; }

  /// Throws if the folder holds anything, so that no run overwrites another.
  void require_unused() const;
  /// `settings` are kept for the reader's information.
  void create(const RunDescription& description, const Record& settings) const;
  void append_metrics(const Record& record) const;
  void save_weights(const Module& model) const;

  RunDescription description() const;
  void load_weights(Module& model) const;

 private:
  std::filesystem::path path_;
};

}  // namespace halftone::train
