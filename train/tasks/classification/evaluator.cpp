#include "train/tasks/classification/evaluator.h"

#include <fmt/ranges.h>
#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>
#include <halftone/layers/views.h>

#include "train/tasks/confusion.h"

namespace halftone::train {
namespace {

using std::int64_t;

class AccuracyEvaluator final : public Evaluator {
 public:
  AccuracyEvaluator(Module& model, const Dataset& dataset, const RunDescription& run, const Scoring& scoring)
      : Evaluator(model),
        dataset_(dataset),
        class_names_(run.class_names),
        loader_(dataset, scoring.loader_options(run)),
        score_batch_(capture([&model, run, scan = scoring.scan](const Tensor& inputs, const Tensor& labels) {
          const NoGrad no_grad;
          const Tensor logits = class_logits(model, inputs, run, scan);
          return stack({cross_entropy(logits, labels, {.reduction = Reduction::None}),
                        argmax(logits, 1).to(DType::Float32), amax(softmax(logits, 1), {1})});
        })) {}

 private:
  struct Verdict {
    float loss;
    float predicted;  ///< Exact, since there are at most 2^24 classes.
    float probability;
  };

  std::vector<Verdict> judge_samples() {
    std::vector<Tensor> parts;
    for_own_batches(loader_.size(), [&](int64_t index) {
      const auto [inputs, labels] = loader_.batch(0, index);
      parts.push_back(score_batch_(inputs, labels));
    });
    std::vector<Verdict> own;
    const std::vector<float> rows = parts.empty() ? std::vector<float>() : cat(parts, 1).to_vector<float>();
    const std::size_t count = rows.size() / 3;
    for (std::size_t i = 0; i < count; ++i) own.push_back({rows[i], rows[count + i], rows[2 * count + i]});
    return from_all_ranks("the scores", own);
  }

  Record score() override {
    const std::vector<Verdict> verdicts = judge_samples();
    const int64_t classes = std::ssize(class_names_);
    std::vector<int64_t> hits(classes);
    std::vector<int64_t> counts(classes);
    std::vector<std::vector<int64_t>> confusion(classes <= kMostConfusedClasses ? classes : 0, counts);
    std::vector<int64_t> wrong;
    double loss = 0;
    for (int64_t sample = 0; sample < dataset_.size(); ++sample) {
      const int64_t label = dataset_.labels()[sample];
      const auto predicted = static_cast<int64_t>(verdicts[sample].predicted);
      loss += verdicts[sample].loss;
      ++counts[label];
      predicted == label ? static_cast<void>(++hits[label]) : wrong.push_back(sample);
      if (!confusion.empty()) ++confusion[label][predicted];
    }
    Record result{{"samples", dataset_.size()},
                  {"loss", rounded(loss / static_cast<double>(dataset_.size()), 6)},
                  {"accuracy", percent_of(dataset_.size() - std::ssize(wrong), dataset_.size())},
                  {"class_accuracy", class_accuracy(class_names_, hits, counts)}};
    if (!confusion.empty()) result["confusion"] = confusion;
    result["mistakes"] = worst_of(std::move(wrong), verdicts);
    return result;
  }

  Record worst_of(std::vector<int64_t> wrong, const std::vector<Verdict>& verdicts) const {
    constexpr std::size_t kMostMistakes = 24;
    std::erase_if(wrong, [&](int64_t sample) { return std::isnan(verdicts[sample].loss); });
    std::sort(wrong.begin(), wrong.end(),
              [&](int64_t a, int64_t b) { return std::pair(-verdicts[a].loss, a) < std::pair(-verdicts[b].loss, b); });
    wrong.resize(std::min(wrong.size(), kMostMistakes));
    Record mistakes = Record::array();
    for (const int64_t sample : wrong) {
      mistakes.push_back({{"sample", sample},
                          {"name", detail::ImageSource::of(dataset_)->name_of(sample)},
                          {"class", class_names_[dataset_.labels()[sample]]},
                          {"predicted", class_names_[static_cast<int64_t>(verdicts[sample].predicted)]},
                          {"score", rounded(100 * verdicts[sample].probability, 2)}});
    }
    return mistakes;
  }

  Dataset dataset_;
  std::vector<std::string> class_names_;
  DataLoader loader_;
  std::function<Tensor(const Tensor&, const Tensor&)> score_batch_;
};

}  // namespace

void require_class_logits(const std::string& model, const Tensor& logits, const Tensor& inputs, int64_t classes) {
  if (const Shape wanted{inputs.size(0), classes}; logits.shape() != wanted) {
    detail::fail(model, "gives {} for the inputs {}, and a classifier must give {}: a logit for each class",
                 logits.shape(), inputs.shape(), wanted);
  }
}

Tensor class_logits(Module& model, const Tensor& inputs, const RunDescription& run, const ScanOptions& scan) {
  const int64_t views = scan.views.value_or(1);
  Tensor logits = views == 1 ? model(inputs).to(DType::Float32)
                             : average_over_views(model, inputs, {.flip = true, .shift = views > 2 ? 1 : 0});
  require_class_logits(run.model, logits, inputs, std::ssize(run.class_names));
  return logits;
}

std::unique_ptr<Evaluator> accuracy_evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                              const Scoring& scoring) {
  return std::make_unique<AccuracyEvaluator>(model, dataset, run, scoring);
}

}  // namespace halftone::train
