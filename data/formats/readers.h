// Each format's reader, and the test that recognises its folder. Those of class folders and of Cityscapes' labels,
// which training uses too, have their own headers, as do those with subfolders.
#pragma once

#include "data/codecs/image_file.h"
#include "data/files/files.h"
#include "data/formats/mask_files.h"
#include "data/sources/scene.h"

namespace halftone::detail {

/// CIFAR-10 and CIFAR-100 each have a binary and a Python version.
bool holds_cifar10(const Folder& folder);
bool holds_cifar100(const Folder& folder);
bool holds_binary_cifar(const Folder& folder);
// From the file in `folder` that is named `archive`, unless that is empty.
DataSplits open_cifar10(const Folder& folder, const std::string& archive);
DataSplits open_cifar100(const Folder& folder, const std::string& archive);

/// IDX files, plain or gzip, under MNIST's names.
bool holds_idx(const Folder& folder);
DataSplits open_idx(const Folder& folder);

/// train.safetensors, and perhaps val.safetensors and test.safetensors, each with `inputs` and `labels` or `targets`.
bool holds_tensor_files(const Folder& folder);
DataSplits open_tensor_files(const Folder& folder);

/// COCO's JSON, as the official archives unpack and as labelling tools export it.
bool holds_coco(const Folder& folder);
/// Reads the JSON and every image's header.
SceneListing list_coco(const Folder& folder);

/// Folders of images, beside folders of masks with the same names.
bool holds_mask_folders(const Folder& folder);
/// Also requires pictures in the folder of masks, because COCO's folder of JSON has the same name, annotations/.
bool holds_mask_files(const Folder& folder);
/// Pairs images with masks, and leaves the classes unset. Opens no file.
MaskListing list_mask_pairs(const Folder& folder, ImageTypes types);
/// Reads the training masks, to find the classes and the void label. Those that cannot be read are passed over here.
MaskListing list_mask_folders(const Folder& folder, const DatasetOptions& options, ImageTypes types);

// In these sets a mask file gives each object's pixels a number of their own. Listing one decodes all masks.
/// From gtFine's instanceIds, in the 8 classes that have instances.
SceneListing list_cityscapes_instances(const Folder& folder, ImageTypes types);
bool holds_penn_fudan(const Folder& folder);
/// In folders of images and masks, every value but 0 and the void label is an object of the one class.
SceneListing list_instance_folders(const Folder& folder, const DatasetOptions& options, ImageTypes types);
/// The objects of one such mask, by their values, with boxes, areas and pixels but no labels.
std::map<int, SceneObject> objects_in(const NumberedPixels& mask);

}  // namespace halftone::detail
