// A matching network for few-shot classification (Vinyals et al., 2016), written with the public API alone.
#pragma once

#include <halftone/layers/container.h>
#include <halftone/layers/lstm.h>

namespace halftone::models {

struct MatchingOptions {
  std::int64_t channels = 1;
  // At least 16.
  std::int64_t height = 28;
  std::int64_t width = 28;
  /// How often an LSTM cell reads the support set by attention to refine each query. With 0 there is no such cell.
  std::int64_t attention_steps = 0;
};

/// Four conv blocks (`embed`), a residual bidirectional LSTM over the support set (`context`), the optional cell
/// (`attention`), and attention by ten times the cosine.
///
/// Called on episodes [episodes, ways, shots + 1, C, H, W], in which each way's last image is a query, it gives the
/// logits [episodes, queries, ways] in FP32. Their softmax is the attention on each way's shots.
class MatchingNetwork : public Module {
 public:
  explicit MatchingNetwork(const MatchingOptions& options = {});

  // The two halves of a call, for any number of queries, or to use an image's features again.
  /// [N, C, H, W] to [N, features].
  Tensor embed(const Tensor& images);
  /// The logits for the features `support` [episodes, ways, shots, features] and `queries` [episodes, queries,
  /// features].
  Tensor match(const Tensor& support, const Tensor& queries);

 protected:
  Tensor forward(const Tensor& episodes) override;

 private:
  Tensor refine(const Tensor& queries, const Tensor& memory);

  std::int64_t features_;
  std::int64_t attention_steps_;
  Sequential& embed_;
  LSTM& context_;
  LSTMCell* attention_ = nullptr;
};

}  // namespace halftone::models
