#include <algorithm>

#include "core/base/check.h"
#include "data/files/pickle.h"
#include "data/files/tar_file.h"
#include "data/files/text.h"
#include "data/formats/readers.h"

namespace halftone::detail {
namespace {

constexpr ImageShape kShape{3, 32, 32};
constexpr std::int64_t kMaxFileBytes = std::int64_t{1} << 32;
constexpr std::int64_t kMaxArchiveBytes = std::int64_t{1} << 30;

/// In the binary version a record is its label bytes, then a red, a green and a blue plane. CIFAR-100 has a coarse
/// label before the fine one, which is the class. In the Python version a file is a dict of the planes and the labels.
struct CifarLayout {
  std::string format;
  std::int64_t label_bytes;
  std::int64_t classes;
  std::vector<std::string> train_files;
  std::string test_file;
  std::string names_file;
  std::string label_key{};  ///< Only in the Python version.

  bool is_pickled() const { return !label_key.empty(); }
  bool names(const std::string& file) const {
    return file == test_file || file == names_file || std::ranges::count(train_files, file) > 0;
  }
};

struct CifarVersions {
  CifarLayout binary;
  CifarLayout python;
};

CifarVersions cifar10_versions() {
  CifarVersions versions{{"cifar10", 1, 10, {}, "test_batch.bin", "batches.meta.txt"},
                         {"cifar10", 0, 10, {}, "test_batch", "batches.meta", "label"}};
  for (int number = 1; number <= 5; ++number) {
    versions.python.train_files.push_back(fmt::format("data_batch_{}", number));
    versions.binary.train_files.push_back(versions.python.train_files.back() + ".bin");
  }
  return versions;
}

CifarVersions cifar100_versions() {
  return {{"cifar100", 2, 100, {"train.bin"}, "test.bin", "fine_label_names.txt"},
          {"cifar100", 0, 100, {"train"}, "test", "meta", "fine_label"}};
}

template <class Files>
bool holds(const Files& files, const CifarLayout& layout) {
  return files.has_file(layout.test_file) ||
         std::ranges::any_of(layout.train_files, [&](const std::string& name) { return files.has_file(name); });
}

/// Reads CIFAR's files from a folder, or from an archive in it.
class CifarFiles {
 public:
  CifarFiles(const Folder& folder, const std::string& archive, const CifarVersions& versions)
      : folder_(folder), is_packed_(!archive.empty()), path_(is_packed_ ? folder.path_of(archive) : folder.path) {
    const auto is_wanted = [&](const std::string& name) {
      return versions.binary.names(name) || versions.python.names(name);
    };
    if (is_packed_) packed_ = read_tar(path_, is_wanted, kMaxArchiveBytes);
  }

  const std::string& path() const { return path_; }
  std::string path_of(const std::string& name) const { return is_packed_ ? path_ + "/" + name : folder_.path_of(name); }
  bool has_file(const std::string& name) const { return is_packed_ ? packed_.contains(name) : folder_.has_file(name); }
  std::vector<std::uint8_t> bytes_of(const std::string& name) const {
    return is_packed_ ? packed_.at(name) : read_bytes(path_of(name), kMaxFileBytes);
  }
  std::vector<std::string> lines_in(const std::string& name) const {
    return is_packed_ ? lines_of(packed_.at(name), path_of(name)) : read_lines(path_of(name));
  }

 private:
  const Folder& folder_;
  bool is_packed_;
  std::string path_;
  ArchivedFiles packed_;
};

void append_image(const std::uint8_t* planes, std::int64_t label, DecodedImages& images) {
  images.labels.push_back(label);
  images.pixels.resize(images.pixels.size() + kShape.bytes());
  std::uint8_t* target = &*(images.pixels.end() - kShape.bytes());
  for (std::int64_t pixel = 0; pixel < kShape.pixels(); ++pixel) {
    for (std::int64_t c = 0; c < kShape.channels; ++c) *target++ = planes[c * kShape.pixels() + pixel];
  }
}

void append_binary(const std::vector<std::uint8_t>& bytes, const std::string& path, const CifarLayout& layout,
                   DecodedImages& images) {
  const std::int64_t record_bytes = layout.label_bytes + kShape.bytes();
  if (bytes.size() % record_bytes != 0) {
    fail(path, "has {} bytes, not a whole number of {}-byte records: it is cut short or is not {}", bytes.size(),
         record_bytes, layout.format);
  }
  for (std::int64_t record = 0; record < std::ssize(bytes) / record_bytes; ++record) {
    const std::int64_t label_at = record * record_bytes + layout.label_bytes - 1;
    const std::int64_t label = bytes[label_at];
    if (label >= layout.classes) {
      fail(path, "record {} has label {} (byte {}); labels are 0 to {}", record, label, label_at, layout.classes - 1);
    }
    append_image(&bytes[label_at + 1], label, images);
  }
}

void append_pickled(const std::vector<std::uint8_t>& bytes, const std::string& path, const CifarLayout& layout,
                    DecodedImages& images) {
  const PickledDict batch(bytes, path);
  const std::vector<std::int64_t> labels = batch.integers(layout.label_key + "s");
  const std::string_view planes = batch.byte_rows("data", kShape.bytes());
  if (std::ssize(planes) != std::ssize(labels) * kShape.bytes())
    fail(path, "has {} images but {} labels", std::ssize(planes) / kShape.bytes(), labels.size());
  for (std::int64_t record = 0; record < std::ssize(labels); ++record) {
    if (labels[record] < 0 || labels[record] >= layout.classes)
      fail(path, "record {} has label {}; labels are 0 to {}", record, labels[record], layout.classes - 1);
    append_image(reinterpret_cast<const std::uint8_t*>(&planes[record * kShape.bytes()]), labels[record], images);
  }
}

void append_records(const CifarFiles& files, const std::string& name, const CifarLayout& layout,
                    DecodedImages& images) {
  const std::vector<std::uint8_t> bytes = files.bytes_of(name);
  if (bytes.empty()) fail(files.path_of(name), "is empty");
  // Reserves as if the other files were as large, to avoid reallocating.
  if (images.pixels.empty())
    images.pixels.reserve(bytes.size() * (name == layout.test_file ? 1 : layout.train_files.size()));
  (layout.is_pickled() ? append_pickled : append_binary)(bytes, files.path_of(name), layout, images);
}

std::vector<std::string> read_class_names(const CifarFiles& files, const CifarLayout& layout) {
  if (!files.has_file(layout.names_file)) return numbered_classes(layout.classes);
  const std::string path = files.path_of(layout.names_file);
  std::vector<std::string> names =
      layout.is_pickled() ? PickledDict(files.bytes_of(layout.names_file), path).strings(layout.label_key + "_names")
                          : files.lines_in(layout.names_file);
  if (std::ssize(names) != layout.classes) {
    fail(path, "names {} classes, not {}{}", names.size(), layout.classes,
         layout.is_pickled() ? "" : ": it needs one name a line");
  }
  return names;
}

DataSplits open_cifar(const Folder& folder, const std::string& archive, const CifarVersions& versions) {
  const CifarFiles files(folder, archive, versions);
  const CifarLayout& layout =
      holds(files, versions.python) && !holds(files, versions.binary) ? versions.python : versions.binary;
  DataSplits splits;
  splits.format = layout.format;
  const std::vector<std::string> names = read_class_names(files, layout);

  DecodedImages train{kShape, {}, {}};
  for (const std::string& name : layout.train_files) {
    if (files.has_file(name)) {
      append_records(files, name, layout, train);
    } else {
      splits.warnings.push_back(files.path_of(name) + " is missing, so the training set is incomplete");
    }
  }
  if (train.labels.empty()) fail(files.path(), "has no {}", layout.train_files.front());
  splits.train = ImageSource::to_dataset(in_memory(std::move(train), names));

  if (files.has_file(layout.test_file)) {
    DecodedImages test{kShape, {}, {}};
    append_records(files, layout.test_file, layout, test);
    splits.test = ImageSource::to_dataset(in_memory(std::move(test), names));
  }
  return splits;
}

}  // namespace

bool holds_cifar10(const Folder& folder) {
  const CifarVersions versions = cifar10_versions();
  return holds(folder, versions.binary) || holds(folder, versions.python);
}

bool holds_cifar100(const Folder& folder) {
  // One of the Python version's names alone could be anything.
  return holds(folder, cifar100_versions().binary) || (folder.has_file("train") && folder.has_file("meta"));
}

bool holds_binary_cifar(const Folder& folder) {
  return holds(folder, cifar10_versions().binary) || holds(folder, cifar100_versions().binary);
}

DataSplits open_cifar10(const Folder& folder, const std::string& archive) {
  return open_cifar(folder, archive, cifar10_versions());
}
DataSplits open_cifar100(const Folder& folder, const std::string& archive) {
  return open_cifar(folder, archive, cifar100_versions());
}

}  // namespace halftone::detail
