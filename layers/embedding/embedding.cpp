#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/embedding.h>

#include <bit>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"
#include "layers/embedding/kernels.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kEmbedding = "embedding";

/// -1 if there is none.
int64_t padding_row(const EmbeddingOptions& options, int64_t rows) {
  if (!options.padding_idx) return -1;
  const int64_t row = *options.padding_idx;
  if (row < -rows || row >= rows) fail(kEmbedding, "padding_idx {} is out of range for a table of {} rows", row, rows);
  return row < 0 ? row + rows : row;
}

template <class Kernel>
Launch<Kernel> start(std::string_view name, const TableShape& table, int64_t count) {
  Launch<Kernel> launch(name);
  static_cast<TableShape&>(*launch) = table;
  launch->count = count;
  return launch;
}

Tensor sorted_keys(const TableShape& table, const Tensor& indices, int64_t padding) {
  Tensor keys = new_contiguous({table.lookups}, DType::Int64, indices.device());
  auto make = start<MakeLookupKeys>("embedding_keys", table, table.lookups);
  make->padding_row = padding;
  make.read(make->indices, indices);
  make.write(make->keys, keys);
  make.run();
  for (int64_t run = 1; run < table.lookups; run *= MergeKeyRuns::kRuns) {
    auto merge = start<MergeKeyRuns>("embedding_sort", table, table.lookups);
    merge->run = run;
    const Tensor runs = std::exchange(keys, new_like(keys, DType::Int64));
    merge.read(merge->keys, runs);
    merge.write(merge->merged, keys);
    merge.run();
  }
  return keys;
}

Tensor table_gradient(const TableShape& table, const Tensor& keys, const Tensor& grad) {
  const Tensor starts = new_contiguous({table.rows + 1}, DType::Int64, grad.device());
  auto find = start<FindRowStarts>("embedding_starts", table, table.rows + 1);
  find.read(find->keys, keys);
  find.write(find->starts, starts);
  find.run();

  const int64_t stretches = table.lookups / TableShape::kStretch;
  const Tensor stretch_sums = new_contiguous({stretches, table.features}, DType::Float32, grad.device());
  auto ahead = start<SumStretches>("embedding_backward_sums", table, stretches * table.packs());
  ahead.read(ahead->keys, keys);
  ahead.read(ahead->grad, grad);
  ahead.write(ahead->stretch_sums, stretch_sums);
  ahead.run();

  Tensor table_grad = new_contiguous({table.rows, table.features}, DType::Float32, grad.device());
  auto finish = start<SumRowGradients>("embedding_backward", table, table.rows * table.packs());
  finish.read(finish->keys, keys);
  finish.read(finish->starts, starts);
  finish.read(finish->grad, grad);
  finish.read(finish->stretch_sums, stretch_sums);
  finish.write(finish->table_grad, table_grad);
  finish.run();
  return table_grad;
}

}  // namespace

Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options) {
  if (is_tracing())
    return traced("take_along", {weight, 0, indices}, [&] { return embedding(indices, weight, options); });
  require_defined(kEmbedding, "indices", indices);
  if (is_floating(indices.dtype()) || indices.dtype() == DType::Bool) {
    fail(kEmbedding, "the indices must be integers, but are {}", text_of(indices));
  }
  require_floating(kEmbedding, "weight", weight);
  if (weight.dim() != 2 || weight.size(1) == 0) {
    fail(kEmbedding, "the weight must be [rows, features] with some features, but is {}", text_of(weight.shape()));
  }
  require_same_device(kEmbedding, {indices, weight});
  const int64_t padding = padding_row(options, weight.size(0));
  const TableShape table{.rows = weight.size(0),
                         .features = weight.size(1),
                         .lookups = indices.numel(),
                         .position_bits = static_cast<int>(std::bit_width<std::uint64_t>(indices.numel()))};

  Shape shape = indices.shape();
  shape.push_back(table.features);
  const Tensor output = new_contiguous(shape, weight.dtype(), weight.device());
  const Tensor listed = indices.contiguous();
  const Tensor rows = weight.detach().contiguous();
  auto launch = start<LookUpRows>(kEmbedding, table, table.lookups * table.packs());
  launch.report(launch->fault, "embedding: index {0} is out of range for a table of {1} rows");
  launch.read(launch->indices, listed);
  launch.read(launch->table, rows);
  launch.write(launch->output, output);
  launch.run();
  return with_backward(kEmbedding, output, {weight}, {listed}, [table, padding](const Backward& context) {
    return std::vector{table_gradient(table, sorted_keys(table, context.saved[0], padding), context.grad.contiguous())};
  });
}

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options)
    : options_(options) {
  if (num_embeddings < 1 || embedding_dim < 1) {
    fail("Embedding", "the numbers of rows and features must be positive, but are {} and {}", num_embeddings,
         embedding_dim);
  }
  const Tensor table = randn({num_embeddings, embedding_dim});
  if (const int64_t padding = padding_row(options, num_embeddings); padding >= 0) table.select(0, padding).fill_(0);
  weight_ = add_parameter("weight", table);
}

}  // namespace halftone
