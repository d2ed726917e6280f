#include "train/tasks/prediction/by_rows.h"

#include <halftone/core/ops.h>

#include "data/codecs/image_file.h"
#include "train/tasks/prediction/lettering.h"

namespace halftone::train {

Predictor predictor_by_rows(const RunDescription& run, const Predicting& wanted,
                            const std::function<Tensor(const Tensor&)>& outputs_of,
                            const std::function<Record(const Tensor&)>& record_of) {
  const auto folder = wanted.out.empty() ? nullptr : std::make_shared<OutputFolder>(wanted.out);
  const auto prepare = [run, folder](PredictionInput& input) {
    if (folder) input.picture = input.image;
    input.image = at_run_size(input.image, run, input.path);
  };
  const auto run_batch = [run, folder, outputs_of, record_of](std::span<const PredictionInput> inputs) {
    const Tensor outputs = outputs_of(as_batch(inputs, run)).to(DType::Float32).to(Device::CPU);
    return [folder, record_of, inputs, outputs](std::size_t place) {
      const Tensor row = outputs.select(0, static_cast<std::int64_t>(place));
      require_finite(row);
      Record record = record_of(row);
      if (inputs[place].picture.pixels.empty()) return record;
      std::vector<Caption> legend;
      for (const Record& each : record.at("classes"))
        legend.push_back({caption_text(each), distinct_color(each.at("index"))});
      const std::string path = folder->overlay_path(folder->claim_name(inputs[place]));
      detail::write_png(path, with_legend(in_rgb(inputs[place].picture), legend));
      record["overlay"] = path;
      return record;
    };
  };
  return {prepare, run_batch};
}

Record ranked_classes(const Tensor& logits, const Tensor& probabilities, std::int64_t count,
                      const std::vector<std::string>& class_names, const Predicting& wanted) {
  const TopK ranked = sort(logits, 0, true);
  const std::vector<std::int64_t> order = ranked.indices.to_vector<std::int64_t>();
  const std::vector<double> shares = probabilities.to_vector<double>();
  Record classes = Record::array();
  for (const std::int64_t index : std::span(order).first(std::min(count, logits.numel())))
    classes.push_back({{"class", class_names[index]}, {"index", index}, {"score", rounded(100 * shares[index], 4)}});
  Record record{{"classes", classes}};
  if (wanted.logits) record["logits"] = logits.to_vector<double>();
  return record;
}

Record likeliest_classes(const Tensor& logits, const std::vector<std::string>& class_names, const Predicting& wanted) {
  return ranked_classes(logits, softmax(logits, 0), wanted.top, class_names, wanted);
}

}  // namespace halftone::train
