#include <halftone/core/ops.h>
#include <halftone/layers/boxes.h>

#include "core/base/check.h"
#include "core/indexing/sort.h"
#include "core/launch/kernel_launch.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"
#include "layers/boxes/arguments.h"
#include "layers/boxes/nms_kernels.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

Tensor top_scores(const Tensor& scores, int64_t count, const Tensor& valid) {
  if (is_tracing())
    return traced("top_scores", {scores, count, valid}, [&] { return top_scores(scores, count, valid); });
  constexpr std::string_view kName = "top_scores";
  require_floating(kName, "scores", scores);
  if (scores.dim() == 0 || count < 0) fail(kName, "{} scores cannot be taken from {}", count, text_of(scores));
  return best_positions(kName, scores, count, true, as_validity(kName, "valid", valid, scores.shape()));
}

Tensor nms(const Tensor& boxes, const Tensor& scores, double iou, const NmsOptions& options) {
  if (is_tracing())
    return traced("nms", {boxes, scores, iou, options.valid, options.groups},
                  [&] { return nms(boxes, scores, iou, options); });
  constexpr std::string_view kName = "nms";
  const Tensor own = as_boxes(kName, "boxes", boxes);
  require_floating(kName, "scores", scores);
  if (scores.dim() == 0 || scores.shape() != list_shape(own)) {
    fail(kName, "boxes {} and scores {} must be [..., K, 4] and [..., K]", text_of(own.shape()),
         text_of(scores.shape()));
  }
  if (!(iou >= 0 && iou <= 1)) fail(kName, "the threshold must be in [0, 1], but is {}", iou);
  const int64_t length = scores.size(-1);
  const int64_t lists = scores.numel() / greater<int64_t>(length, 1);
  const int64_t words = ceil_div<int64_t>(length, RankedLists::kWordBits);
  const Tensor order =
      best_positions(kName, scores, length, true, as_validity(kName, "valid", options.valid, scores.shape()));

  const Tensor bits = new_contiguous({lists, words, length}, DType::Int32, own.device());
  Launch<CompareBoxes> compare("nms_compare", {{bits.numel(), length, words}, static_cast<float>(iou)});
  compare.read(compare->order, order);
  compare.read(compare->boxes, own);
  if (options.groups.defined())
    compare.read(compare->groups, as_integers(kName, "groups", options.groups, scores.shape()));
  compare.write(compare->bits, bits);
  compare.run();

  Tensor kept = zeros(scores.shape(), {.dtype = DType::Bool, .device = own.device()});
  Launch<SweepBoxes> sweep("nms_sweep", {{lists, length, words}});
  sweep.read(sweep->order, order);
  sweep.read(sweep->bits, bits);
  sweep.write(sweep->kept_words, new_contiguous({lists, words}, DType::Int32, own.device()));
  sweep.write(sweep->kept, kept);
  sweep.run();
  return kept;
}

}  // namespace halftone
