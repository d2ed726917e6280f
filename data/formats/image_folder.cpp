#include "data/formats/image_folder.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/base/check.h"
#include "core/base/parallel.h"
#include "data/augment/resize.h"
#include "data/codecs/image_file.h"
#include "data/sources/image_source.h"

namespace halftone::detail {
namespace {

/// In order of preference.
constexpr std::array<std::string_view, 4> kTestFolders{"test", "val", "valid", "validation"};
constexpr std::string_view kBackground = "images_background";
constexpr std::string_view kEvaluation = "images_evaluation";

/// Lists the images in class folders, and collects the entries that it skips for the warnings.
class Lister {
 public:
  explicit Lister(ImageTypes types) : types_(types) {}

  ImageListing list(const Folder& root, bool separate_classes) {
    if (holds_split_folders(root)) {
      list_splits(root, separate_classes);
    } else {
      list_train(root);
    }
    return finish();
  }

  /// For a training split and perhaps a test split, each with classes of its own in GROUP/CLASS folders.
  ImageListing list_grouped(const std::vector<Folder>& splits) {
    listing_.train = list_groups(splits.front());
    if (splits.size() > 1) listing_.test = list_groups(splits.back());
    return finish();
  }

 private:
  ImageListing finish() {
    const char* wanted = types_ == ImageTypes::All ? "images" : "PNG or JPEG files";
    warn_of(stray_, fmt::format("ignored entries that are not {} in a class folder:", wanted), listing_.warnings);
    warn_of(hidden_, "ignored entries that are hidden:", listing_.warnings);
    return std::move(listing_);
  }

  void list_splits(const Folder& root, bool separate_classes) {
    const std::string train = root.find_folder("train");
    list_train(Folder(root.path_of(train)));
    std::string test;
    std::string val;
    for (const std::string_view candidate : kTestFolders) {
      const std::string name = root.find_folder(candidate);
      if (name.empty() || !val.empty() || listing_.test_name == "val") continue;
      // Competitions ship an unlabelled test/ beside a labelled val/.
      const Folder folder(root.path_of(name));
      if (folder.folders.empty()) continue;
      const std::vector<std::string>& classes = separate_classes ? folder.folders : listing_.train.class_names;
      if (test.empty()) {
        listing_.test = list_split(folder, classes);
        listing_.test_name = candidate == "test" ? "test" : "val";
        test = name;
      } else if (std::includes(classes.begin(), classes.end(), folder.folders.begin(), folder.folders.end())) {
        listing_.val = list_split(folder, classes);
        val = name;
      }
    }
    for (const std::string& name : root.folders) {
      if (name == train || name == test || name == val) continue;
      listing_.warnings.push_back(
          fmt::format("ignored {}: only {}, one val and one test split are read, each with folders of the same classes",
                      root.path_of(name), train));
    }
  }

  void list_train(const Folder& folder) {
    listing_.train = list_split(folder, folder.folders);
    if (listing_.train.paths.empty()) {
      fail(folder.path, "has no class folders with images; the layout is CLASS/IMAGE.png");
    }
  }

  LabelledFiles list_groups(const Folder& folder) {
    LabelledFiles split{folder.path, {}, {}, {}};
    pass_over_files(folder);
    for (const std::string& name : folder.folders) {
      const Folder group(folder.path_of(name));
      const LabelledFiles part = list_split(group, group.folders);
      split.paths.insert(split.paths.end(), part.paths.begin(), part.paths.end());
      for (const std::int64_t label : part.labels) split.labels.push_back(std::ssize(split.class_names) + label);
      for (const std::string& each : part.class_names) split.class_names.push_back(fmt::format("{}/{}", name, each));
    }
    if (split.paths.empty()) fail(folder.path, "has no images in the layout ALPHABET/CHARACTER/IMAGE.png");
    return split;
  }

  void pass_over_files(const Folder& folder) {
    for (const std::string& name : folder.files) stray_.push_back(folder.path_of(name));
    for (const std::string& name : folder.hidden) hidden_.push_back(folder.path_of(name));
  }

  LabelledFiles list_split(const Folder& folder, const std::vector<std::string>& classes) {
    pass_over_files(folder);
    LabelledFiles split{folder.path, classes, {}, {}};
    for (const std::string& class_name : folder.folders) {
      const auto found = std::lower_bound(classes.begin(), classes.end(), class_name);
      if (found == classes.end() || *found != class_name) {
        fail(folder.path_of(class_name), "the training split has no class '{}'", class_name);
      }
      for (const Folder& part : folder_tree(folder.path_of(class_name))) {
        for (const std::string& name : part.files) {
          (has_image_extension(name, types_) ? split.paths : stray_).push_back(part.path_of(name));
        }
        for (const std::string& name : part.hidden) hidden_.push_back(part.path_of(name));
      }
      split.labels.resize(split.paths.size(), found - classes.begin());
    }
    return split;
  }

  ImageTypes types_;
  ImageListing listing_;
  std::vector<std::string> stray_;
  std::vector<std::string> hidden_;
};

ImageShape common_shape(const ImageListing& listing, std::int64_t image_size) {
  const std::string& first_path = listing.train.paths.front();
  const ImageShape first = read_sample_image(first_path, Reading::Header).shape;
  ImageShape common = image_size > 0 ? ImageShape{first.channels, image_size, image_size} : first;
  for (const LabelledFiles* split : {&listing.train, &listing.test, &listing.val}) {
    // No other header can change the answer, and a set of photographs may have millions.
    if (image_size > 0 && common.channels == 3) break;
    std::vector<std::int64_t> channels(split->paths.size());
    parallel_for(std::ssize(channels), 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        const ImageShape shape = read_sample_image(split->paths[i], Reading::Header).shape;
        if (image_size == 0 && (shape.height != first.height || shape.width != first.width)) {
          fail(split->paths[i],
               "is {}, but {} is {}; set an image size to scale them all: --image-size when training, or "
               "DatasetOptions::image_size",
               shape.text(), first_path, first.text());
        }
        channels[i] = shape.channels;
      }
    });
    for (const std::int64_t count : channels) common.channels = std::max(common.channels, count);
  }
  return common;
}

/// Some programs unpack an archive into a folder of its name, which then holds another.
Folder part_of(const Folder& folder, std::string_view name) {
  const std::string found = folder.find_folder(name);
  return found.empty() ? folder : Folder(folder.path_of(found));
}

}  // namespace

bool holds_split_folders(const Folder& folder) {
  const std::string train = folder.find_folder("train");
  if (train.empty()) return false;
  const bool has_test = std::any_of(kTestFolders.begin(), kTestFolders.end(),
                                    [&](std::string_view name) { return !folder.find_folder(name).empty(); });
  return has_test || !Folder(folder.path_of(train)).folders.empty();
}

ImageListing list_images(const Folder& folder, bool separate_classes, ImageTypes types) {
  return Lister(types).list(folder, separate_classes);
}

DataSplits open_image_folder(ImageListing listing, const DatasetOptions& options) {
  const ImageShape shape = common_shape(listing, options.image_size);
  const auto to_dataset = [&](LabelledFiles& files) {
    if (files.paths.empty()) return Dataset();
    const auto paths = std::make_shared<const std::vector<std::string>>(std::move(files.paths));
    const auto file = [paths](std::int64_t index) { return (*paths)[index]; };
    const auto name = [file, folder = files.folder.size()](std::int64_t index) {
      const std::string path = file(index);
      return path.substr(path.find_first_not_of('/', folder));
    };
    const bool drawings = options.drawings.value_or(listing.drawings);
    auto read = [shape, file, resizes = options.image_size > 0, drawings](std::int64_t index,
                                                                          std::span<std::uint8_t> pixels) {
      Image image = read_sample_image(file(index), Reading::Pixels);
      const auto fits = [&] { return image.shape.height == shape.height && image.shape.width == shape.width; };
      if (drawings) image = as_drawing(image, shape.height, shape.width);
      if (resizes && !fits()) image = resize_and_crop(image, shape.height, shape.width);
      if (!fits() || image.shape.channels > shape.channels) {
        fail(file(index), "has changed to {} since the set was opened as {}", image.shape.text(), shape.text());
      }
      copy_pixels(image, shape.channels, pixels.data());
    };
    const auto source = std::make_shared<ImageSource>(std::move(read), shape, std::move(files.labels),
                                                      std::move(files.class_names), files.folder);
    // A drawing is more than a crop of its file.
    source->set_origin(drawings ? SampleOrigin{name} : SampleOrigin{name, file});
    return ImageSource::to_dataset(source);
  };
  return {listing.format,    to_dataset(listing.train), to_dataset(listing.test), std::move(listing.warnings),
          listing.test_name, to_dataset(listing.val)};
}

bool holds_omniglot(const Folder& folder) {
  std::error_code ignored;
  const std::string own = lower_case(std::filesystem::canonical(folder.path, ignored).filename().string());
  return own == kBackground || own == kEvaluation || !folder.find_folder(kBackground).empty() ||
         !folder.find_folder(kEvaluation).empty();
}

ImageListing list_omniglot(const Folder& folder, ImageTypes types) {
  std::vector<Folder> parts;
  for (const std::string_view name : {kBackground, kEvaluation}) {
    if (!folder.find_folder(name).empty()) parts.push_back(part_of(part_of(folder, name), name));
  }
  if (parts.empty()) parts.push_back(folder);
  ImageListing listing = Lister(types).list_grouped(parts);
  listing.format = "omniglot";
  listing.drawings = true;
  return listing;
}

}  // namespace halftone::detail
