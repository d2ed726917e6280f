// The flash launches on the CPU. A task is one tile of own rows against all the rows that it walks over, so it needs no
// online softmax. The probabilities and their gradients are rounded where the GPU rounds them.
#include <numbers>
#include <vector>

#include "core/attention/flash.h"
#include "core/base/parallel.h"
#include "core/gemm/sgemm.h"

namespace halftone::detail {
namespace {

/// Row-major, in FP32.
struct HostRows {
  int rows = 0;
  int width = 0;
  std::vector<float> values;

  HostRows(int row_count, int columns)
      : rows(row_count), width(columns), values(static_cast<std::size_t>(rows) * width) {}
  float& at(int row, int column) { return values[static_cast<std::size_t>(row) * width + column]; }
};

HostRows multiply_rows(const HostRows& a, const HostRows& b, bool transposes_b) {
  HostRows product(a.rows, transposes_b ? b.rows : b.width);
  if (a.width == 0 || product.width == 0) return product;
  sgemm(a.rows, product.width, a.width, {a.values.data(), a.width}, {b.values.data(), b.width, transposes_b},
        product.values.data(), product.width, false);
  return product;
}

template <class T>
class FlashTask {
 public:
  FlashTask(const Flash& flash, int batch, int split, int tile)
      : flash_(flash), scoring_(flash.scoring), batch_(batch), split_(split), first_(tile * kScoreTile) {
    rows_ = lesser(kScoreTile, (flash.pass == FlashPass::KeyGradient ? scoring_.keys : scoring_.queries) - first_);
  }

  void forward() const {
    HostRows weights = multiply_rows(own(flash_.query), all(flash_.key), true);
    std::vector<float> factors(rows_);
    for (int row = 0; row < rows_; ++row) {
      float top = -INFINITY;
      for (int key = 0; key < scoring_.keys; ++key) {
        float& score = weights.at(row, key);
        score = scoring_.score(batch_, first_ + row, key, score).value;
        top = Largest()(top, score);
      }
      if (top == -INFINITY) top = 0;
      float sum = 0;
      for (int key = 0; key < scoring_.keys; ++key) {
        const float term = expf(weights.at(row, key) - top);
        sum += term;
        weights.at(row, key) = rounded_to<T>(term * scoring_.keeps(batch_, first_ + row, key));
      }
      factors[row] = sum == 0 ? scoring_.empty_row : scoring_.kept_scale / sum;
      if (flash_.new_sums == nullptr) continue;
      flash_.new_sums[sums_index(row)] = top;
      flash_.new_sums[sums_index(row) + 1] = sum == 0 ? INFINITY + scoring_.empty_row : log2f(sum);
    }
    store(flash_.result, multiply_rows(weights, all(flash_.value), false), factors);
  }

  void query_gradient() const {
    HostRows output = own(flash_.output);
    HostRows grad = own(flash_.output_grad);
    QueryStatistics& statistics = flash_.new_statistics[flash_.statistics_index(batch_, first_ / kScoreTile)];
    statistics = {};
    const HostRows keys = all(flash_.key);
    HostRows products = multiply_rows(own(flash_.query), keys, true);
    HostRows grads = multiply_rows(grad, all(flash_.value), true);
    for (int row = 0; row < rows_; ++row) {
      statistics.top[row] = flash_.sums[sums_index(row)];
      statistics.log_sum[row] = flash_.sums[sums_index(row) + 1];
      for (int column = 0; column < grad.width; ++column)
        statistics.delta[row] += output.at(row, column) * grad.at(row, column);
      for (int key = 0; key < scoring_.keys; ++key) {
        differentiate(statistics, first_ + row, key, products.at(row, key), grads.at(row, key));
        if (flash_.score_grad.data != nullptr)
          flash_.score_grad.row<T>(batch_, first_ + row)[key] = from_float<T>(grads.at(row, key));
      }
    }
    store(flash_.result, multiply_rows(grads, keys, false), std::vector<float>(rows_, scoring_.scale));
  }

  void key_gradient() const {
    const int share = flash_.tiling.tiles_per_split * kScoreTile;
    const int first_query = lesser(split_ * share, scoring_.queries);
    const int count = lesser(share, scoring_.queries - first_query);
    const HostRows queries = load(flash_.query, first_query, count);
    const HostRows grad = load(flash_.output_grad, first_query, count);
    HostRows weights = multiply_rows(own(flash_.key), queries, true);
    HostRows grads = multiply_rows(own(flash_.value), grad, true);
    for (int row = 0; row < rows_; ++row) {
      for (int column = 0; column < count; ++column) {
        const int query = first_query + column;
        differentiate(flash_.statistics[flash_.statistics_index(batch_, query / kScoreTile)], query, first_ + row,
                      weights.at(row, column), grads.at(row, column));
      }
    }
    store(flash_.result, multiply_rows(grads, queries, false), std::vector<float>(rows_, scoring_.scale));
    store(flash_.value_grad, multiply_rows(weights, grad, false), std::vector<float>(rows_, scoring_.kept_scale));
  }

 private:
  int64_t sums_index(int row) const { return (int64_t{batch_} * scoring_.queries + first_ + row) * 2; }

  /// Turns a product into its weight, and the weight's gradient into the score's.
  void differentiate(const QueryStatistics& statistics, int query, int key, float& product, float& grad) const {
    const int row = query % kScoreTile;
    const Scoring::Score score = scoring_.score(batch_, query, key, product);
    const float probability =
        exp2f((score.value - statistics.top[row]) * std::numbers::log2e_v<float> - statistics.log_sum[row]);
    const float kept = scoring_.keeps(batch_, query, key);
    product = rounded_to<T>(probability * kept);
    grad =
        score.is_filled ? 0 : rounded_to<T>(probability * (grad * kept * scoring_.kept_scale - statistics.delta[row]));
  }

  HostRows load(const FlashMatrices<const void>& source, int first, int count) const {
    HostRows result(count, source.width);
    for (int row = 0; row < count; ++row) {
      const T* values = source.row<T>(batch_, first + row);
      for (int column = 0; column < source.width; ++column) result.at(row, column) = to_float(values[column]);
    }
    return result;
  }
  HostRows own(const FlashMatrices<const void>& source) const { return load(source, first_, rows_); }
  HostRows all(const FlashMatrices<const void>& source) const { return load(source, 0, source.rows); }

  void store(const FlashMatrices<void>& target, HostRows sums, const std::vector<float>& factors) const {
    const auto store_as = [&]<class Element>(Element* /*type*/) {
      for (int row = 0; row < rows_; ++row) {
        Element* values = target.row<Element>(split_ * flash_.batches + batch_, first_ + row);
        for (int column = 0; column < target.width; ++column)
          values[column] = from_float<Element>(sums.at(row, column) * factors[row]);
      }
    };
    flash_.tiling.splits.value() > 1 ? store_as(static_cast<float*>(nullptr)) : store_as(static_cast<T*>(nullptr));
  }

  const Flash& flash_;
  const Scoring& scoring_;
  int batch_;
  int split_;
  int first_;
  int rows_;
};

}  // namespace

void Flash::cpu() const {
  if (flash_emulator()) return flash_emulator()(*this);
  const int tiles = ceil_div(pass == FlashPass::KeyGradient ? scoring.keys : scoring.queries, kScoreTile);
  visit_half(dtype, [&]<class T>(T* /*type*/) {
    parallel_for(int64_t{batches} * tiling.splits.value() * tiles, 1, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const auto [batch, split] = tiling.splits.divide(static_cast<int>(index / tiles));
        const FlashTask<T> task(*this, batch, split, static_cast<int>(index % tiles));
        switch (pass) {
          case FlashPass::Forward: task.forward(); break;
          case FlashPass::QueryGradient: task.query_gradient(); break;
          case FlashPass::KeyGradient: task.key_gradient(); break;
        }
      }
    });
  });
}

}  // namespace halftone::detail
