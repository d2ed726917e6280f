#include "amp/measure.h"

#include <halftone/core/autograd.h>

#include "amp/kernels.h"
#include "core/launch/kernel_launch.h"
#include "core/ops/copy.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

Measurement measure(const Tensor& tensor) {
  const NoGrad no_grad;
  std::vector<Tally> tallies(ceil_div(tensor.numel(), TallyChunks::length));
  const Tensor on_device = new_contiguous({std::ssize(tallies), sizeof(Tally)}, DType::UInt8, tensor.device());
  Launch<TallyChunks> launch("measure");
  launch->count = std::ssize(tallies);
  launch->elements = tensor.numel();
  launch.read(launch->values, dense(tensor));
  launch.write(launch->tallies, on_device);
  launch.run();
  read_to_host(on_device, DType::UInt8, tallies.data());

  Measurement total;
  for (const Tally& each : tallies) {
    merge(total, {each.count, each.infinite + each.nans, each.zeros, each.subnormal, each.underflowing, each.lowest,
                  each.highest});
    total.infinite += each.infinite;
  }
  return total;
}

void merge(ValueRange& total, const ValueRange& part) {
  if (part.count > part.not_finite) {
    const bool is_first = total.count == total.not_finite;
    total.lowest = is_first ? part.lowest : lesser(total.lowest, part.lowest);
    total.highest = is_first ? part.highest : greater(total.highest, part.highest);
  }
  total.count += part.count;
  total.not_finite += part.not_finite;
  total.zeros += part.zeros;
  total.subnormal += part.subnormal;
  total.underflowing += part.underflowing;
}

}  // namespace halftone::detail
