#include "train/run/description_record.h"

#include "core/base/check.h"
#include "data/loading/loader_options.h"

namespace halftone::train {
namespace {

constexpr std::pair<const char*, std::optional<std::int64_t> RunDescription::*> kOptionalCounts[] = {
    {"given_classes", &RunDescription::given_classes},
    {"void_label", &RunDescription::void_label},
    {"views", &RunDescription::views}};

DType dtype_named(const std::string& name) {
  using enum DType;
  for (const DType dtype : {Float32, Float16, BFloat16, Int64, Int32, UInt8, Bool}) {
    if (halftone::name_of(dtype) == name) return dtype;
  }
  detail::fail("run.json", "'{}' is not a type of tensor", name);
}

}  // namespace

Record description_record(const RunDescription& run) {
  Record record{{"model", run.model},
                {"classes", run.class_names},
                {"channels", run.channels},
                {"height", run.height},
                {"width", run.width},
                {"image_size", run.image_size},
                {"mean", run.normalization.mean},
                {"std", run.normalization.std},
                {"float_layers", run.float_layers},
                {"training_samples", run.training_samples}};
  for (const detail::Field& field : run.fields)
    record["tensors"].push_back({{"shape", field.shape}, {"dtype", halftone::name_of(field.dtype)}});
  if (run.norm_eps) record["norm_eps"] = *run.norm_eps;
  if (!run.backbone.empty()) record["backbone"] = run.backbone;
  if (run.auxiliary) record["auxiliary"] = true;
  if (run.window) record["window"] = {run.window->height, run.window->width};
  if (run.is_framed()) {
    record["framing"] = {
        {"height", run.framing.height}, {"width", run.framing.width}, {"center_crop", run.framing.center_crop}};
    if (run.framing.bicubic) record["framing"]["interpolation"] = "bicubic";
  }
  for (const auto& [key, member] : kOptionalCounts) {
    if (const std::optional<std::int64_t>& count = run.*member) record[key] = *count;
  }
  if (const std::optional<FewShot>& few_shot = run.few_shot) {
    record["few_shot"] = {{"ways", few_shot->ways},
                          {"shots", few_shot->shots},
                          {"attention_steps", few_shot->attention_steps},
                          {"drawings", few_shot->drawings}};
  }
  if (const std::optional<Detecting>& detector = run.detector) {
    record["detector"] = detector->flags();
    record["detector"].update({{"masks", detector->masks}, {"frozen", detector->frozen}});
  }
  if (run.published) record["published"] = {{"steps", run.published->steps}, {"best_steps", run.published->best_steps}};
  if (!run.goal.empty()) record["goal"] = run.goal;
  if (!run.held_out.empty()) record.update({{"held_out_digest", run.held_out_digest}, {"held_out", run.held_out}});
  return record;
}

RunDescription description_from(const Record& record) {
  RunDescription run{record.at("model"),
                     record.at("classes"),
                     record.at("channels"),
                     record.at("height"),
                     record.at("width"),
                     record.at("image_size"),
                     {record.at("mean"), record.at("std")},
                     record.at("float_layers")};
  run.training_samples = record.value("training_samples", std::int64_t{0});
  run.held_out = record.value("held_out", std::vector<std::string>());
  run.held_out_digest = record.value("held_out_digest", std::string());
  run.goal = record.value("goal", std::string());
  run.backbone = record.value("backbone", std::string());
  run.auxiliary = record.value("auxiliary", false);
  if (record.contains("tensors")) {
    const Record& saved = record["tensors"];
    // There is an input, and at least one target.
    for (std::size_t i = 0; i < std::max<std::size_t>(saved.size(), 2); ++i)
      run.fields.push_back({saved.at(i).at("shape").get<Shape>(), dtype_named(saved.at(i).at("dtype"))});
  }
  if (record.contains("norm_eps")) run.norm_eps = record["norm_eps"].get<double>();
  if (record.contains("window")) {
    run.window = Size2d(record["window"].at(0).get<std::int64_t>(), record["window"].at(1).get<std::int64_t>());
  }
  if (record.contains("framing")) {
    const Record& saved = record["framing"];
    run.framing = {.height = saved.at("height"), .width = saved.at("width"), .center_crop = saved.at("center_crop")};
    run.framing.bicubic = saved.value("interpolation", "") == "bicubic";
    detail::check_augment_ranges(run.framing);
  }
  for (const auto& [key, member] : kOptionalCounts) {
    if (record.contains(key)) run.*member = record[key].get<std::int64_t>();
  }
  if (record.contains("few_shot")) {
    const Record& saved = record["few_shot"];
    run.few_shot = FewShot{saved.at("ways"), saved.at("shots"), saved.at("attention_steps"), saved.at("drawings")};
  }
  if (record.contains("detector")) {
    const Record& saved = record["detector"];
    run.detector.emplace(Detecting{.masks = saved.at("masks"), .frozen = saved.at("frozen")}).read_flags(saved);
  }
  if (record.contains("published"))
    run.published = Published{record["published"].at("steps"), record["published"].at("best_steps")};
  return run;
}

}  // namespace halftone::train
