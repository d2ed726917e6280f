#include <halftone/core/ops.h>
#include <halftone/core/safetensors.h>

#include "data/files/text.h"
#include "data/formats/readers.h"
#include "data/sources/tensor_source.h"

namespace halftone::detail {
namespace {

constexpr const char* kTrainingTensors = "train.safetensors";
constexpr const char* kTensorClassNames = "classes.txt";

/// `classes` is 0 until a split with labels sets it.
Dataset read_tensor_split(const std::string& path, const std::vector<std::string>& names, std::int64_t& classes) {
  const StateDict file = load_safetensors(path);
  if (!file.contains("inputs") || file.contains("labels") == file.contains("targets"))
    fail(path, "must hold a tensor named inputs, and one named either labels or targets");
  try {
    Dataset split;
    if (file.contains("targets")) {
      split = Dataset(file.at("inputs"), {file.at("targets")});
    } else {
      const Tensor& labels = file.at("labels");
      if (classes == 0) {
        const Tensor counted = labels.dim() == 3 ? where(labels == kIgnoredLabel, 0, labels) : labels;
        classes = amax(counted).item<std::int64_t>() + 1;
      }
      split = Dataset(file.at("inputs"), labels, classes);
    }
    return names.empty() ? split : split.with_class_names(names);
  } catch (const Error& problem) {
    fail(path, "{}", problem.what());
  }
}

}  // namespace

bool holds_tensor_files(const Folder& folder) { return folder.has_file(kTrainingTensors); }

DataSplits open_tensor_files(const Folder& folder) {
  std::vector<std::string> names;
  if (folder.has_file(kTensorClassNames)) names = read_lines(folder.path_of(kTensorClassNames));
  std::int64_t classes = std::ssize(names);
  const auto split = [&](const char* file) {
    return folder.has_file(file) ? read_tensor_split(folder.path_of(file), names, classes) : Dataset();
  };
  DataSplits data{"tensors", split(kTrainingTensors), split("test.safetensors")};
  data.val = split("val.safetensors");
  if (data.test.size() == 0 && data.val.size() > 0) {
    std::swap(data.test, data.val);
    data.test_name = "val";
  }
  return data;
}

}  // namespace halftone::detail
