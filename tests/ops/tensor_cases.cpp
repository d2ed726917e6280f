// The twins of scripts/fixtures/tensor_cases.py.
#include <halftone/core/ops.h>

#include "tests/ops/cases.h"

namespace halftone::test {
namespace {

Tensor flipped(const Tensor& matrices) { return matrices.transpose(-2, -1); }

}  // namespace

std::vector<OpCase> tensor_cases() {
  return {
      {"add", [](Inputs x) { return x[0] + x[1]; }},
      {"sub", [](Inputs x) { return x[0] - x[1]; }},
      {"mul", [](Inputs x) { return x[0] * x[1]; }},
      {"div", [](Inputs x) { return x[0] / x[1]; }},
      {"pow", [](Inputs x) { return pow(x[0], x[1]); }},
      {"maximum", [](Inputs x) { return maximum(x[0], x[1]); }, kKinked},
      {"minimum", [](Inputs x) { return minimum(x[0], x[1]); }, kKinked},
      {"add.fp32", [](Inputs x) { return x[0] + x[1]; }, kFloatResult},
      {"mul.fp32", [](Inputs x) { return x[0] * x[1]; }, kFloatResult},
      {"div.integers", [](Inputs x) { return x[0] / x[1]; }, kFloatResult},
      {"pow.integers", [](Inputs x) { return pow(x[0], x[1]); }, kFloatResult},
      {"mul.itself", [](Inputs x) { return x[0] * x[0]; }},
      {"add.number", [](Inputs x) { return x[0] + 0.3; }},
      {"add.integer", [](Inputs x) { return x[0] + 7; }},
      {"sub.from_number", [](Inputs x) { return 2 - x[0]; }},
      {"mul.number", [](Inputs x) { return -1.7 * x[0]; }},
      {"mul.integers_by_fraction", [](Inputs x) { return x[0] * 0.25; }, kFloatResult},
      {"div.by_number", [](Inputs x) { return x[0] / 3; }},
      {"div.number_by", [](Inputs x) { return 3 / x[0]; }},
      {"pow.square", [](Inputs x) { return pow(x[0], 2); }},
      {"pow.cube", [](Inputs x) { return pow(x[0], 3); }},
      {"pow.zero", [](Inputs x) { return pow(x[0], 0); }},
      {"pow.fraction", [](Inputs x) { return pow(x[0], -0.75); }},
      {"pow.of_number", [](Inputs x) { return pow(2.5, x[0]); }},
      {"maximum.number", [](Inputs x) { return maximum(x[0], 0.5); }, kKinked},
      {"minimum.number", [](Inputs x) { return minimum(0.5, x[0]); }, kKinked},
      {"where", [](Inputs x) { return where(x[0], x[1], x[2]); }},
      {"where.number", [](Inputs x) { return where(x[0], -2.0, x[1]); }},

      {"eq", [](Inputs x) { return x[0] == x[1]; }},
      {"ne", [](Inputs x) { return x[0] != x[1]; }},
      {"lt", [](Inputs x) { return x[0] < x[1]; }},
      {"le", [](Inputs x) { return x[0] <= x[1]; }},
      {"gt", [](Inputs x) { return x[0] > x[1]; }},
      {"ge", [](Inputs x) { return x[0] >= x[1]; }},
      {"gt.number", [](Inputs x) { return x[0] > 0.5; }},
      {"le.number_first", [](Inputs x) { return 0 <= x[0]; }},
      {"logical_and", [](Inputs x) { return logical_and(x[0], x[1]); }},
      {"logical_or", [](Inputs x) { return logical_or(x[0], x[1]); }},
      {"logical_not", [](Inputs x) { return logical_not(x[0]); }},
      {"isfinite", [](Inputs x) { return isfinite(x[0]); }},

      {"neg", [](Inputs x) { return -x[0]; }},
      {"abs", [](Inputs x) { return abs(x[0]); }, kKinked},
      {"exp", [](Inputs x) { return exp(x[0]); }},
      {"log", [](Inputs x) { return log(x[0]); }},
      {"sqrt", [](Inputs x) { return sqrt(x[0]); }},
      {"rsqrt", [](Inputs x) { return rsqrt(x[0]); }},
      {"sin", [](Inputs x) { return sin(x[0]); }},
      {"cos", [](Inputs x) { return cos(x[0]); }},
      {"clamp", [](Inputs x) { return clamp(x[0], -0.51, 0.7); }, kKinked},
      {"clamp.below", [](Inputs x) { return clamp(x[0], 0.1); }, kKinked},

      {"sum.all", [](Inputs x) { return sum(x[0]); }, kFloatResult},
      {"sum.dim", [](Inputs x) { return sum(x[0], {1}); }, kFloatResult},
      {"sum.first", [](Inputs x) { return sum(x[0], {0}, true); }, kFloatResult},
      {"sum.dims",
       [](Inputs x) {
         return sum(x[0], {0, 2, -1}, true);
       },
       kFloatResult},
      {"mean.all", [](Inputs x) { return mean(x[0]); }, kFloatResult},
      {"mean.dim", [](Inputs x) { return mean(x[0], {1}, true); }, kFloatResult},
      {"mean.dims",
       [](Inputs x) {
         return mean(x[0], {-1, 0});
       },
       kFloatResult},
      {"var.all", [](Inputs x) { return var(x[0]); }, kFloatResult},
      {"var.dim", [](Inputs x) { return var(x[0], {1}); }, kFloatResult},
      {"var.biased",
       [](Inputs x) {
         return var(x[0], {0, 2, 3}, true, 0);
       },
       kFloatResult},
      {"amax.all", [](Inputs x) { return amax(x[0]); }, kKinked},
      {"amax.dim", [](Inputs x) { return amax(x[0], {1}); }, kKinked},
      {"amax.dims",
       [](Inputs x) {
         return amax(x[0], {0, -1}, true);
       },
       kKinked},
      {"amin.all", [](Inputs x) { return amin(x[0]); }, kKinked},
      {"amin.dim", [](Inputs x) { return amin(x[0], {1}); }, kKinked},
      {"amin.dims",
       [](Inputs x) {
         return amin(x[0], {0, -1}, true);
       },
       kKinked},
      {"argmax", [](Inputs x) { return argmax(x[0], 1); }},
      {"argmin", [](Inputs x) { return argmin(x[0], -2, true); }},

      {"matmul", [](Inputs x) { return matmul(x[0], x[1]); }},
      {"matmul.left_transposed", [](Inputs x) { return matmul(flipped(x[0]), x[1]); }},
      {"matmul.right_transposed", [](Inputs x) { return matmul(x[0], flipped(x[1])); }},
      {"matmul.both_transposed", [](Inputs x) { return matmul(flipped(x[0]), flipped(x[1])); }},

      {"cat", [](Inputs x) { return cat(x, 1); }},
      {"cat.repeated",
       [](Inputs x) {
         return cat({x[0], x[1], x[0]});
       }},
      {"stack", [](Inputs x) { return stack(x); }},
      {"stack.last", [](Inputs x) { return stack(x, -1); }},
      {"gather", [](Inputs x) { return gather(x[0], 1, x[1]); }},
      {"gather.first", [](Inputs x) { return gather(x[0], 0, x[1]); }},
      {"softmax", [](Inputs x) { return softmax(x[0], -1); }, kFloatResult},
      {"softmax.channels", [](Inputs x) { return softmax(x[0], 1); }, kFloatResult},
      {"log_softmax", [](Inputs x) { return log_softmax(x[0], -1); }, kFloatResult},
      {"log_softmax.channels", [](Inputs x) { return log_softmax(x[0], 1); }, kFloatResult},
      {"topk.values", [](Inputs x) { return topk(x[0], 3).values; }, kKinked},
      {"topk.indices", [](Inputs x) { return topk(x[0], 3).indices; }},
      {"topk.smallest_values", [](Inputs x) { return topk(x[0], 2, 0, false).values; }, kKinked},
      {"topk.smallest_indices", [](Inputs x) { return topk(x[0], 2, 0, false).indices; }},

      {"reshape",
       [](Inputs x) {
         return x[0].reshape({-1, 2, 3});
       }},
      {"flatten", [](Inputs x) { return x[0].flatten(); }},
      {"flatten.middle", [](Inputs x) { return x[0].flatten(1, -2); }},
      {"permute",
       [](Inputs x) {
         return x[0].permute({2, 0, -1, 1});
       }},
      {"transpose", [](Inputs x) { return x[0].transpose(1, -1); }},
      {"slice", [](Inputs x) { return x[0].slice(1, 1, 100, 2); }},
      {"slice.negative", [](Inputs x) { return x[0].slice(-1, -3, -1); }},
      {"slice.nothing", [](Inputs x) { return x[0].slice(1, 2, 1); }},
      {"slice.overlapping", [](Inputs x) { return x[0].slice(0, 0, -1) * x[0].slice(0, 1, 19); }},
      {"select", [](Inputs x) { return x[0].select(1, -2); }},
      {"squeeze", [](Inputs x) { return x[0].squeeze(1); }},
      {"unsqueeze", [](Inputs x) { return x[0].unsqueeze(-1).unsqueeze(0); }},
      {"expand",
       [](Inputs x) {
         return x[0].expand({2, -1, 19});
       }},
      {"contiguous", [](Inputs x) { return x[0].transpose(0, 2).contiguous(); }},
      {"clone", [](Inputs x) { return x[0].clone(); }},
      {"detach", [](Inputs x) { return x[0] * x[0].detach(); }, kKinked},
      {"to.fp32", [](Inputs x) { return x[0].to(DType::Float32); }, kFloatResult},
      {"to.int64", [](Inputs x) { return x[0].to(DType::Int64); }},
      {"to.int32", [](Inputs x) { return x[0].to(DType::Int32); }},
      {"to.uint8", [](Inputs x) { return x[0].to(DType::UInt8); }},
      {"to.bool", [](Inputs x) { return x[0].to(DType::Bool); }},
      {"zeros_like", [](Inputs x) { return zeros_like(x[0]); }},
      {"ones_like", [](Inputs x) { return ones_like(x[0]); }},
      {"copy_", [](Inputs x) { return x[0].clone().copy_(x[1]); }},
      {"add_", [](Inputs x) { return x[0].clone().add_(x[1]); }},
      {"mul_", [](Inputs x) { return x[0].clone().mul_(0.3); }},
      {"fill_", [](Inputs x) { return x[0].clone().fill_(0.3); }},
  };
}

}  // namespace halftone::test
