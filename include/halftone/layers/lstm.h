#pragma once

#include <halftone/core/module.h>

namespace halftone {

struct LSTMOptions {
  std::int64_t num_layers = 1;
  bool bias = true;  ///< Whether the module has biases. The function goes by its weights.
  bool batch_first = false;
  double dropout = 0;  ///< Between layers, in training.
  bool bidirectional = false;
};

/// Each is [layers * directions, batch, hidden], or [batch, hidden] for a cell. As an argument, either may be of any
/// floating type, or undefined for zeros. As a result, `hidden` has the output's type and `cell` is FP32.
struct LSTMState {
  Tensor hidden{};
  Tensor cell{};

  /// For truncated backpropagation: the same values, with no tape behind them.
  LSTMState detach() const;
};

struct LSTMResult {
  Tensor output;  ///< The last layer's, with the forward direction's features first.
  LSTMState state;
};

/// Of one layer and direction. The rows hold the input, forget, cell and output gates, in that order.
struct LSTMWeights {
  Tensor weight_ih;  ///< [4 * hidden, input]
  Tensor weight_hh;  ///< [4 * hidden, hidden]
  Tensor bias_ih{};  ///< [4 * hidden], or undefined.
  Tensor bias_hh{};
};

/// `input` is [steps, batch, features], or [batch, steps, features] if `batch_first`. `weights` go layer by layer, the
/// forward direction first. Outside a mixed-precision model it runs in the first weight's type.
///
/// `lengths` is [batch], of integers from 0 to `steps`. Past its length a sequence's output is 0, its state stands
/// still and its input is ignored, whatever it holds; the reverse direction starts at its last element.
LSTMResult lstm(const Tensor& input, const std::vector<LSTMWeights>& weights, const LSTMState& initial = {},
                const Tensor& lengths = {}, const LSTMOptions& options = {}, bool training = false);

/// See lstm(). In a Sequential it passes on the output.
class LSTM : public Module {
 public:
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options = {});

  LSTMResult operator()(const Tensor& input, const LSTMState& initial = {}, const Tensor& lengths = {});

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  LSTMOptions options_;
  std::vector<LSTMWeights> weights_;
};

struct LSTMCellOptions {
  bool bias = true;
};

/// One step of an LSTM, for input [batch, features].
class LSTMCell : public Module {
 public:
  LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const LSTMCellOptions& options = {});

  LSTMState operator()(const Tensor& input, const LSTMState& state = {});

 private:
  LSTMWeights weights_;
};

}  // namespace halftone
