#pragma once

#include <halftone/core/module.h>

namespace halftone {

struct EmbeddingOptions {
  /// A row that gets no gradient, and that the module starts at 0. A negative number counts from the last.
  std::optional<std::int64_t> padding_idx{};
};

/// Gives row i of `weight` [rows, features] for each integer i in `indices` [...]: [..., features], in the weight's
/// type. An index outside [0, rows) is an error; a GPU reports it at the next read or a few steps later, and its
/// features are NaN. The gradient is dense, summed in FP32, and the same on every run.
Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingOptions& options = {});

class Embedding : public Module {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options = {});

  const Tensor& weight() const { return weight_; }

 protected:
  Tensor forward(const Tensor& indices) override { return embedding(indices, weight_, options_); }

 private:
  EmbeddingOptions options_;
  Tensor weight_;
};

}  // namespace halftone
