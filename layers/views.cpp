#include <halftone/core/ops.h>
#include <halftone/layers/resize.h>
#include <halftone/layers/views.h>

#include "core/base/check.h"
#include "core/base/portable.h"
#include "core/tensor/tensor_impl.h"

namespace halftone {

Tensor average_over_views(Module& model, const Tensor& images, const ViewOptions& options) {
  constexpr std::string_view kName = "average_over_views";
  detail::require_floating(kName, "images", images);
  if (images.dim() != 4 || options.shift < 0 || options.shift >= detail::lesser(images.size(2), images.size(3))) {
    detail::fail(kName, "the images {} must be [N, C, H, W], and the shift, {}, from 0 to less than H and W",
                 detail::text_of(images.shape()), options.shift);
  }
  const auto output_for = [&](const Tensor& view) {
    const Tensor plain = model(view).to(DType::Float32);
    return options.flip ? (plain + model(flip(view, 3))) / 2 : plain;
  };
  const auto moved = [&](std::int64_t by) { return pad(images, {by, -by, by, -by}, {.mode = PadMode::Reflect}); };
  Tensor centre = output_for(images);
  if (options.shift == 0) return centre;
  return centre / 2 + (output_for(moved(options.shift)) + output_for(moved(-options.shift))) / 4;
}

}  // namespace halftone
