#include <algorithm>

#include "core/base/check.h"
#include "data/files/gzip_file.h"
#include "data/formats/readers.h"

namespace halftone::detail {
namespace {

constexpr std::int64_t kMaxElements = std::int64_t{1} << 33;
constexpr std::int64_t kMaxItems = std::int64_t{1} << 26;
/// Deflate cannot expand its input by more than this.
constexpr std::int64_t kMaxGzipRatio = 1032;

/// Two zero bytes, the element type, the number of dimensions, a big-endian 32-bit size for each, then the elements.
/// The constructor reads and checks the header; nothing past the size that it declares is ever inflated.
class IdxFile {
 public:
  IdxFile(std::string path, int dimensions) : path_(std::move(path)), file_(path_) {
    const std::int64_t stored_bytes = file_bytes(path_);
    const std::uint32_t magic = read_word();
    const std::uint32_t expected = 0x0800 + dimensions;
    if (magic != expected) {
      fail(path_, "starts with {:#010x}, not {:#010x} (IDX, unsigned bytes, {} dimensions)", magic, expected,
           dimensions);
    }
    for (int dim = 0; dim < dimensions; ++dim) {
      const std::int64_t size = read_word();
      if (size == 0) fail(path_, "dimension {} has size 0", dim);
      if (dim == 0 && size > kMaxItems) fail(path_, "declares {} items; the limit is {}", size, kMaxItems);
      if (size > kMaxElements / elements_) {
        fail(path_, "dimension {} of size {} takes it past the limit of {} bytes", dim, size, kMaxElements);
      }
      sizes_.push_back(size);
      elements_ *= size;
    }
    const std::int64_t capacity =
        file_.is_compressed() ? stored_bytes * kMaxGzipRatio : stored_bytes - file_.position();
    if (elements_ > capacity) {
      fail(path_, "is cut short: its header declares {} bytes of data, and the file has {} bytes", elements_,
           stored_bytes);
    }
  }

  std::int64_t size(int dim) const { return sizes_[dim]; }

  std::vector<std::uint8_t> read_elements() {
    std::vector<std::uint8_t> elements = file_.read(elements_);
    std::uint8_t extra = 0;
    if (file_.read_some(&extra, 1) != 0)
      fail(path_, "goes on past the {} bytes of data that its header declares", elements_);
    return elements;
  }

 private:
  std::uint32_t read_word() {
    std::uint32_t word = 0;
    for (const std::uint8_t byte : file_.read(4)) word = word << 8 | byte;
    return word;
  }

  std::string path_;
  GzipFile file_;
  std::vector<std::int64_t> sizes_;
  std::int64_t elements_ = 1;
};

/// Lower case, without ".gz", and with MNIST's own spelling of "-idx" and "t10k".
std::string canonical_name(std::string_view name) {
  std::string canonical = lower_case(name);
  if (canonical.ends_with(".gz")) canonical.resize(canonical.size() - 3);
  if (const std::size_t dot = canonical.rfind(".idx"); dot != std::string::npos) canonical[dot] = '-';
  if (const std::size_t test = canonical.rfind("test-"); test != std::string::npos) canonical.replace(test, 4, "t10k");
  return canonical;
}

/// The file whose canonical name ends with `ending`; empty if there is none. Of a file and its gzip, the first.
std::string find_file(const Folder& folder, const std::string& ending) {
  std::string found;
  for (const std::string& name : folder.files) {
    const std::string canonical = canonical_name(name);
    if (!canonical.ends_with(ending)) continue;
    if (found.empty()) found = name;
    if (canonical != canonical_name(found)) {
      fail(folder.path, "holds more than one IDX set ({} and {}); give each its own folder", found, name);
    }
  }
  return found;
}

/// No images if the folder has neither file of the split.
DecodedImages read_split(const Folder& folder, const std::string& split) {
  const std::string images_ending = split + "-images-idx3-ubyte";
  const std::string labels_ending = split + "-labels-idx1-ubyte";
  const std::string images_name = find_file(folder, images_ending);
  const std::string labels_name = find_file(folder, labels_ending);
  if (images_name.empty() && labels_name.empty()) return {};
  if (images_name.empty()) fail(folder.path, "has {} but no {}", labels_name, images_ending);
  if (labels_name.empty()) fail(folder.path, "has {} but no {}", images_name, labels_ending);

  IdxFile images(folder.path_of(images_name), 3);
  IdxFile labels(folder.path_of(labels_name), 1);
  if (images.size(0) != labels.size(0)) {
    fail(folder.path_of(labels_name), "has {} labels, but {} has {} images", labels.size(0), images_name,
         images.size(0));
  }
  const std::vector<std::uint8_t> label_bytes = labels.read_elements();
  return {{1, images.size(1), images.size(2)}, images.read_elements(), {label_bytes.begin(), label_bytes.end()}};
}

}  // namespace

bool holds_idx(const Folder& folder) {
  return std::any_of(folder.files.begin(), folder.files.end(), [](const std::string& name) {
    const std::string canonical = canonical_name(name);
    return canonical.ends_with("-images-idx3-ubyte") || canonical.ends_with("-labels-idx1-ubyte");
  });
}

DataSplits open_idx(const Folder& folder) {
  DecodedImages train = read_split(folder, "train");
  if (train.labels.empty()) fail(folder.path, "has IDX files but no train-images-idx3-ubyte");
  DecodedImages test = read_split(folder, "t10k");
  const std::int64_t classes = *std::max_element(train.labels.begin(), train.labels.end()) + 1;

  DataSplits splits;
  splits.format = "idx";
  if (!test.labels.empty()) {
    if (test.shape != train.shape) {
      fail(folder.path_of(find_file(folder, "t10k-images-idx3-ubyte")),
           "has images of {}, but the training images are {}", test.shape.text(), train.shape.text());
    }
    const auto largest = std::max_element(test.labels.begin(), test.labels.end());
    if (*largest >= classes) {
      fail(folder.path_of(find_file(folder, "t10k-labels-idx1-ubyte")),
           "item {} has label {}, but the training labels end at {}", largest - test.labels.begin(), *largest,
           classes - 1);
    }
    splits.test = ImageSource::to_dataset(in_memory(std::move(test), numbered_classes(classes)));
  }
  splits.train = ImageSource::to_dataset(in_memory(std::move(train), numbered_classes(classes)));
  return splits;
}

}  // namespace halftone::detail
