// One label for each image.
#include "train/tasks/task.h"

#include <halftone/layers/loss.h>

#include "train/tasks/classification/evaluator.h"
#include "train/tasks/head.h"
#include "train/tasks/prediction/by_rows.h"

namespace halftone::train {
namespace {

using detail::fail;

class Classification final : public TaskImpl {
 public:
  Headline headline() const override { return {"accuracy", "accuracy"}; }

  DataSplits open(const DataRequest& request) const override {
    DataRequest own = request;
    own.options.label_kind = LabelKind::Class;
    return request.is_synthetic() ? synthetic_images(request) : own.open();
  }
  void check(const DataSplits& data, const std::string& path) const override {
    for (const Dataset& split : {data.train, data.val, data.test}) {
      if (split.has_masks())
        fail(path, "has a mask for each image, so it needs a segmenter such as deeplabv3, and not a classifier");
      if (split.has_objects())
        fail(path, "has objects in its images, so it needs a detector such as mask_rcnn, and not a classifier");
      if (std::ssize(split.labels()) != split.size())
        fail(path,
             "has targets that are not class labels, and a classifier needs labels with a number of classes: a tensor "
             "named labels in a file, or Dataset(inputs, labels, classes) in C++");
    }
  }

  RunDescription describe(const Recipe& recipe, const StateDict& weights, const std::string& path) const override {
    const std::int64_t size = recipe.image_size;
    if (size == 0) return TaskImpl::describe(recipe, weights, path);
    RunDescription run{recipe.model, {}, 3, size, size, size, imagenet_normalization()};
    run.class_names = classes_in(recipe, run, weights, path);
    return run;
  }

  void check_output(const Tensor& output, const Tensor& inputs, const LossOptions& options) const override {
    if (options.classes > 0) require_class_logits(options.model, output, inputs, options.classes);
  }
  Tensor loss(Module& model, const std::vector<Tensor>& batch, const LossOptions& options) const override {
    const Tensor logits = model(batch[0]);
    check_output(logits, batch[0], options);
    return cross_entropy(logits, batch[1],
                         {.weight = options.class_weights, .label_smoothing = options.label_smoothing});
  }
  std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                       const Scoring& scoring) const override {
    return accuracy_evaluator(model, dataset, run, scoring);
  }
  Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const override {
    const auto logits_of = [&model, run, scan = wanted.scan](const Tensor& inputs) {
      return class_logits(model, inputs, run, scan);
    };
    return predictor_by_rows(run, wanted, logits_of, [names = run.class_names, wanted](const Tensor& logits) {
      return likeliest_classes(logits, names, wanted);
    });
  }
};

}  // namespace

std::shared_ptr<const TaskImpl> classification() { return std::make_shared<Classification>(); }

}  // namespace halftone::train
