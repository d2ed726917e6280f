// normalize and cosine_similarity. A team takes one vector (a line), and backward recomputes its norm.
#pragma once

#include "core/kernels/lines.h"

namespace halftone::detail {

/// One line of an operand.
struct Line {
  Input values;
  int64_t start;
  int64_t step;

  HT_PORTABLE float operator[](int64_t i) const { return values.get(start + i * step); }
};

/// A line's L2 norm is `largest` times `relative`. The two stay apart, since BF16 and FP32 hold values whose squares
/// overflow FP32. Both are 1 for a line of zeros.
struct MeasuredLine {
  Line line;
  float largest;
  float relative;
  float share;  ///< Its length over eps, but at most 1.
  float gain;   ///< What its gradient is multiplied by.

  HT_PORTABLE float direction(int64_t i) const { return line[i] / largest / relative; }
  HT_PORTABLE float normalised(int64_t i) const { return direction(i) * share; }
};

template <int kOperands>
struct VectorLines : Lines<kOperands> {
  float eps = 0;
  float gain_at_zero = 0;

  template <class Team>
  HT_PORTABLE MeasuredLine measure(const Line& line, Team team) const {
    float largest = 0;
    for (int64_t i = team.lane(); i < this->length; i += Team::kSize) largest = Largest{}(largest, fabsf(line[i]));
    largest = team.reduce(largest, Largest{});
    if (largest == 0) return {line, 1, 1, 0, gain_at_zero};
    float squares = 0;
    for (int64_t i = team.lane(); i < this->length; i += Team::kSize) {
      const float scaled = line[i] / largest;
      squares += scaled * scaled;
    }
    const float relative = sqrtf(team.reduce(squares, Plus{}));
    if (largest * relative < eps) return {line, largest, relative, largest * relative / eps, 1 / eps};
    return {line, largest, relative, 1, 1 / largest / relative};
  }

  template <class Team>
  HT_PORTABLE float cosine(const MeasuredLine& a, const MeasuredLine& b, Team team) const {
    float sum = 0;
    for (int64_t i = team.lane(); i < this->length; i += Team::kSize) sum += a.normalised(i) * b.normalised(i);
    return team.reduce(sum, Plus{});
  }
};

struct Normalize : VectorLines<2> {
  Input input;
  Output output;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    const MeasuredLine x = measure({input, start.of[0], step[0]}, team);
    for (int64_t i = team.lane(); i < length; i += Team::kSize) output.set(start.of[1] + i * step[1], x.normalised(i));
  }
};

struct NormalizeBackward : VectorLines<3> {
  Input input;
  Input grad;
  Output input_grad;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    const MeasuredLine x = measure({input, start.of[0], step[0]}, team);
    const Line g{grad, start.of[1], step[1]};
    float along = 0;
    for (int64_t i = team.lane(); i < length; i += Team::kSize) along += g[i] * x.direction(i);
    along = team.reduce(along, Plus{});
    // Below eps the divisor is a constant.
    if (x.share < 1) along = 0;
    for (int64_t i = team.lane(); i < length; i += Team::kSize)
      input_grad.set(start.of[2] + i * step[2], (g[i] - along * x.direction(i)) * x.gain);
  }
};

/// The output has one element for each line.
struct Cosine : VectorLines<3> {
  Input first;
  Input second;
  Output output;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    const MeasuredLine a = measure({first, start.of[0], step[0]}, team);
    const MeasuredLine b = measure({second, start.of[1], step[1]}, team);
    const float result = cosine(a, b, team);
    if (team.lane() == 0) output.set(start.of[2], result);
  }
};

/// Gives the gradient of `first`. As in PyTorch, it also passes through a length that was raised to eps.
struct CosineBackward : VectorLines<4> {
  Input first;
  Input second;
  Input grad;
  Output first_grad;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    const MeasuredLine a = measure({first, start.of[0], step[0]}, team);
    const MeasuredLine b = measure({second, start.of[1], step[1]}, team);
    const float result = cosine(a, b, team);
    const float factor = grad.get(start.of[2]) * a.gain;
    for (int64_t i = team.lane(); i < length; i += Team::kSize)
      first_grad.set(start.of[3] + i * step[3], (b.normalised(i) - result * a.direction(i)) * factor);
  }
};

}  // namespace halftone::detail
