// Joining images along their channels. The result is pending, so that each part's own kernel can write its slice.
//
// A DenseNet joins the same parts again and again, with one more each time. Such results form a series, which a norm
// keeps in one buffer that only grows, and whose gradients flow from each result into the one before.
#pragma once

#include "core/autograd/tape.h"
#include "core/launch/pending.h"

namespace halftone::detail {

/// Attached to the storage of its latest result's last part.
struct JoinedSeries {
  /// The latest result's parts, if they were all given one by one.
  std::vector<std::weak_ptr<TensorImpl>> parts;
  std::weak_ptr<Node> node;  ///< The latest result's.
  int64_t channels = 0;
  int results = 0;
  std::uint64_t time = 0;  ///< Of the latest result: see Storage::now().
  /// Only this thread may go on with the series, or touch its other members.
  const Context* thread = &Context::current();
  std::uint64_t recording = 0;

  // A norm's, each with room for more channels. No user can reach them, so they never change.
  Tensor buffer;
  Tensor moments;
  int64_t stored_channels = 0;
  int64_t measured_channels = 0;
};

class PendingConcatenation : public Pending {
 public:
  void compute(const std::vector<Tensor>& outputs) override;

  std::vector<Tensor> parts;  ///< Detached, and none of them an earlier result of the series.
  std::shared_ptr<JoinedSeries> series;
};

/// What will compute `x`, if it is a pending concatenation whose series this thread may go on with.
std::shared_ptr<PendingConcatenation> own_concatenation(const Tensor& x);

/// For channels-last parts of one floating type.
Tensor join_channels(const std::vector<Tensor>& parts);

/// Puts `output` on the tape, as the parts joined along `dim`.
Tensor attach_cat_backward(const Tensor& output, const std::vector<Tensor>& parts, int64_t dim);

}  // namespace halftone::detail
