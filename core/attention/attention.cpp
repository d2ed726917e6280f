#include "core/attention/attention.h"

#include <halftone/core/ops.h>

#include <algorithm>

#include "core/attention/routes.h"
#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/ops/reduce.h"

namespace halftone::detail {
namespace {

/// Features are innermost. With heads, each token's are adjacent, as the output projection wants them. The other
/// dimensions keep the order that they have in `like`.
Tensor new_tokens(const Shape& shape, const Tensor& like) {
  const std::size_t dims = shape.size();
  Shape order = contiguous_strides(shape);
  if (like.dim() == std::ssize(shape) && std::equal(shape.begin(), shape.end() - 2, like.shape().begin()) &&
      like.strides().back() == 1 && std::ranges::count(like.strides(), 0) == 0) {
    order = like.strides();
  }
  if (dims >= 4 && order[dims - 3] > order[dims - 2]) std::swap(order[dims - 3], order[dims - 2]);
  for (int64_t& stride : order) stride *= 2;
  order.back() = 1;
  return new_tensor(shape, dense_strides_like(shape, order), like.dtype(), like.device());
}

/// If the operands are equal parts that together fill one block of memory, as those of a packed projection are, this
/// gives the same parts of a new block. Their gradients then need no copy to become the projection's
/// (core/autograd/parts.h). Otherwise it is empty.
std::vector<Tensor> new_packed_like(const std::vector<Tensor>& operands) {
  const Tensor& first = operands.front();
  Shape offsets;
  for (const Tensor& operand : operands) {
    if (TensorImpl::of(operand).storage != TensorImpl::of(first).storage || operand.shape() != first.shape() ||
        !same_layout(first.shape(), operand.strides(), first.strides())) {
      return {};
    }
    offsets.push_back(TensorImpl::of(operand).offset);
  }
  Shape sorted = offsets;
  std::ranges::sort(sorted);
  Shape shape = first.shape();
  Shape strides = first.strides();
  shape.push_back(std::ssize(operands));
  strides.push_back(sorted[1] - sorted[0]);
  if (sorted.back() - sorted.end()[-2] != strides.back() ||
      !same_layout(shape, strides, dense_strides_like(shape, strides))) {
    return {};
  }
  const Tensor block = new_contiguous({element_count(shape)}, first.dtype(), first.device());
  std::vector<Tensor> parts;
  for (const int64_t offset : offsets)
    parts.push_back(view_of(block, first.shape(), first.strides(), offset - sorted[0]));
  return parts;
}

AttentionGradients new_gradients(const Attention& attention) {
  const std::vector<Tensor> operands{attention.query, attention.key, attention.value};
  std::vector<Tensor> grads(3);
  for (const auto& [first, end] : {std::pair{0, 3}, {1, 3}, {0, 2}}) {
    const std::vector<Tensor> parts = new_packed_like({operands.begin() + first, operands.begin() + end});
    std::ranges::copy(parts, grads.begin() + first);
    if (!parts.empty()) break;
  }
  for (std::size_t index = 0; index < grads.size(); ++index) {
    const Tensor& operand = operands[index];
    if (grads[index].defined()) continue;
    grads[index] = is_dense(operand) ? new_like(operand, operand.dtype()) : new_tokens(operand.shape(), operand);
  }
  return {grads[0], grads[1], grads[2], {}};
}

/// Where the tape's lists have the first mask, after the query, the key and the value.
constexpr std::size_t kFirstMask = 3;

std::vector<Tensor> attention_backward(Attention attention, const Backward& context) {
  attention.query = context.saved[0];
  attention.key = context.saved[1];
  attention.value = context.saved[2];
  std::size_t next = kFirstMask;
  for (ScoreMask& mask : attention.masks) mask.values = context.saved[next++];
  attention.random = context.saved[next++];
  attention.kept = context.saved[next++];
  const Tensor& output = context.saved[next++];
  const Tensor& sums = context.saved[next];

  std::vector<Tensor> results(context.needs_grad.size());
  if (context.grad.numel() == 0 || attention.keys() == 0) {
    for (std::size_t index = 0; index < results.size(); ++index) {
      if (context.needs_grad[index]) results[index] = zeros_like(context.saved[index]);
    }
    return results;
  }
  if (attention.random.defined() && !attention.kept.defined()) attention.kept = draw_kept_scores(attention);
  AttentionGradients grads = new_gradients(attention);
  if (!context.needs_grad[1] && !context.needs_grad[2]) grads.key = grads.value = Tensor();
  if (std::count(context.needs_grad.begin() + kFirstMask, context.needs_grad.end(), true) > 0) {
    grads.scores =
        new_contiguous({attention.batches(), attention.queries(), ceil_div<int64_t>(attention.keys(), kPack) * kPack},
                       context.grad.dtype(), context.grad.device());
  }
  sums.defined() ? flash_backward(attention, output, sums, context.grad, grads)
                 : chunked_backward(attention, context.grad, grads);

  results[0] = grads.query;
  results[1] = grads.key;
  results[2] = grads.value;
  for (std::size_t index = kFirstMask; index < results.size(); ++index) {
    if (!context.needs_grad[index]) continue;
    const ScoreMask& mask = attention.masks[index - kFirstMask];
    const Tensor grad = sum_to(grads.scores.slice(2, 0, attention.keys()).reshape(mask.scores), mask.values.shape());
    results[index] = mask.number == 1 ? grad : grad * mask.number;
  }
  return results;
}

}  // namespace

int64_t Attention::batches() const { return element_count({value.shape().begin(), value.shape().end() - 2}); }

Tensor attend(Attention attention) {
  constexpr int64_t kLongest = int64_t{1} << 26;
  if (greater(attention.queries(), attention.keys()) > kLongest || attention.batches() > INT32_MAX) {
    fail("attention", "the query {} and the key {} are too large: there can be 2^26 tokens, and 2^31 heads in a batch",
         text_of(attention.query.shape()), text_of(attention.key.shape()));
  }
  std::vector<Tensor> inputs{attention.query, attention.key, attention.value};
  for (const ScoreMask& mask : attention.masks) inputs.push_back(mask.values);
  Shape shape = attention.value.shape();
  shape.end()[-2] = attention.queries();
  const Tensor output = new_tokens(shape, attention.query);
  Tensor sums;
  const bool is_taped = needs_tape(inputs);
  {
    const NoGrad no_grad;
    if (attention.random.defined()) attention.kept = draw_kept_scores(attention);
    if (output.numel() == 0 || attention.keys() == 0) {
      output.fill_(0);
    } else if (fits_flash(attention)) {
      if (is_taped)
        sums = new_contiguous({attention.batches(), attention.queries(), 2}, DType::Float32, output.device());
      flash_forward(attention, output, sums);
    } else {
      chunked_forward(attention, output);
    }
  }

  // Dropout's bits grow with the scores, so long sequences draw them again.
  const bool saves_kept = attention.kept.defined() && byte_count(attention.kept) <= byte_count(output);
  std::vector<Tensor> saved = inputs;
  saved.insert(saved.end(),
               {attention.random, saves_kept ? attention.kept : Tensor(), sums.defined() ? output : Tensor(), sums});
  attention.query = attention.key = attention.value = attention.random = attention.kept = Tensor();
  for (ScoreMask& mask : attention.masks) mask.values = Tensor();
  return with_backward("attention", output, inputs, saved,
                       [attention](const Backward& context) { return attention_backward(attention, context); });
}

}  // namespace halftone::detail
