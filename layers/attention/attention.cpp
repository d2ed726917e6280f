#include "core/attention/attention.h"

#include <halftone/core/ops.h>
#include <halftone/layers/attention.h>
#include <halftone/layers/dropout.h>
#include <halftone/layers/init.h>

#include <cmath>

#include "core/base/check.h"
#include "core/module/cast_policy.h"
#include "core/ops/elementwise.h"
#include "core/ops/random.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kAttentionOp = "scaled_dot_product_attention";
constexpr std::string_view kMultihead = "MultiheadAttention";

void require_attention_dropout(std::string_view op, double p) {
  if (!(p >= 0 && p <= 1)) fail(op, "the dropout probability must be in [0, 1], but is {}", p);
}

void require_mask_type(std::string_view op, std::string_view role, const Tensor& mask) {
  if (mask.dtype() != DType::Bool && !is_floating(mask.dtype())) {
    fail(op, "{} must be bool or floating, but is {}", role, text_of(mask));
  }
}

/// `hiding` says which value of a Bool mask hides a key.
ScoreMask score_mask(const Tensor& mask, const Shape& scores, ScoreMask::Kind hiding) {
  if (mask.dtype() == DType::Bool) return {mask, scores, hiding, -INFINITY};
  return {mask, scores, ScoreMask::Kind::Adds, 1};
}

/// The probabilities after dropout, in separate ops.
Tensor attention_weights(const Attention& attention) {
  // Scaling first keeps FP16 scores in range.
  Tensor scores = matmul(attention.query * attention.scale, attention.key.transpose(-1, -2));
  for (const ScoreMask& mask : attention.masks) {
    switch (mask.kind) {
      case ScoreMask::Kind::Adds: scores = scores + mask.values; break;
      case ScoreMask::Kind::FillsWhereTrue: scores = masked_fill(scores, mask.values, mask.number); break;
      case ScoreMask::Kind::FillsWhereFalse: scores = where(mask.values, scores, mask.number); break;
    }
  }
  if (attention.is_causal) {
    const TensorOptions beside{.device = scores.device()};
    scores =
        masked_fill(scores, arange(scores.size(-1), beside) > arange(scores.size(-2), beside).unsqueeze(1), -INFINITY);
  }
  if (attention.masks.empty() || scores.numel() == 0) return dropout(softmax(scores, -1), attention.dropout);
  const Tensor sees_nothing = amax(scores.detach(), {-1}, true) == -INFINITY;
  return dropout(masked_fill(softmax(masked_fill(scores, sees_nothing, 0), -1), sees_nothing, 0), attention.dropout);
}

Tensor weighted_values(const Tensor& weights, const Tensor& value) {
  return matmul(weights.to(op_dtype(Op::Matmul, value.dtype())), value);
}

/// Converts and broadcasts the operands to scores of that shape, and draws for dropout.
Tensor attend_as(Attention attention, const Shape& scores) {
  // ONNX's attention is later than the opset that runtimes share, and they find it in these ops.
  if (is_tracing()) return weighted_values(attention_weights(attention), attention.value);
  const DType dtype = op_dtype(Op::Matmul, common_dtype({attention.query, attention.key, attention.value}));
  for (Tensor* operand : {&attention.query, &attention.key, &attention.value}) {
    Shape shape = scores;
    std::copy(operand->shape().end() - 2, operand->shape().end(), shape.end() - 2);
    *operand = operand->shape() == shape ? operand->to(dtype) : operand->to(dtype).expand(shape);
  }
  if (attention.dropout > 0) attention.random = draw_random_state(attention.query.device());
  return attend(std::move(attention));
}

double default_scale(const Tensor& query) {
  return 1 / std::sqrt(static_cast<double>(greater<int64_t>(query.size(-1), 1)));
}

/// For scores of [N, heads, queries, keys], the additive masks first.
std::vector<ScoreMask> multihead_masks(const MultiheadAttentionCall& call, const Shape& scores, bool is_batched) {
  std::vector<ScoreMask> masks;
  if (const Tensor& mask = call.attn_mask; mask.defined()) {
    require_mask_type(kMultihead, "attn_mask", mask);
    const Shape shared{scores[2], scores[3]};
    const Shape of_each{scores[0] * scores[1], scores[2], scores[3]};
    if (mask.shape() != shared && mask.shape() != of_each) {
      fail(kMultihead, "attn_mask must be {} or {}, but is {}", text_of(shared), text_of(of_each),
           text_of(mask.shape()));
    }
    masks.push_back(score_mask(mask.dim() == 2 ? mask : mask.reshape(scores), scores, ScoreMask::Kind::FillsWhereTrue));
  }
  if (const Tensor& mask = call.key_padding_mask; mask.defined()) {
    require_mask_type(kMultihead, "key_padding_mask", mask);
    const Shape wanted = is_batched ? Shape{scores[0], scores[3]} : Shape{scores[3]};
    if (mask.shape() != wanted)
      fail(kMultihead, "key_padding_mask must be {}, but is {}{}", text_of(wanted), text_of(mask.shape()),
           mask.shape() == Shape{scores[3], scores[0]} ? ". Does batch_first say how the inputs are laid out?" : "");
    masks.insert(mask.dtype() == DType::Bool ? masks.end() : masks.begin(),
                 score_mask(mask.reshape({scores[0], 1, 1, scores[3]}), scores, ScoreMask::Kind::FillsWhereTrue));
  }
  return masks;
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  require_floating(kAttentionOp, "query", query);
  require_floating(kAttentionOp, "key", key);
  require_floating(kAttentionOp, "value", value);
  require_same_device(kAttentionOp, {query, key, value, options.attn_mask});
  require_attention_dropout(kAttentionOp, options.dropout_p);
  const auto refuse = [&](std::string_view reason) {
    fail(kAttentionOp, "query {}, key {} and value {} do not fit: {}", text_of(query.shape()), text_of(key.shape()),
         text_of(value.shape()), reason);
  };
  if (std::min({query.dim(), key.dim(), value.dim()}) < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2)) {
    refuse("they must be [..., queries, features], [..., keys, features] and [..., keys, value features]");
  }
  Shape scores(std::max({query.dim(), key.dim(), value.dim()}), 1);
  for (const Tensor& operand : {query, key, value}) {
    for (int64_t dim = -3; dim >= -operand.dim(); --dim) {
      int64_t& size = scores.end()[dim];
      if (size == 1) size = operand.size(dim);
      if (operand.size(dim) != size && operand.size(dim) != 1) refuse("their leading dimensions must broadcast");
    }
  }
  scores.end()[-2] = query.size(-2);
  scores.back() = key.size(-2);

  Attention attention{query, key, value, options.scale.value_or(default_scale(query))};
  if (!std::isfinite(static_cast<float>(attention.scale)))
    fail(kAttentionOp, "the scale must be finite, but is {}", attention.scale);
  attention.is_causal = options.is_causal;
  attention.dropout = options.dropout_p;
  if (const Tensor& mask = options.attn_mask; mask.defined()) {
    require_mask_type(kAttentionOp, "attn_mask", mask);
    const auto broadcasts = [](int64_t own, int64_t wanted) { return own == wanted || own == 1; };
    if (mask.dim() > std::ssize(scores) ||
        !std::equal(mask.shape().rbegin(), mask.shape().rend(), scores.rbegin(), broadcasts)) {
      fail(kAttentionOp, "attn_mask {} does not broadcast to the scores {}", text_of(mask.shape()), text_of(scores));
    }
    attention.masks = {score_mask(mask, scores, ScoreMask::Kind::FillsWhereFalse)};
  }
  return attend_as(std::move(attention), scores);
}

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads, const MultiheadAttentionOptions& options)
    : embed_dim_(embed_dim), num_heads_(num_heads), options_(options) {
  if (embed_dim < 1 || num_heads < 1 || embed_dim % num_heads != 0) {
    fail(kMultihead, "embed_dim must be a positive multiple of num_heads, but they are {} and {}", embed_dim,
         num_heads);
  }
  const int64_t kdim = options.kdim.value_or(embed_dim);
  const int64_t vdim = options.vdim.value_or(embed_dim);
  if (kdim < 1 || vdim < 1) fail(kMultihead, "kdim and vdim must be positive, but are {} and {}", kdim, vdim);
  require_attention_dropout(kMultihead, options.dropout);
  const auto add_weight = [&](const std::string& name, int64_t rows, int64_t columns) {
    weights_.push_back(add_parameter(name, empty({rows, columns})));
    init::xavier_uniform_(weights_.back());
  };
  if (kdim == embed_dim && vdim == embed_dim) {
    add_weight("in_proj_weight", 3 * embed_dim, embed_dim);
  } else {
    add_weight("q_proj_weight", embed_dim, embed_dim);
    add_weight("k_proj_weight", embed_dim, kdim);
    add_weight("v_proj_weight", embed_dim, vdim);
  }
  if (options.bias) bias_ = add_parameter("in_proj_bias", zeros({3 * embed_dim}));
  out_proj_ = &add("out_proj", Linear(embed_dim, embed_dim, {.bias = options.bias}));
  if (options.bias) init::constant_(out_proj_->bias(), 0);
}

MultiheadAttentionResult MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                                        const MultiheadAttentionCall& call) {
  const Scope scope(*this);
  return attend(query, key, value, call);
}

Tensor MultiheadAttention::forward(const Tensor& input) { return attend(input, input, input, {}).output; }

/// Neighbouring operands that are one tensor share one product.
std::vector<Tensor> MultiheadAttention::project(const std::vector<Tensor>& inputs) const {
  const bool is_packed = weights_.size() == 1;
  Shape rows;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (index == 0 || !is_packed || !inputs[index].is_same(inputs[index - 1])) rows.push_back(0);
    rows.back() += embed_dim_;
  }
  const auto parts_of = [&](const Tensor& packed) {
    return rows.size() == 1 || !packed.defined() ? std::vector<Tensor>(rows.size(), packed)
                                                 : split_with_sizes(packed, rows, 0);
  };
  const std::vector<Tensor> weights = is_packed ? parts_of(weights_.front()) : weights_;
  const std::vector<Tensor> biases = parts_of(bias_);
  std::vector<Tensor> projected;
  for (std::size_t run = 0; run < rows.size(); ++run) {
    const Tensor whole = linear(inputs[projected.size()], weights[run], biases[run]);
    for (const Tensor& part : rows[run] == embed_dim_ ? std::vector{whole} : split(whole, embed_dim_, -1))
      projected.push_back(part);
  }
  return projected;
}

MultiheadAttentionResult MultiheadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                                    const MultiheadAttentionCall& call) {
  require_floating(kMultihead, "query", query);
  require_floating(kMultihead, "key", key);
  require_floating(kMultihead, "value", value);
  require_same_device(kMultihead, {query, key, value, call.attn_mask, call.key_padding_mask, weights_.front()});
  const bool is_batched = query.dim() == 3;
  const int64_t batch_dim = options_.batch_first || !is_batched ? 0 : 1;
  const int64_t kdim = options_.kdim.value_or(embed_dim_);
  const int64_t vdim = options_.vdim.value_or(embed_dim_);
  if ((query.dim() != 2 && !is_batched) || key.dim() != query.dim() || value.dim() != query.dim() ||
      query.size(-1) != embed_dim_ || key.size(-1) != kdim || value.size(-1) != vdim ||
      without(key.shape(), key.dim() - 1) != without(value.shape(), value.dim() - 1) ||
      (is_batched && query.size(batch_dim) != key.size(batch_dim))) {
    fail(kMultihead,
         "query {}, key {} and value {} must be [{}, features] with {}, {} and {} features, one N, and as many keys as "
         "values (batch_first is {})",
         text_of(query.shape()), text_of(key.shape()), text_of(value.shape()),
         options_.batch_first ? "N, tokens" : "tokens, N", embed_dim_, kdim, vdim, options_.batch_first);
  }

  // Each becomes a view of [N, heads, tokens, features].
  std::vector<Tensor> heads = project({query, key, value});
  for (Tensor& part : heads) {
    const Shape shape{is_batched ? part.size(0) : 1, part.size(-2), num_heads_, embed_dim_ / num_heads_};
    part = part.reshape(shape).permute({batch_dim, 2, 1 - batch_dim, 3});
  }
  const Shape scores{heads[0].size(0), num_heads_, heads[0].size(2), heads[1].size(2)};
  Attention attention{
      heads[0], heads[1], heads[2], default_scale(heads[0]), multihead_masks(call, scores, is_batched), call.is_causal};
  attention.dropout = is_training() ? options_.dropout : 0;

  Tensor weights = call.need_weights ? attention_weights(attention) : Tensor();
  const Tensor attended = call.need_weights ? weighted_values(weights, heads[2]) : attend_as(attention, scores);
  const Tensor output =
      (*out_proj_)(attended.permute(batch_dim == 0 ? Shape{0, 2, 1, 3} : Shape{2, 0, 1, 3}).reshape(query.shape()));
  if (call.need_weights && call.average_attn_weights) weights = mean(weights, {1});
  return {output, call.need_weights && !is_batched ? weights.squeeze(0) : weights};
}

}  // namespace halftone
