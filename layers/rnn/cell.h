// The arithmetic of one LSTM unit in one step, in FP32. Every route computes with these.
#pragma once

#include "core/math/gates.h"

namespace halftone::detail {

constexpr int kGates = 4;

/// A number for each gate, in PyTorch's order: input, forget, cell, output.
struct Gates {
  float of[kGates];
};

HT_PORTABLE float logistic(float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(1, 1 + __expf(-x));
#else
  return 1 / (1 + expf(-x));
#endif
}

struct ActivatedGates {
  float of[kGates];
};

/// A unit's state, or the gradient of it.
struct UnitState {
  float hidden = 0;
  float cell = 0;
};

/// The step from the gates' values before their activations.
struct UnitStep {
  float input;
  float forget;
  float candidate;
  float output;
  float cell;
  float squashed_cell;

  HT_PORTABLE UnitStep(const Gates& gates, float earlier_cell)
      : input(logistic(gates.of[0])),
        forget(logistic(gates.of[1])),
        candidate(tanhf(gates.of[2])),
        output(logistic(gates.of[3])),
        cell(forget * earlier_cell + input * candidate),
        squashed_cell(tanhf(cell)) {}
  /// For a half type.
  HT_PORTABLE UnitStep(const ActivatedGates& gates, float earlier_cell)
      : input(gates.of[0]),
        forget(gates.of[1]),
        candidate(gates.of[2]),
        output(gates.of[3]),
        cell(forget * earlier_cell + input * candidate),
        squashed_cell(tanh_from(logistic(2 * cell), cell)) {}

  HT_PORTABLE UnitState state() const { return {output * squashed_cell, cell}; }
};

/// A step's derivatives. They do not depend on any gradient, so a kernel can have them ready before that arrives.
struct UnitSlopes {
  Gates gates{};  ///< Of the cell by the first three gates, and of the hidden value by the last.
  float hidden_by_cell = 0;
  float forget = 0;

  UnitSlopes() = default;
  HT_PORTABLE UnitSlopes(const Gates& saved, float earlier_cell)
      : UnitSlopes(UnitStep(saved, earlier_cell), earlier_cell) {}
  HT_PORTABLE UnitSlopes(const UnitStep& step, float earlier_cell) {
    gates = {{step.candidate * step.input * (1 - step.input), earlier_cell * step.forget * (1 - step.forget),
              step.input * (1 - step.candidate * step.candidate),
              step.squashed_cell * step.output * (1 - step.output)}};
    hidden_by_cell = step.output * (1 - step.squashed_cell * step.squashed_cell);
    forget = step.forget;
  }

  /// Returns the gates' gradients, and moves `grad` to before the step. That leaves out the hidden value's, which is
  /// the product of all units' gate gradients with the weights.
  HT_PORTABLE Gates step_back(UnitState& grad, float output_grad) const {
    const float hidden = grad.hidden + output_grad;
    const float cell = grad.cell + hidden * hidden_by_cell;
    grad = {0, cell * forget};
    return {{cell * gates.of[0], cell * gates.of[1], cell * gates.of[2], hidden * gates.of[3]}};
  }
};

}  // namespace halftone::detail
