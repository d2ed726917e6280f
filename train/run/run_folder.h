// A run's folder. run.json says how to start it again, and the checkpoint holds all that it has done since, its history
// included. Those two are replaced atomically, and everything else can be written again from them. So a run can be
// resumed whenever it is killed.
#pragma once

#include <filesystem>

#include "train/base/record.h"
#include "train/config/run_description.h"

namespace halftone::train {

/// What a run has logged. Every entry has `steps` (done so far) and `time` (Unix seconds).
struct History {
  std::vector<Record> epochs;
  std::vector<Record> points;  ///< The loss, rate and scale, at least fifty times a run.
  std::vector<Record> events;  ///< Skipped steps, changes of the loss scale, and pinned layers.
};

class RunFolder {
 public:
  explicit RunFolder(const std::filesystem::path& path);
  /// runs/STEM-DATE-TIME, with a number after it if that is taken.
  static RunFolder fresh(const std::string& stem);
  /// Those that fresh() has made, the oldest first.
  static std::vector<RunFolder> made_by_fresh(const std::string& stem);

  const std::filesystem::path& path() const { return path_; }
  std::string checkpoint_path() const;
  std::string weights_path() const;
  std::string best_path() const;
  std::string report_path() const;
  bool holds_run() const;

  /// Throws if the folder holds anything but, with `overwrite`, a run.
  /// `is_for_fit` makes the message name FitOptions' fields in place of flags.
  void require_available(bool overwrite, bool is_for_fit = false) const;
  /// Starts a run in place of any that is there.
  void create(const RunDescription& description, const Record& settings);
  /// Keeps other processes from training in this folder while this object lives, and clears what a killed one left.
  void claim();
  void describe(const RunDescription& description, const Record& settings) const;

  void rewrite_logs(const History& history);
  /// Adds what `history` has gained since the last of these two calls.
  void extend_logs(const History& history);

  RunDescription description() const;
  Record settings() const;
  /// See next_slurm_job(). Null if no job started the run, or if there is no run that can be read.
  Record slurm_job() const;
  /// For create() and describe() to write.
  void set_slurm_job(Record job) { slurm_job_ = std::move(job); }

 private:
  Record read_description() const;
  void remove_files(const std::function<bool(const std::string&)>& is_doomed) const;

  std::filesystem::path path_;
  std::shared_ptr<void> lock_;
  Record slurm_job_;
  std::string tensorboard_path_;
  struct Logged {
    std::size_t epochs = 0;
    std::size_t points = 0;
    std::size_t events = 0;
  };
  Logged logged_;
};

}  // namespace halftone::train
