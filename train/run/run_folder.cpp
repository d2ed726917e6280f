#include "train/run/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <span>

#include "core/base/check.h"
#include "core/base/files.h"
#include "train/run/description_record.h"
#include "train/run/tensorboard.h"

namespace halftone::train {
namespace {

namespace fs = std::filesystem;
using detail::fail;

constexpr int kFormatVersion = 1;
constexpr const char* kDescriptionFile = "run.json";
constexpr const char* kCheckpointFile = "checkpoint.safetensors";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kBestFile = "best.safetensors";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kStepsFile = "steps.jsonl";
constexpr const char* kEventsFile = "amp_events.jsonl";
constexpr const char* kReportFile = "report.html";
constexpr const char* kLockFile = ".lock";
constexpr const char* kFreshParent = "runs";
constexpr std::array<std::string_view, 7> kResults{kCheckpointFile, kWeightsFile, kBestFile,  kMetricsFile,
                                                   kStepsFile,      kEventsFile,  kReportFile};
constexpr std::string_view kTensorBoardPrefix = "events.out.tfevents.";

std::vector<std::string> names_in(const fs::path& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder, error)) names.push_back(entry.path().filename());
  return names;
}

/// Whether it is an unfinished write of one of a run's files. Other programs use the suffix too.
bool is_partial(const std::string& name) {
  const auto is_its_start = [&](std::string_view file) { return name.starts_with(file); };
  return name.ends_with(detail::kPartialSuffix) &&
         (is_its_start(kDescriptionFile) || std::any_of(kResults.begin(), kResults.end(), is_its_start));
}

bool is_tensorboard_file(const std::string& name) { return name.starts_with(kTensorBoardPrefix); }

std::string lines_of(std::span<const Record> records) {
  std::string text;
  for (const Record& record : records) text += to_text(record) + "\n";
  return text;
}

/// The locks on a run's folder. A file system that has none gives another error, and is used unlocked.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& path) : folder_(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    // This is the only lock that release 0.1.0 knows. It stays within one machine.
    is_refused_ = flock(folder_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (is_refused_) return;
    // Network file systems pass on a record lock on a file that is open for writing. The file is never removed, or two
    // processes could hold locks on two files of this name.
    file_ = openat(folder_, kLockFile, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    struct flock whole {};
    whole.l_type = F_WRLCK;
    is_refused_ = fcntl(file_, F_OFD_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES);
  }
  ~FolderLock() {
    for (const int descriptor : {file_, folder_}) {
      if (descriptor >= 0) close(descriptor);
    }
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  bool is_refused() const { return is_refused_; }

 private:
  int folder_;
  int file_ = -1;
  bool is_refused_ = false;
};

}  // namespace

RunFolder::RunFolder(const fs::path& path) : path_(path.has_filename() ? path : path.parent_path()) {}

RunFolder RunFolder::fresh(const std::string& stem) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  char stamp[32] = {};
  std::strftime(stamp, sizeof(stamp), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  const std::string first = fmt::format("{}/{}-{}", kFreshParent, stem, stamp);
  // Making the folder claims it, also against a run that starts in the same second.
  std::error_code error;
  std::string path = first;
  for (int number = 2; !fs::create_directories(path, error) && !error; ++number)
    path = fmt::format("{}-{}", first, number);
  return RunFolder(path);
}

std::vector<RunFolder> RunFolder::made_by_fresh(const std::string& stem) {
  std::vector<std::string> names = names_in(kFreshParent);
  std::ranges::sort(names);
  std::vector<RunFolder> folders;
  for (const std::string& name : names) {
    const bool is_fresh =
        name.starts_with(stem + "-") && name.find_first_not_of("-0123456789", stem.size()) == name.npos;
    if (is_fresh) folders.emplace_back(fs::path(kFreshParent) / name);
  }
  return folders;
}

std::string RunFolder::checkpoint_path() const { return path_ / kCheckpointFile; }
std::string RunFolder::weights_path() const { return path_ / kWeightsFile; }
std::string RunFolder::best_path() const { return path_ / kBestFile; }
std::string RunFolder::report_path() const { return path_ / kReportFile; }

bool RunFolder::holds_run() const {
  std::error_code error;
  return fs::exists(path_ / kDescriptionFile, error);
}

void RunFolder::require_available(bool overwrite, bool is_for_fit) const {
  std::error_code error;
  std::vector<std::string> names = names_in(path_);
  std::erase(names, kLockFile);
  if (!fs::exists(path_, error) ||
      (fs::is_directory(path_, error) && std::all_of(names.begin(), names.end(), is_partial)))
    return;
  const char* prefix = is_for_fit ? "FitOptions::" : "--";
  if (!holds_run()) {
    fail(path_.string(), "already exists and is neither an empty folder nor a run. Choose another {}out", prefix);
  }
  if (!overwrite)
    fail(path_.string(), "already holds a run. Choose another {0}out, {0}resume it, or {0}overwrite it", prefix);
}

void RunFolder::create(const RunDescription& description, const Record& settings) {
  std::error_code error;
  if (fs::exists(path_, error)) {
    claim();
    // The checkpoint must be gone before the new description appears, or a kill would leave the two together.
    remove_files([](const std::string& name) {
      return std::count(kResults.begin(), kResults.end(), name) > 0 || is_tensorboard_file(name);
    });
    return describe(description, settings);
  }
  // Built under a name of this thread's and then renamed, so that the folder never exists without its run.json.
  RunFolder draft(fmt::format("{}.{}{}", path_.string(), gettid(), detail::kPartialSuffix));
  const std::unique_ptr<const RunFolder, void (*)(const RunFolder*)> tidy(&draft, [](const RunFolder* left) {
    std::error_code ignored;
    fs::remove_all(left->path_, ignored);
  });
  draft.slurm_job_ = slurm_job_;
  fs::create_directories(draft.path_, error);
  if (!error) draft.describe(description, settings);
  if (!error) fs::rename(draft.path_, path_, error);
  if (error) fail(path_.string(), "cannot be created: {}", error.message());
  detail::sync_parent_folder(path_);
  claim();
}

void RunFolder::claim() {
  if (lock_ != nullptr) return;
  const auto lock = std::make_shared<FolderLock>(path_);
  if (lock->is_refused()) fail(path_.string(), "another process is training this run");
  lock_ = lock;
  remove_files(is_partial);
}

void RunFolder::remove_files(const std::function<bool(const std::string&)>& is_doomed) const {
  for (const std::string& name : names_in(path_)) {
    std::error_code error;
    if (is_doomed(name)) fs::remove(path_ / name, error);
    if (error && !is_partial(name)) fail((path_ / name).string(), "cannot be removed: {}", error.message());
  }
}

void RunFolder::describe(const RunDescription& description, const Record& settings) const {
  Record record{{"format_version", kFormatVersion}};
  record.update(description_record(description));
  if (!slurm_job_.is_null()) record["slurm_job"] = slurm_job_;
  record["settings"] = settings;
  detail::write_file_atomically(path_ / kDescriptionFile, to_stored_text(record, 2) + "\n");
}

void RunFolder::rewrite_logs(const History& history) {
  detail::write_file_atomically(path_ / kMetricsFile, lines_of(history.epochs));
  detail::write_file_atomically(path_ / kStepsFile, lines_of(history.points));
  detail::write_file_atomically(path_ / kEventsFile, lines_of(history.events));
  // The new event file has a later time in its name, so a running TensorBoard switches to it.
  remove_files(is_tensorboard_file);
  tensorboard_path_ = path_ / fmt::format("{}{}.halftone", kTensorBoardPrefix, std::time(nullptr));
  detail::append_to_file(tensorboard_path_, tensorboard_header() + tensorboard_events(history.points, history.epochs));
  logged_ = {history.epochs.size(), history.points.size(), history.events.size()};
}

void RunFolder::extend_logs(const History& history) {
  // After a failure a file may end in half an entry, so the next call starts them afresh.
  const std::string tensorboard = std::exchange(tensorboard_path_, {});
  if (tensorboard.empty()) return rewrite_logs(history);
  const auto epochs = std::span(history.epochs).subspan(logged_.epochs);
  const auto points = std::span(history.points).subspan(logged_.points);
  const auto events = std::span(history.events).subspan(logged_.events);
  for (const auto& [file, records] : {std::pair{kMetricsFile, epochs}, {kStepsFile, points}, {kEventsFile, events}}) {
    if (!records.empty()) detail::append_to_file(path_ / file, lines_of(records));
  }
  detail::append_to_file(tensorboard, tensorboard_events(points, epochs));
  tensorboard_path_ = tensorboard;
  logged_ = {history.epochs.size(), history.points.size(), history.events.size()};
}

Record RunFolder::read_description() const {
  const std::string file = path_ / kDescriptionFile;
  if (!holds_run()) fail(path_.string(), "is not a run's folder: it has no {}", kDescriptionFile);
  constexpr std::size_t kMostBytes = 256 << 20;
  Record record = parse_stored_record(file, detail::read_file(file, kMostBytes));
  const Record version = record.value("format_version", Record());
  if (version != kFormatVersion)
    fail(file, "has format version {}, and this program reads version {}", to_text(version), kFormatVersion);
  return record;
}

RunDescription RunFolder::description() const try {
  return description_from(read_description());
} catch (const Record::exception& problem) {
  fail((path_ / kDescriptionFile).string(), "is damaged: {}", problem.what());
}

Record RunFolder::settings() const {
  Record settings = read_description().value("settings", Record());
  if (!settings.is_object()) fail((path_ / kDescriptionFile).string(), "is damaged: it has no settings");
  return settings;
}

Record RunFolder::slurm_job() const try {
  return read_description().value("slurm_job", Record());
} catch (const Error&) {
  return {};
}

}  // namespace halftone::train
