#pragma once

#include <halftone/layers/linear.h>

#include <optional>

namespace halftone {

struct AttentionOptions {
  /// Broadcasts to [..., queries, keys]. A Bool mask is true where a query may attend. A floating one is added to the
  /// scaled scores, and gets a gradient if it requires one.
  Tensor attn_mask{};
  double dropout_p = 0;           ///< Always applied: pass 0 outside training.
  bool is_causal = false;         ///< Query i attends to keys 0 to i. A mask applies as well.
  std::optional<double> scale{};  ///< By default 1 / sqrt(features).
};

/// dropout(softmax(query * transpose(key) * scale + mask)) * value, without storing the scores. The operands are
/// [..., queries, features], [..., keys, features] and [..., keys, value features], with any strides, and their leading
/// dimensions broadcast. A query that may attend to no key gives zeros. It runs in the type that matmul would.
///
/// A result of [N, heads, queries, value features] is laid out so that transpose(1, 2).flatten(2) copies nothing.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

struct MultiheadAttentionOptions {
  double dropout = 0;  ///< Of the attention weights, in training.
  bool bias = true;
  std::optional<std::int64_t> kdim{};  ///< The keys' features, by default `embed_dim`.
  std::optional<std::int64_t> vdim{};
  bool batch_first = false;
};

/// As in PyTorch, a Bool mask here is true where a query may NOT attend. A floating one is added to the scores.
struct MultiheadAttentionCall {
  Tensor key_padding_mask{};  ///< [N, keys]
  bool need_weights = false;  ///< PyTorch's default is true, which has to store the scores.
  Tensor attn_mask{};         ///< [queries, keys] or [N * heads, queries, keys]
  bool average_attn_weights = true;
  bool is_causal = false;  ///< Needs no `attn_mask`.
};

struct MultiheadAttentionResult {
  Tensor output;
  /// With `need_weights`: [N, queries, keys], or [N, heads, queries, keys] if they are not averaged.
  Tensor weights;
};

/// Has PyTorch's parameter names and initialisation, so its weights load as they are. Given one tensor, as in a
/// Sequential, it is self-attention and returns the output.
class MultiheadAttention : public Module {
 public:
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadAttentionOptions& options = {});

  using Module::operator();
  /// The operands are [tokens, N, features], or [N, tokens, features] if `batch_first`. Without a batch they are
  /// [tokens, features], and the masks and the weights have no N either.
  MultiheadAttentionResult operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const MultiheadAttentionCall& call = {});

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  MultiheadAttentionResult attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                  const MultiheadAttentionCall& call);
  std::vector<Tensor> project(const std::vector<Tensor>& inputs) const;

  std::int64_t embed_dim_;
  std::int64_t num_heads_;
  MultiheadAttentionOptions options_;
  std::vector<Tensor> weights_;  ///< The packed one, or one for each operand.
  Tensor bias_;
  Linear* out_proj_ = nullptr;
};

}  // namespace halftone
