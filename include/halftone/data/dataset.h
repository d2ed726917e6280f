#pragma once

#include <halftone/core/tensor.h>

#include <span>

namespace halftone {

namespace detail {
class ImageSource;
}

/// The label of a mask's pixels that are neither trained on nor scored.
constexpr std::int64_t kIgnoredLabel = 255;

/// Images of one size in a format of your own. They are read when they are needed, from several threads at once. What a
/// reader throws reaches whoever asked for the batch.
struct DatasetSource {
  using Reader = std::function<void(std::int64_t index, std::span<std::uint8_t> bytes)>;

  std::int64_t size = 0;
  std::int64_t channels = 3;
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t classes = 0;
  Reader read_image{};  ///< Fills H, W, C.
  // Give one of these.
  std::vector<std::int64_t> labels{};
  Reader read_mask{};  ///< Fills H, W with classes or kIgnoredLabel.
  /// Set it if the readers augment at random. A loader then keeps nothing, and reads each sample in every epoch: its
  /// image, and straight after that its mask, on one thread.
  bool varies = false;
};

/// Samples of any shape and type in a format of your own, as a PyTorch Dataset gives them. They are read afresh each
/// time they are needed, from several threads at once, so `read` may augment them.
struct SampleSource {
  std::int64_t size = 0;
  /// Returns the input and then its targets, as tensors on the CPU. Their shapes and types are those of sample 0.
  std::function<std::vector<Tensor>(std::int64_t index)> read{};
  /// If it is not 0, the one target is an integer label below this, or a mask [H, W] of them. Labels are read once, by
  /// reading every sample when the Dataset is made.
  std::int64_t classes = 0;
};

/// Inputs, each with a label, with a mask that labels its pixels, with objects, or with any tensors as its targets.
/// Copies share the samples.
class Dataset {
 public:
  /// No images.
  Dataset();
  /// From images [N, C, H, W], UInt8 or floating, and integer labels in [0, classes): [N], or masks [N, H, W], which
  /// may also hold kIgnoredLabel. With labels [N], the inputs may be any tensor [N, ...].
  Dataset(const Tensor& images, const Tensor& labels, std::int64_t classes);
  /// From inputs [N, ...] and one or more targets [N, ...], of any types. They are copied.
  Dataset(const Tensor& inputs, const std::vector<Tensor>& targets);
  explicit Dataset(const DatasetSource& source);
  explicit Dataset(const SampleSource& source);

  /// These samples, in this order.
  Dataset subset(const std::vector<std::int64_t>& samples) const;
  /// The same samples with a name for each class, or for each element along the first target's first dimension.
  Dataset with_class_names(const std::vector<std::string>& names) const;

  std::int64_t size() const;
  std::int64_t channels() const;
  // Both are 0 if the sizes differ, which only those of images with masks or objects can.
  std::int64_t height() const;
  std::int64_t width() const;
  /// With objects, the first is the background.
  const std::vector<std::string>& class_names() const;
  bool has_masks() const;
  /// SceneLoader reads such a set.
  bool has_objects() const;
  /// Empty unless each sample has one label.
  const std::vector<std::int64_t>& labels() const;

 private:
  friend class detail::ImageSource;
  std::shared_ptr<const detail::ImageSource> source_;
};

/// What the label columns of a table hold for each image.
enum class LabelKind : std::uint8_t {
  Class,       ///< One class, which becomes the image's label.
  MultiLabel,  ///< Any number of classes, which become an FP32 target with 0 or 1 for each class.
  Numbers,     ///< A number in each column, which become an FP32 target.
};

struct DatasetOptions {
  /// Images in class folders or in a table are scaled and cropped at the centre to this height and width. If it is 0
  /// they keep their size, which must then be the same for all. All other formats keep theirs.
  std::int64_t image_size = 0;
  // For folders of images with masks. What is unset is found from the files.
  std::optional<std::int64_t> classes{};
  std::optional<std::int64_t> void_label{};  ///< A value in the masks that is read as kIgnoredLabel.
  /// Reads Cityscapes' instances, and takes each value in a folder's masks for one object. COCO and Penn-Fudan always
  /// have objects.
  bool objects = false;
  // For few-shot learning.
  bool separate_classes = false;  ///< A test split of class folders has classes of its own, as Omniglot's does.
  /// Images in class folders are dark strokes on white. They are scaled whole, by averaging boxes of pixels, and
  /// inverted. If unset, only Omniglot's are.
  std::optional<bool> drawings{};
  /// Decodes every image file at once, and leaves out those that cannot be read. More than a tenth is an error.
  bool skip_unreadable = false;
  /// Reads a Pascal VOC set's objects with their masks, and so only those of its images that have such masks.
  bool instance_masks = false;
  // For a table of file names with labels. What is unset is found from the table.
  std::vector<std::string> label_columns{};
  std::optional<LabelKind> label_kind{};
};

struct DataSplits {
  /// "cifar10", "cifar100", "idx", "image_folder", "omniglot", "cityscapes", "mask_folder", "coco",
  /// "instance_folder", "tensors", "voc", "yolo" or "csv".
  std::string format{};
  Dataset train{};
  Dataset test{};  ///< Empty if the folder has none.
  std::vector<std::string> warnings{};
  std::string test_name = "test";         ///< "val" where that split is scored, as in Cityscapes and COCO.
  Dataset val{};                          ///< The validation split of data that has a test split too.
  std::vector<std::string> unreadable{};  ///< Why each file was left out under DatasetOptions::skip_unreadable.
};

/// Detects the format of the folder at `path` and opens it. `path` may also be a table, or YOLO's data.yaml.
DataSplits open_dataset(const std::string& path, const DatasetOptions& options = {});

/// For each channel, of pixels scaled to [0, 1].
struct Normalization {
  std::vector<double> mean{};
  std::vector<double> std{};
};

/// For 8-bit images. Measured on the whole set, or on 10,000 evenly spaced images of a larger one. A constant channel
/// gets std 1.
Normalization measure_normalization(const Dataset& dataset);

}  // namespace halftone
