// Muon's step for a batch of matrices, which are padded with zeros to one size for the products between these kernels.
// Padding changes no singular value.
#pragma once

#include "optim/kernels.h"

namespace halftone::detail {

struct MatrixBatch : GroupStep {
  static constexpr int kCapacity = 32;

  struct Matrix : UpdatedTensor {
    int rows = 0;
    int columns = 0;

    /// Of width 0 in the padding.
    HT_PORTABLE Stretch pack_at(int row, int column) const {
      return {int64_t{row} * columns + column, row < rows ? greater(lesser(kPack, columns - column), 0) : 0};
    }
  };

  int64_t count = 0;
  int rows = 0;
  int columns = 0;  ///< A multiple of kPack.
  Matrix matrices[kCapacity];

  /// Turns a gradient into the direction of the step, given the velocity that has taken it in.
  HT_PORTABLE void aim(float (&grads)[kPack], const float (&velocity)[kPack]) const {
    HT_UNROLL
    for (int i = 0; i < kPack; ++i)
      grads[i] = rule.nesterov ? grads[i] * decision->multiplier + momentum() * velocity[i] : velocity[i];
  }

  struct Place {
    int64_t matrix;
    Stretch span;
  };
  HT_PORTABLE Place place_of(int64_t pack) const {
    const int64_t line = pack / (columns / kPack);
    const int64_t matrix = line / rows;
    return {matrix,
            matrices[matrix].pack_at(static_cast<int>(line % rows), static_cast<int>(pack * kPack - line * columns))};
  }
};

/// Updates a row of the velocity, and sums the squares of its direction and of its weights.
struct AdvanceVelocity : MatrixBatch {
  int64_t length = 0;
  float* squares = nullptr;  ///< [matrices, 2, rows].

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const Matrix& matrix = matrices[index / rows];
    const auto own = static_cast<int>(index % rows);
    const int end = own < matrix.rows && !skips(matrix) ? matrix.columns : 0;
    float of_direction = 0;
    float of_weights = 0;
    for (int column = team.lane() * kPack; column < end; column += Team::kSize * kPack) {
      const Stretch span = matrix.pack_at(own, column);
      float grads[kPack];
      float velocity[kPack];
      float weights[kPack] = {};
      span.load(matrix.grad, grads);
      span.load({matrix.moments[0]}, velocity);
      if (rule.normalizes) span.load(matrix.parameter.input(), weights);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) velocity[i] = momentum() * velocity[i] + grads[i] * decision->multiplier;
      span.store({matrix.moments[0]}, velocity);
      aim(grads, velocity);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        of_direction += grads[i] * grads[i];
        of_weights += weights[i] * weights[i];
      }
    }
    of_direction = team.reduce(of_direction, Plus{});
    of_weights = team.reduce(of_weights, Plus{});
    if (team.lane() != 0) return;
    squares[2 * index - own] = of_direction;
    squares[2 * index - own + rows] = of_weights;
  }
};

/// Scales each direction to a norm of 1, which no singular value then exceeds. An element is a pack of the batch.
struct GatherDirections : MatrixBatch {
  const float* squares = nullptr;  ///< [matrices, 2].
  Output directions;

  HT_PORTABLE void operator()(int64_t pack) const {
    const auto [number, span] = place_of(pack);
    const Matrix& matrix = matrices[number];
    float values[kPack] = {};
    if (span.width > 0 && !skips(matrix)) {
      float velocity[kPack];
      span.load(matrix.grad, values);
      span.load({matrix.moments[0]}, velocity);
      aim(values, velocity);
      const float scale = 1 / greater(sqrtf(squares[2 * number]), 1e-7F);
      HT_UNROLL
      for (float& value : values) value *= scale;
    }
    directions.set_pack(pack * kPack, 1, kPack, values);
  }
};

/// From G = X X^T and its square, the factor that takes X one step on. Jordan's coefficients raise small singular
/// values quickly, and leave all between about 0.7 and 1.2.
struct NewtonSchulzFactor {
  int64_t count = 0;
  int64_t side = 0;
  Input gram;
  Input squared;
  Output factor;

  HT_PORTABLE void operator()(int64_t index) const {
    const bool is_diagonal = index % side == index / side % side;
    factor.set(index, (is_diagonal ? 3.4445F : 0) - 4.7750F * gram.get(index) + 2.0315F * squared.get(index));
  }
};

struct ApplyDirections : MatrixBatch {
  const float* squares = nullptr;  ///< [matrices, 2].
  Input directions;

  HT_PORTABLE void operator()(int64_t pack) const {
    const auto [number, span] = place_of(pack);
    const Matrix& matrix = matrices[number];
    if (span.width == 0 || skips(matrix)) return;
    float weights[kPack];
    float values[kPack];
    directions.get_pack(pack * kPack, 1, kPack, values);
    matrix.load_weights(span, weights);
    const auto height = static_cast<float>(matrix.rows);
    const float rate = *lr * decision->lr_factor;
    const float of_weights = squares[2 * number + 1];
    const float kept = (of_weights > 0 ? sqrtf(height / of_weights) : 1) * (1 - rate * rule.weight_decay);
    const float stride = rate * sqrtf(greater(height / static_cast<float>(matrix.columns), 1.0F));
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) weights[i] = kept * weights[i] - stride * values[i];
    store_weights(matrix, span, weights);
  }
};

}  // namespace halftone::detail
