#include "train/config/task_settings.h"

#include "core/base/check.h"
#include "train/config/recipe.h"

namespace halftone::train {
namespace {

struct Number {
  const char* flag;
  std::int64_t Detecting::*value;
  std::optional<std::int64_t> DetectorFlags::*given;
};

constexpr Number kNumbers[] = {{"min-size", &Detecting::min_size, &DetectorFlags::min_size},
                               {"max-size", &Detecting::max_size, &DetectorFlags::max_size},
                               {"proposals", &Detecting::proposals, &DetectorFlags::proposals},
                               {"box-samples", &Detecting::box_samples, &DetectorFlags::box_samples},
                               {"detections", &Detecting::detections, &DetectorFlags::detections}};

}  // namespace

SceneOptions Detecting::scenes(const Normalization& normalization) const {
  return {.min_size = min_size, .max_size = max_size, .masks = masks, .normalization = normalization};
}

models::DetectorOptions Detecting::model_options(std::int64_t classes) const {
  return {.classes = classes,
          .frozen_norms = frozen,
          .frozen_stages = frozen ? 2 : 0,
          .training_proposals = 2 * proposals,
          .proposals = proposals,
          .box_samples = box_samples,
          .detections = detections,
          .score_threshold = score_threshold.value_or(models::DetectorOptions().score_threshold)};
}

Record Detecting::flags() const {
  Record record;
  for (const Number& number : kNumbers) record[number.flag] = this->*number.value;
  return record;
}

void Detecting::read_flags(const Record& flags) {
  for (const Number& number : kNumbers) this->*number.value = flags.at(number.flag);
}

void apply_flags(const DetectorFlags& flags, const Recipe& recipe, std::optional<Detecting>& settings) {
  for (const Number& number : kNumbers) {
    refuse_unless({ModelKind::Detector}, recipe,
                  {{std::string("--") + number.flag, (flags.*number.given).has_value()}});
  }
  refuse_unless({ModelKind::Detector}, recipe, {{"--train-backbone", flags.train_backbone}});
  if (!settings) return;
  Detecting& own = *settings;
  // The sizes keep their ratio unless both are given.
  if (flags.min_size) own.max_size = *flags.min_size * own.max_size / own.min_size;
  for (const Number& number : kNumbers) own.*number.value = (flags.*number.given).value_or(own.*number.value);
  if (!flags.min_size) own.min_size = std::min(own.min_size, own.max_size);
  if (own.max_size < own.min_size)
    detail::fail("--max-size", "is {}, below the --min-size {}", own.max_size, own.min_size);
}

void apply_flags(const FewShotFlags& flags, const Recipe& recipe, std::optional<FewShot>& settings) {
  refuse_unless({ModelKind::FewShot}, recipe,
                {{"--ways", flags.ways.has_value()},
                 {"--shots", flags.shots.has_value()},
                 {"--attention-steps", flags.attention_steps.has_value()}});
  if (!settings) return;
  settings->ways = flags.ways.value_or(settings->ways);
  settings->shots = flags.shots.value_or(settings->shots);
  settings->attention_steps = flags.attention_steps.value_or(settings->attention_steps);
}

}  // namespace halftone::train
