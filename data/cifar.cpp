#include "data/cifar.h"

#include "core/check.h"
#include "data/image_source.h"
#include "data/tar_file.h"

namespace halftone::detail {
namespace {

constexpr ImageShape kShape{3, 32, 32};
constexpr std::int64_t kMaxFileBytes = std::int64_t{1} << 32;
constexpr std::int64_t kMaxArchiveBytes = std::int64_t{1} << 30;

/// A record is its label bytes, then a red, a green and a blue plane. CIFAR-100 has a coarse label before the fine
/// one, which is the class.
struct CifarLayout {
  std::string format;
  std::int64_t label_bytes;
  std::int64_t classes;
  std::vector<std::string> train_files;
  std::string test_file;
  std::string names_file;
};

CifarLayout cifar10_layout() {
  return {"cifar10",
          1,
          10,
          {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin", "data_batch_5.bin"},
          "test_batch.bin",
          "batches.meta.txt"};
}

CifarLayout cifar100_layout() { return {"cifar100", 2, 100, {"train.bin"}, "test.bin", "fine_label_names.txt"}; }

bool holds(const Folder& folder, const CifarLayout& layout) {
  for (const std::string& name : layout.train_files) {
    if (folder.has_file(name)) return true;
  }
  return folder.has_file(layout.test_file);
}

/// Those of a folder, or of an archive in it.
class CifarFiles {
 public:
  CifarFiles(const Folder& folder, const std::string& archive)
      : folder_(folder), is_packed_(!archive.empty()), path_(is_packed_ ? folder.path_of(archive) : folder.path) {
    const auto is_wanted = [](const std::string& name) { return name.ends_with(".bin") || name.ends_with(".txt"); };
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

void append_records(const CifarFiles& files, const std::string& name, const CifarLayout& layout,
                    DecodedImages& images) {
  const std::string path = files.path_of(name);
  const std::vector<std::uint8_t> bytes = files.bytes_of(name);
  const std::int64_t record_bytes = layout.label_bytes + kShape.bytes();
  if (bytes.empty()) fail(path, "is empty");
  if (bytes.size() % record_bytes != 0) {
    fail(path, "has {} bytes, not a whole number of {}-byte records: it is cut short or is not {}", bytes.size(),
         record_bytes, layout.format);
  }
  const std::int64_t records = std::ssize(bytes) / record_bytes;
  const std::int64_t plane = kShape.height * kShape.width;
  const std::size_t first = images.pixels.size();
  images.pixels.resize(first + records * kShape.bytes());
  std::uint8_t* target = images.pixels.data() + first;
  for (std::int64_t record = 0; record < records; ++record) {
    const std::int64_t label_at = record * record_bytes + layout.label_bytes - 1;
    const std::int64_t label = bytes[label_at];
    if (label >= layout.classes) {
      fail(path, "record {} has label {} (byte {}); labels are 0 to {}", record, label, label_at, layout.classes - 1);
    }
    images.labels.push_back(label);
    const std::uint8_t* planes = &bytes[label_at + 1];
    for (std::int64_t pixel = 0; pixel < plane; ++pixel) {
      for (std::int64_t c = 0; c < kShape.channels; ++c) *target++ = planes[c * plane + pixel];
    }
  }
}

std::vector<std::string> read_class_names(const CifarFiles& files, const CifarLayout& layout) {
  if (!files.has_file(layout.names_file)) return numbered_classes(layout.classes);
  const std::string path = files.path_of(layout.names_file);
  std::vector<std::string> names = files.lines_in(layout.names_file);
  if (std::ssize(names) != layout.classes) {
    fail(path, "names {} classes, not {}: it needs one name a line", names.size(), layout.classes);
  }
  return names;
}

DataSplits open_cifar(const CifarFiles& files, const CifarLayout& layout) {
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

bool holds_cifar10(const Folder& folder) { return holds(folder, cifar10_layout()); }
bool holds_cifar100(const Folder& folder) { return holds(folder, cifar100_layout()); }

bool holds_pickled_cifar(const Folder& folder) {
  return folder.has_file("data_batch_1") || (folder.has_file("train") && folder.has_file("meta"));
}

DataSplits open_cifar10(const Folder& folder, const std::string& archive) {
  return open_cifar({folder, archive}, cifar10_layout());
}
DataSplits open_cifar100(const Folder& folder, const std::string& archive) {
  return open_cifar({folder, archive}, cifar100_layout());
}

}  // namespace halftone::detail
