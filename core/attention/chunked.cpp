// The route for what the flash kernels do not take: FP32, wide heads, and cards without tensor cores. The products are
// GEMMs over one chunk of the scores at a time, so the scratch memory is bounded, and backward computes them again.
#include <halftone/core/ops.h>

#include "core/attention/routes.h"
#include "core/device/card.h"
#include "core/ops/copy.h"
#include "core/ops/matmul.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {
namespace {

/// Some batch entries with all their queries, or some queries of one entry.
struct ScoreChunk {
  int64_t first_batch;
  int64_t end_batch;
  int64_t first_query;
  int64_t end_query;

  Tensor batches_of(const Tensor& matrices) const { return matrices.slice(0, first_batch, end_batch); }
  Tensor rows_of(const Tensor& matrices) const { return batches_of(matrices).slice(1, first_query, end_query); }
};

std::vector<ScoreChunk> chunks_of(const Attention& attention) {
  // Enough to fill a GPU, or to stay in a CPU's cache.
  const int64_t most_scores = target_card(attention.query.device()) != nullptr ? 1 << 24 : 1 << 18;
  const auto evenly = [](int64_t count, int64_t most) {
    return ceil_div(count, ceil_div(count, greater<int64_t>(most, 1)));
  };
  const int64_t rows = evenly(attention.queries(), most_scores / attention.keys());
  const int64_t batches = evenly(attention.batches(), most_scores / attention.keys() / attention.queries());
  std::vector<ScoreChunk> chunks;
  for (int64_t batch = 0; batch < attention.batches(); batch += batches) {
    for (int64_t row = 0; row < attention.queries(); row += rows) {
      chunks.push_back(
          {batch, lesser(batch + batches, attention.batches()), row, lesser(row + rows, attention.queries())});
    }
  }
  return chunks;
}

Tensor as_one_batch(const Attention& attention, const Tensor& matrices) {
  return matrices.detach().reshape({attention.batches(), matrices.size(-2), matrices.size(-1)});
}

struct ChunkWeights {
  Tensor weights;
  Tensor product_grads;
};

/// `weight_grads` is undefined in forward. `score_grads` is AttentionGradients::scores.
ChunkWeights weigh(const ScoringTensors& scoring, const ScoreChunk& chunk, const Tensor& query, const Tensor& key,
                   const Tensor& weight_grads, const Tensor& score_grads) {
  const Tensor products = gemm("attention_scores", query, key.transpose(1, 2), DType::Float32);
  ChunkWeights result{new_like(products, query.dtype()),
                      weight_grads.defined() ? new_like(products, query.dtype()) : Tensor()};
  Launch<WeighScores> launch(weight_grads.defined() ? "attention_softmax_backward" : "attention_softmax");
  launch->count = products.size(0) * products.size(1);
  launch->length = static_cast<int>(products.size(2));
  launch->rows = static_cast<int>(products.size(1));
  launch->first_batch = static_cast<int>(chunk.first_batch);
  launch->first_query = static_cast<int>(chunk.first_query);
  scoring.bind(launch);
  launch.read(launch->products, products);
  launch.read(launch->weight_grads, weight_grads);
  launch.write(launch->weights, result.weights);
  launch.write(launch->product_grads, result.product_grads);
  if (score_grads.defined()) {
    launch->score_grads.pitch = static_cast<int>(score_grads.size(2));
    launch.write(static_cast<Output&>(launch->score_grads), chunk.rows_of(score_grads));
  }
  launch.run();
  return result;
}

/// Collects a result as [batches, rows, columns], in place if its strides allow that.
class ChunkedResult {
 public:
  ChunkedResult(const Attention& attention, const Tensor& target) : target_(target) {
    if (!target.defined()) return;
    const Tensor whole =
        target.is_contiguous() ? target : new_contiguous(target.shape(), target.dtype(), target.device());
    matrices_ = as_one_batch(attention, whole);
  }
  const Tensor& matrices() const { return matrices_; }
  void finish() const {
    if (target_.defined() && !target_.is_contiguous()) copy_into(target_, matrices_.reshape(target_.shape()));
  }

 private:
  Tensor target_;
  Tensor matrices_;
};

}  // namespace

void chunked_forward(const Attention& attention, const Tensor& output) {
  const ScoringTensors scoring(attention);
  const Tensor query = as_one_batch(attention, attention.query);
  const Tensor key = as_one_batch(attention, attention.key);
  const Tensor value = as_one_batch(attention, attention.value);
  const ChunkedResult result(attention, output);
  for (const ScoreChunk& chunk : chunks_of(attention)) {
    const Tensor weights = weigh(scoring, chunk, chunk.rows_of(query), chunk.batches_of(key), {}, {}).weights;
    gemm_into("attention", chunk.rows_of(result.matrices()), weights, chunk.batches_of(value));
  }
  result.finish();
}

void chunked_backward(const Attention& attention, const Tensor& output_grad, const AttentionGradients& grads) {
  const ScoringTensors scoring(attention);
  const Tensor query = as_one_batch(attention, attention.query);
  const Tensor key = as_one_batch(attention, attention.key);
  const Tensor value = as_one_batch(attention, attention.value);
  const Tensor grad = as_one_batch(attention, output_grad);
  const ChunkedResult query_grad(attention, grads.query);
  const ChunkedResult key_grad(attention, grads.key);
  const ChunkedResult value_grad(attention, grads.value);
  constexpr std::string_view kName = "attention_backward";
  Tensor key_sum;
  Tensor value_sum;
  for (const ScoreChunk& chunk : chunks_of(attention)) {
    const Tensor weight_grads =
        gemm(kName, chunk.rows_of(grad), chunk.batches_of(value).transpose(1, 2), DType::Float32);
    const ChunkWeights weighed =
        weigh(scoring, chunk, chunk.rows_of(query), chunk.batches_of(key), weight_grads, grads.scores);
    gemm_into(kName, chunk.rows_of(query_grad.matrices()), weighed.product_grads, chunk.batches_of(key));
    if (!grads.key.defined()) continue;

    // The chunks of one batch entry's queries are summed in FP32.
    const auto collect = [&](const ChunkedResult& result, Tensor& sum, const Tensor& by_query, const Tensor& operand) {
      const Tensor target = chunk.batches_of(result.matrices());
      if (chunk.end_query - chunk.first_query == attention.queries())
        return gemm_into(kName, target, by_query.transpose(1, 2), chunk.rows_of(operand));
      const Tensor part = gemm(kName, by_query.transpose(1, 2), chunk.rows_of(operand), DType::Float32);
      sum = chunk.first_query == 0 ? part : sum + part;
      if (chunk.end_query == attention.queries()) copy_into(target, sum);
    };
    collect(key_grad, key_sum, weighed.product_grads, query);
    collect(value_grad, value_sum, weighed.weights, grad);
  }
  for (const ChunkedResult* result : {&query_grad, &key_grad, &value_grad}) result->finish();
}

}  // namespace halftone::detail
