// The commands that list models and export them.
#include <fmt/ranges.h>

#include "cli/commands.h"
#include "core/launch/recorder.h"
#include "train/tasks/task.h"

namespace halftone::cli {
namespace {

using train::ModelKind;
using train::Record;

const char* task_name(ModelKind kind) {
  switch (kind) {
    case ModelKind::Classifier: return "classification";
    case ModelKind::Segmenter: return "segmentation";
    case ModelKind::FewShot: return "few-shot";
    case ModelKind::Detector: return "detection";
    case ModelKind::MultiLabel: return "multi-label";
    case ModelKind::Other: return "other";
  }
  __builtin_unreachable();
}

/// For the data that such a model is usually given: ImageNet or CIFAR-10, Cityscapes, COCO or Omniglot.
Record description_of(const train::Recipe& recipe) {
  const std::int64_t classes = recipe.detector ? 91 : recipe.segments() ? 19 : recipe.image_size > 32 ? 1000 : 10;
  const std::int64_t side = recipe.detector || recipe.segments() ? 0 : recipe.image_size > 0 ? recipe.image_size : 32;
  train::RunDescription run{recipe.model, detail::numbered_classes(classes), recipe.few_shot ? 1 : 3, side, side};
  run.few_shot = recipe.few_shot;
  run.detector = recipe.detector;
  Record record{{"model", recipe.model},
                {"task", task_name(recipe.kind)},
                {"parameters", nullptr},
                {"classes", recipe.few_shot ? Record() : Record(classes)},
                {"image_size", side > 0 ? Record(side) : Record()},
                {"backbones", recipe.backbones},
                {"weights", recipe.known_weights}};
  // A program's own model may be for data of quite another shape.
  if (recipe.open) return record;
  try {
    // Under a recorder, the weights get no memory and no values.
    const detail::Recorder never_run;
    record["parameters"] = train::parameter_count(*recipe.model_for(run));
  } catch (const std::exception&) {
    if (recipe.is_built_in) throw;
  }
  return record;
}

}  // namespace

int models_command(bool json) {
  set_default_device(Device::CPU);
  std::vector<std::vector<std::string>> rows{{"model", "task", "parameters", "classes", "image size", "known weights"}};
  for (const train::Recipe& recipe : train::recipes()) {
    const Record model = description_of(recipe);
    if (json) print_line(train::to_text(model));
    const bool is_counted = !model["parameters"].is_null();
    const auto cell = [&](const char* key, const char* absent) {
      return !is_counted ? "" : model[key].is_null() ? absent : text_of(model[key]);
    };
    rows.push_back({text_of(model["model"]), text_of(model["task"]),
                    is_counted ? fmt::format("{:.2f} M", train::number_in(model, "parameters") / 1e6) : "",
                    cell("classes", "any"), cell("image_size", "any"),
                    fmt::format("{}", fmt::join(recipe.known_weights, ", "))});
  }
  if (!json) print_table(rows);
  return 0;
}

int export_command(const train::ExportRunOptions& options, bool json) {
  const Record result = train::export_run(options);
  std::vector<std::string> sizes;
  for (const std::int64_t size : result["input_shape"]) sizes.push_back(size < 0 ? "any" : std::to_string(size));
  print_line(json ? train::to_text(result)
                  : fmt::format("Wrote {} in {}. It takes {} of [{}], and gives {}", text_of(result["file"]),
                                text_of(result["dtype"]), text_of(result["input"]), fmt::join(sizes, ", "),
                                fmt::join(result["outputs"].get<std::vector<std::string>>(), ", ")));
  return 0;
}

}  // namespace halftone::cli
