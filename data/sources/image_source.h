// The implementation of a Dataset.
#pragma once

#include <halftone/data/dataset.h>

#include <span>

#include "core/base/check.h"
#include "data/codecs/image.h"

namespace halftone::detail {

/// Where a set's samples come from. Functions, so that a view of a million files copies no strings.
struct SampleOrigin {
  std::function<std::string(std::int64_t index)> name{};
  /// If it is set, the path of the file with the whole image, of which ImageSource::read() gives the scaled centre.
  std::function<std::string(std::int64_t index)> file{};
  /// With `file`, a TensorSource also gives a sample's targets without decoding its image.
  DatasetSource::Reader targets{};
  bool varies = false;  ///< A sample may differ each time it is read, so it must not be kept.
};

/// Labelled images. It never changes, so any number of threads may read it.
class ImageSource {
 public:
  /// `reader` fills in one image. Several threads may call it at once.
  ImageSource(DatasetSource::Reader reader, const ImageShape& shape, std::vector<std::int64_t> labels,
              std::vector<std::string> class_names, std::string folder = {})
      : reader_(std::move(reader)),
        size_(std::ssize(labels)),
        shape_(shape),
        labels_(std::move(labels)),
        class_names_(std::move(class_names)),
        folder_(std::move(folder)) {}
  virtual ~ImageSource() = default;

  static Dataset to_dataset(std::shared_ptr<const ImageSource> source);
  static const std::shared_ptr<const ImageSource>& of(const Dataset& dataset) { return dataset.source_; }

  std::int64_t size() const { return size_; }
  /// If the images' sizes differ, its height and width are 0.
  const ImageShape& shape() const { return shape_; }
  virtual const ImageShape& shape_of(std::int64_t /*index*/) const { return shape_; }
  const std::vector<std::int64_t>& labels() const { return labels_; }
  const std::vector<std::string>& class_names() const { return class_names_; }
  /// The parent of the class folders; empty if the images are not in any.
  const std::string& folder() const { return folder_; }

  /// Identifies a sample when files are added or removed: its file's name, or else its index.
  virtual std::string name_of(std::int64_t index) const {
    return origin_.name ? origin_.name(index) : std::to_string(index);
  }
  const SampleOrigin& origin() const { return origin_; }
  /// Only for whoever makes the source, before it is shared.
  void set_origin(SampleOrigin origin) { origin_ = std::move(origin); }

  /// Writes shape_of(index).bytes() bytes, in H, W, C order.
  virtual void read(std::int64_t index, std::uint8_t* pixels) const {
    reader_(index, std::span(pixels, shape_of(index).bytes()));
  }
  /// Images of one shape, one after another, read on all threads.
  std::vector<std::uint8_t> read_all(std::span<const std::int64_t> indices) const;

 protected:
  /// For images that may have no label of their own. Without a `reader`, the subclass must override read().
  ImageSource(std::int64_t size, const ImageShape& shape, std::vector<std::string> class_names,
              DatasetSource::Reader reader = {}, std::vector<std::int64_t> labels = {})
      : reader_(std::move(reader)),
        size_(size),
        shape_(shape),
        labels_(std::move(labels)),
        class_names_(std::move(class_names)) {}

 private:
  DatasetSource::Reader reader_;
  std::int64_t size_;
  ImageShape shape_;
  std::vector<std::int64_t> labels_;
  std::vector<std::string> class_names_;
  std::string folder_;
  SampleOrigin origin_;
};

struct DecodedImages {
  ImageShape shape;
  std::vector<std::uint8_t> pixels;  ///< N, H, W, C.
  std::vector<std::int64_t> labels;
};

/// Treats `bytes` as equal blocks, one for each index.
DatasetSource::Reader block_reader(std::vector<std::uint8_t> bytes);
std::shared_ptr<const ImageSource> in_memory(DecodedImages images, std::vector<std::string> class_names);

/// For an option that a user gives. NaN is out of any range.
template <class T>
void require_range(std::string_view subject, const char* name, T value, std::int64_t least, std::int64_t most) {
  if (!(value >= least && value <= most)) fail(subject, "{} is {}; it must be {} to {}", name, value, least, most);
}

// For the labels that a user gives to a Dataset.
void require_labels(const std::vector<std::int64_t>& labels, std::int64_t classes, bool with_masks);
void require_mask_label(std::int64_t mask, std::int64_t label, std::int64_t classes);

/// "0", "1", ... for data that names no classes.
std::vector<std::string> numbered_classes(std::int64_t count);

}  // namespace halftone::detail
