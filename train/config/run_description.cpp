#include "train/config/run_description.h"

namespace halftone::train {

DataShape RunDescription::shape() const {
  DataShape data{std::ssize(class_names), channels, height, width, {channels, height, width}, auxiliary, backbone};
  if (!fields.empty()) data.input = fields[0].shape;
  if (is_framed()) data.input = {channels, data.height = framing.height, data.width = framing.width};
  if (fields.empty()) return data;
  if (class_names.empty()) data.classes = fields[1].shape.empty() ? 1 : fields[1].shape.front();
  return data;
}

RunDescription describe_data(const std::string& model, const Dataset& data) {
  RunDescription run{model, data.class_names(), data.channels(), data.height(), data.width()};
  if (const auto tensors = detail::TensorSource::of(data)) run.fields = tensors->layout().fields;
  return run;
}

}  // namespace halftone::train
