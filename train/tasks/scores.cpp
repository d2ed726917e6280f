#include "train/tasks/scores.h"

#include <fmt/core.h>

#include <set>

namespace halftone::train {

std::string Headline::text_of(double value) const {
  return is_percent ? fmt::format("{:.2f}%", value) : fmt::format("{:.5g}", value);
}

bool is_bookkeeping(std::string_view key) {
  static const std::set<std::string_view> keys{
      "amp",      "batch_size",    "compute_ms", "confusion",    "data",       "data_ms",       "dtype",
      "epoch",    "epochs",        "error",      "eval_seconds", "finished",   "gpu",           "images_per_second",
      "lr",       "loss_scale",    "mistakes",   "model",        "parameters", "ranks",         "peak_lr",
      "peak_mib", "run",           "samples",    "seconds",      "seed",       "signal",        "split",
      "step_ms",  "skipped_steps", "steps",      "time",         "train_loss", "train_seconds", "stopped_early",
      "ways",     "shots",         "unreadable", "fp8_share"};
  return keys.contains(key);
}

Record brief_scores(const Record& scores) {
  Record brief = Record::object();
  for (const auto& [key, value] : scores.items()) {
    if (!value.is_structured() || key == "class_iou") brief[key] = value;
  }
  return brief;
}

Record as_validation(const Record& scores) {
  Record renamed = Record::object();
  for (const auto& [key, value] : scores.items()) renamed["val_" + key] = value;
  return renamed;
}

}  // namespace halftone::train
