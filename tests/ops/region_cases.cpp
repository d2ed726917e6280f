// The twins of scripts/fixtures/region_cases.py.
#include <halftone/layers/boxes.h>
#include <halftone/layers/deform_conv.h>
#include <halftone/layers/roi_align.h>

#include "tests/ops/cases.h"

namespace halftone::test {

std::vector<OpCase> region_cases() {
  const auto padded = [](Inputs x) { return deform_conv2d(x[0], x[1], x[2], {}, {.padding = 1}); };
  return {
      {"roi_align.adaptive",
       [](Inputs x) {
         return roi_align(x[0], x[1], {2, 3});
       }},
      {"roi_align.aligned",
       [](Inputs x) {
         return roi_align(x[0], x[1], {2, 3}, {.spatial_scale = 0.5, .aligned = true});
       }},
      {"roi_align.fixed",
       [](Inputs x) {
         return roi_align(x[0], x[1], {2, 3}, {.sampling_ratio = 2});
       }},
      {"roi_align.fixed_aligned",
       [](Inputs x) {
         return roi_align(x[0], x[1], {2, 3}, {.sampling_ratio = 3, .aligned = true});
       }},
      {"roi_align.pyramid",
       [](Inputs x) {
         return pyramid_roi_align({x[1], x[2], x[3]}, x[0], 3, {.spatial_scale = 0.125, .sampling_ratio = 2});
       }},

      {"deform_conv2d.plain", padded, kChain},
      {"deform_conv2d.whole", padded, kChain | kKinked},
      {"deform_conv2d.grouped",
       [](Inputs x) {
         return deform_conv2d(x[0], x[1], x[2], x[3],
                              {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2}, x[4]);
       },
       kChain},

      {"take_rows.filled", [](Inputs x) { return take_rows(x[0], x[1], -2); }},
  };
}

}  // namespace halftone::test
