#include "core/indexing/sort.h"

#include "core/base/check.h"
#include "core/kernels/reorder/sort.h"
#include "core/launch/kernel_launch.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

Tensor largest_keys(std::string_view name, const Tensor& keys, int64_t kept) {
  const int64_t rows = keys.size(0);
  if (keys.size(1) > kLongestSortedRow) fail(name, "{} elements are to be sorted, and the limit is 2^30", keys.size(1));
  if (kept == 0) return new_contiguous({rows, 0}, DType::Int64, keys.device());
  Runs runs{static_cast<int>(keys.size(1)), static_cast<int>(kept)};
  Tensor sorted = keys;
  const auto merge = [&]<class Round>(Round round) {
    round.count = rows * runs.row_pitch();
    runs.span = static_cast<int>(lesser<int64_t>(int64_t{runs.span} * Round::kWays, runs.length));
    round.to = runs;
    Launch<Round> launch(name, round);
    launch.read(launch->keys, sorted);
    sorted = new_contiguous({rows, runs.row_pitch()}, DType::Int64, keys.device());
    launch.write(launch->merged, sorted);
    launch.run();
  };
  if (runs.span < runs.length) merge(RankKeys{});
  while (runs.span < runs.length) merge(MergeRuns{.from = runs, .to = {}});
  return sorted;
}

Tensor best_positions(std::string_view name, const Tensor& scores, int64_t count, bool largest, const Tensor& valid) {
  Shape shape = without(scores.shape(), scores.dim() - 1);
  const int64_t length = scores.size(-1);
  const Tensor keys = new_contiguous({element_count(shape), length}, DType::Int64, scores.device());
  Launch<ScoreKeys> make(name, {.count = keys.numel(), .length = length, .largest = largest, .scores = {}});
  make.read(make->scores, scores.detach().contiguous());
  if (valid.defined()) make.read(make->valid, valid.contiguous());
  make.write(make->keys, keys);
  make.run();

  shape.push_back(count);
  Tensor positions = new_contiguous(shape, DType::Int64, scores.device());
  Launch<KeyPositions> read(name, {.count = positions.numel(), .wanted = count, .kept = lesser(count, length)});
  read.read(read->keys, largest_keys(name, keys, read->kept));
  read.write(read->positions, positions);
  read.run();
  return positions;
}

}  // namespace halftone::detail
