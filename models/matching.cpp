#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/norm.h>
#include <halftone/layers/pool.h>
#include <halftone/layers/similarity.h>
#include <halftone/models/matching.h>

#include "models/shape_text.h"

namespace halftone::models {
namespace {

constexpr std::int64_t kWidth = 64;
constexpr int kBlocks = 4;
/// The inverse temperature. Cosines span only [-1, 1], too little for a confident softmax.
constexpr double kSharpness = 10;

std::int64_t feature_count(const MatchingOptions& options) {
  if (options.height < 1 << kBlocks || options.width < 1 << kBlocks) {
    throw Error("matching: images must be at least 16x16, but are " + std::to_string(options.height) + "x" +
                std::to_string(options.width));
  }
  return kWidth * (options.height >> kBlocks) * (options.width >> kBlocks);
}

Sequential conv_blocks(std::int64_t channels) {
  Sequential blocks;
  for (int block = 0; block < kBlocks; ++block) {
    blocks.append(Conv2d(block == 0 ? channels : kWidth, kWidth, 3, {.padding = 1}));
    blocks.append(BatchNorm2d(kWidth));
    blocks.append(ReLU());
    blocks.append(MaxPool2d(2));
  }
  blocks.append(Flatten());
  return blocks;
}

/// Over the last dimension. Subtracting the maximum keeps the sum at 1 or more, so its logarithm is finite.
Tensor log_sum_exp(const Tensor& scores) {
  if (scores.size(-1) == 1) return scores.squeeze(-1);
  const Tensor largest = amax(scores.detach(), {-1}, true);
  return log(sum(exp(scores - largest), {-1})) + largest.squeeze(-1);
}

}  // namespace

MatchingNetwork::MatchingNetwork(const MatchingOptions& options)
    : features_(feature_count(options)),
      attention_steps_(options.attention_steps),
      embed_(add("embed", conv_blocks(options.channels))),
      context_(add("context", LSTM(features_, features_ / 2, {.batch_first = true, .bidirectional = true}))) {
  if (attention_steps_ < 0) {
    throw Error("matching: attention_steps must not be negative, but is " + std::to_string(attention_steps_));
  }
  if (attention_steps_ > 0) attention_ = &add("attention", LSTMCell(2 * features_, features_));
}

Tensor MatchingNetwork::embed(const Tensor& images) {
  const Scope scope(*this);
  Tensor features = embed_(images);
  if (features.size(1) != features_) {
    throw Error("matching: images " + text_of(images.shape()) + " give " + std::to_string(features.size(1)) +
                " features, and the network was built for " + std::to_string(features_));
  }
  return features;
}

/// The paper's cell has the state [h, r], where r is what h reads from the memory. Here r joins the input instead,
/// which gives the gates the same terms.
Tensor MatchingNetwork::refine(const Tensor& queries, const Tensor& memory) {
  Tensor refined = queries;
  Tensor cell;
  for (std::int64_t step = 0; step < attention_steps_; ++step) {
    // Not a matmul, which AMP would round to half: these logits exceed 100, and sum() keeps them in FP32.
    const Tensor products = sum(refined.unsqueeze(2) * memory.unsqueeze(1), {3});
    const Tensor read = matmul(softmax(products, 2), memory);
    const LSTMState state = (*attention_)(cat({queries, read}, 2).flatten(0, 1), {refined.flatten(0, 1), cell});
    refined = state.hidden.reshape(queries.shape()) + queries;
    cell = state.cell;
  }
  return refined;
}

Tensor MatchingNetwork::match(const Tensor& support, const Tensor& queries) {
  const Scope scope(*this);
  if (support.dim() != 4 || queries.dim() != 3 || support.size(0) != queries.size(0) || support.size(2) == 0 ||
      support.size(3) != features_ || queries.size(2) != features_) {
    throw Error(
        "matching: the support " + text_of(support.shape()) + " and the queries " + text_of(queries.shape()) +
        " must be [episodes, ways, shots, F] and [episodes, queries, F], with F = " + std::to_string(features_));
  }
  const Tensor listed = support.flatten(1, 2);
  const Tensor memory = listed + context_(listed).output;
  const Tensor cosines = cosine_similarity(refine(queries, memory).unsqueeze(2), memory.unsqueeze(1), {.dim = 3});
  return log_sum_exp(kSharpness *
                     cosines.reshape({queries.size(0), queries.size(1), support.size(1), support.size(2)}));
}

Tensor MatchingNetwork::forward(const Tensor& episodes) {
  if (episodes.dim() != 6 || episodes.size(2) < 2) {
    throw Error("matching: episodes must be [episodes, ways, shots + 1, C, H, W], but are " +
                text_of(episodes.shape()));
  }
  const Tensor features =
      embed(episodes.flatten(0, 2)).reshape({episodes.size(0), episodes.size(1), episodes.size(2), features_});
  return match(features.slice(2, 0, -1), features.select(2, -1));
}

}  // namespace halftone::models
