#include "cli/bench/lstm_workload.h"

#include <halftone/core/ops.h>

namespace halftone::train {

const std::vector<std::pair<std::string, LstmWorkload::Sizes>>& LstmWorkload::named() {
  static const std::vector<std::pair<std::string, Sizes>> all{{"lstm_small", {26, 32, 64, 32, true}},
                                                              {"lstm_medium", {256, 64, 256, 256}},
                                                              {"lstm_large", {256, 64, 1024, 1024}}};
  return all;
}

LstmWorkload::LstmWorkload(const Sizes& sizes, const Execution& execution)
    : model(sizes.features, sizes.hidden, {.bidirectional = sizes.bidirectional}), step([this] {
        model(input).output.backward(output_grad);
        input.clear_grad();
        for (const Tensor& parameter : model.parameters()) parameter.clear_grad();
      }) {
  set_precision(model, execution.level, {.half = execution.half});
  const DType dtype = execution.level == Level::O0 ? DType::Float32 : execution.half;
  input = randn({sizes.steps, sizes.batch, sizes.features}, {.dtype = dtype, .requires_grad = true});
  output_grad = randn({sizes.steps, sizes.batch, sizes.hidden * (sizes.bidirectional ? 2 : 1)}, {.dtype = dtype}) / 16;
}

}  // namespace halftone::train
