#include <halftone/core/ops.h>
#include <halftone/layers/dropout.h>
#include <halftone/layers/lstm.h>

#include <limits>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/module/cast_policy.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"
#include "layers/default_init.h"
#include "layers/rnn/kernels.h"
#include "layers/rnn/layer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kLstm = "lstm";

int64_t directions_of(const LSTMOptions& options) { return options.bidirectional ? 2 : 1; }

/// As PyTorch ends its parameters' names.
std::string suffix_of(int64_t index, const LSTMOptions& options) {
  return fmt::format("_l{}{}", index / directions_of(options), index % directions_of(options) == 1 ? "_reverse" : "");
}

void check_options(std::string_view op, const LSTMOptions& options) {
  if (options.num_layers < 1) fail(op, "the number of layers must be positive, but is {}", options.num_layers);
  if (!(options.dropout >= 0 && options.dropout <= 1)) {
    fail(op, "the dropout must be in [0, 1], but is {}", options.dropout);
  }
}

/// An undefined tensor passes.
void check_shape(std::string_view op, const std::string& role, const Tensor& tensor, const Shape& shape,
                 const Tensor& input) {
  if (!tensor.defined()) return;
  require_same_device(op, {input, tensor});
  if (tensor.shape() != shape || !is_floating(tensor.dtype())) {
    fail(op, "{} is {}, but must be a floating {} for the input {}", role, text_of(tensor), text_of(shape),
         text_of(input.shape()));
  }
}

/// Returns the hidden size.
int64_t check_weights(const Tensor& input, const std::vector<LSTMWeights>& weights, const LSTMOptions& options) {
  const int64_t directions = directions_of(options);
  if (std::ssize(weights) / directions != options.num_layers || std::ssize(weights) % directions != 0) {
    fail(kLstm, "{} layer(s) in {} direction(s) cannot take {} set(s) of weights", options.num_layers, directions,
         weights.size());
  }
  for (const LSTMWeights& each : weights) {
    require_floating(kLstm, "weight_ih", each.weight_ih);
    require_floating(kLstm, "weight_hh", each.weight_hh);
  }
  const Tensor& first = weights[0].weight_hh;
  if (first.dim() != 2 || first.numel() == 0) {
    fail(kLstm, "weight_hh must be [4 * hidden, hidden], but is {}", text_of(first.shape()));
  }
  const int64_t hidden = first.size(1);
  for (int64_t index = 0; index < std::ssize(weights); ++index) {
    const LSTMWeights& each = weights[index];
    const std::string suffix = suffix_of(index, options);
    const int64_t features = index < directions ? input.size(2) : directions * hidden;
    check_shape(kLstm, "weight_hh" + suffix, each.weight_hh, {kGates * hidden, hidden}, input);
    check_shape(kLstm, "weight_ih" + suffix, each.weight_ih, {kGates * hidden, features}, input);
    check_shape(kLstm, "bias_ih" + suffix, each.bias_ih, {kGates * hidden}, input);
    check_shape(kLstm, "bias_hh" + suffix, each.bias_hh, {kGates * hidden}, input);
  }
  return hidden;
}

/// They may come from the CPU, where PyTorch wants them.
Tensor checked_lengths(const Tensor& given, int64_t steps, int64_t batch, Device device) {
  if (given.shape() != Shape{batch} || is_floating(given.dtype()) || given.dtype() == DType::Bool) {
    fail(kLstm, "the lengths are {}, but must be an integer for each of {} sequence(s)", text_of(given), batch);
  }
  Tensor lengths = new_contiguous({batch}, DType::Int32, device);
  Launch<CheckLengths> launch("lstm_lengths");
  launch->count = batch;
  launch->steps = static_cast<int>(steps);
  launch.report(launch->fault, "lstm: a sequence's length is {0}, but must be from 0 to the input's {1} steps");
  launch.read(launch->given, given.to(device).contiguous());
  launch.write(launch->lengths, lengths);
  launch.run();
  return lengths;
}

/// Tensor cores want whole packs of units. The added ones have no weights, so they stay 0 and change nothing.
class UnitPadding {
 public:
  UnitPadding(int64_t hidden, DType dtype)
      : hidden_(hidden), padded_(is_half(dtype) ? ceil_div<int64_t>(hidden, kPack) * kPack : hidden) {}

  LSTMWeights add(const LSTMWeights& each) const {
    return {add(each.weight_ih, 0), add(add(each.weight_hh, 0), 1), add(each.bias_ih, 0), add(each.bias_hh, 0)};
  }
  LSTMState add(const LSTMState& state) const { return {add(state.hidden, 2), add(state.cell, 2)}; }
  LSTMResult remove(const LSTMResult& result) const {
    return {remove(result.output), {remove(result.state.hidden), remove(result.state.cell)}};
  }

 private:
  /// `dim` holds one run of units or several, as the gates and the directions do.
  Tensor add(const Tensor& x, int64_t dim) const {
    if (!x.defined() || padded_ == hidden_) return x;
    Shape runs = x.shape();
    runs[dim] /= hidden_;
    Shape extra = runs;
    runs.insert(runs.begin() + dim + 1, hidden_);
    extra.insert(extra.begin() + dim + 1, padded_ - hidden_);
    return cat({x.reshape(runs), zeros(extra, {.dtype = x.dtype(), .device = x.device()})}, dim + 1)
        .flatten(dim, dim + 1);
  }

  Tensor remove(const Tensor& x) const {
    if (padded_ == hidden_) return x;
    return x.reshape({x.size(0), x.size(1), x.size(2) / padded_, padded_}).slice(3, 0, hidden_).flatten(2).contiguous();
  }

  int64_t hidden_;
  int64_t padded_;
};

LSTMState each_part(const LSTMState& state, const std::function<Tensor(const Tensor&)>& change) {
  return {state.hidden.defined() ? change(state.hidden) : Tensor(),
          state.cell.defined() ? change(state.cell) : Tensor()};
}

using AddParameter = std::function<Tensor(const std::string&, const Tensor&)>;

LSTMWeights new_weights(std::string_view op, int64_t features, int64_t hidden, bool has_bias, const AddParameter& add) {
  if (features < 1 || hidden < 1) {
    fail(op, "the input and hidden sizes must be positive, but are {} and {}", features, hidden);
  }
  const auto parameter = [&](const char* name, const Shape& shape) {
    return add(name, default_init(empty(shape), hidden));
  };
  LSTMWeights weights{parameter("weight_ih", {kGates * hidden, features}),
                      parameter("weight_hh", {kGates * hidden, hidden})};
  if (has_bias) {
    weights.bias_ih = parameter("bias_ih", {kGates * hidden});
    weights.bias_hh = parameter("bias_hh", {kGates * hidden});
  }
  return weights;
}

}  // namespace

LSTMState LSTMState::detach() const { return each_part(*this, &Tensor::detach); }

LSTMResult lstm(const Tensor& input, const std::vector<LSTMWeights>& weights, const LSTMState& initial,
                const Tensor& lengths, const LSTMOptions& options, bool training) {
  if (is_tracing() && !(training && options.dropout > 0)) {
    std::vector<Tensor> all;
    for (const LSTMWeights& own : weights)
      all.insert(all.end(), {own.weight_ih, own.weight_hh, own.bias_ih, own.bias_hh});
    const std::vector<Tensor> results = traced_all(
        kLstm, {input, all, initial.hidden, initial.cell, lengths, options.batch_first, options.bidirectional}, [&] {
          const auto [output, state] = lstm(input, weights, initial, lengths, options, training);
          return std::vector{output, state.hidden, state.cell};
        });
    return {results[0], {results[1], results[2]}};
  }
  check_options(kLstm, options);
  require_floating(kLstm, "input", input);
  if (input.dim() != 3) {
    fail(kLstm, "the input must be [{}, features], but is {}", options.batch_first ? "batch, steps" : "steps, batch",
         text_of(input.shape()));
  }
  const int64_t time_dim = options.batch_first ? 1 : 0;
  const int64_t steps = input.size(time_dim);
  const int64_t batch = input.size(1 - time_dim);
  if (constexpr int64_t kMost = std::numeric_limits<int>::max() / 4; greater(steps, batch) > kMost) {
    fail(kLstm, "the input {} has more than {} steps or sequences", text_of(input.shape()), kMost);
  }
  const int64_t hidden = check_weights(input, weights, options);
  check_shape(kLstm, "the initial hidden state", initial.hidden, {std::ssize(weights), batch, hidden}, input);
  check_shape(kLstm, "the initial cell state", initial.cell, {std::ssize(weights), batch, hidden}, input);

  Tensor x = input;
  Tensor checked;
  if (lengths.defined()) {
    checked = checked_lengths(lengths, steps, batch, input.device());
    // A NaN in the padding would reach the weights' gradient, though it is multiplied by 0.
    const Tensor times = arange(steps, {.device = input.device()}).unsqueeze(1 - time_dim);
    x = where((times < checked.unsqueeze(time_dim)).unsqueeze(2), x, 0);
  }

  const DType dtype = op_dtype(Op::Recurrent, input.dtype(), weights[0].weight_ih.dtype());
  const UnitPadding padding(hidden, dtype);
  const int64_t directions = directions_of(options);
  std::vector<Tensor> final_hidden;
  std::vector<Tensor> final_cell;
  for (int64_t first = 0; first < std::ssize(weights); first += directions) {
    if (first > 0) x = dropout(x, options.dropout, training);
    std::vector<LSTMWeights> own;
    for (int64_t index = first; index < first + directions; ++index) own.push_back(padding.add(weights[index]));
    const LSTMState start = each_part(initial, [&](const Tensor& all) {
      return options.num_layers == 1 ? all : all.slice(0, first, first + directions);
    });
    const LSTMResult result =
        padding.remove(lstm_layer(x, own, padding.add(start), checked, options.batch_first, dtype));
    if (options.num_layers == 1) return result;
    x = result.output;
    final_hidden.push_back(result.state.hidden);
    final_cell.push_back(result.state.cell);
  }
  return {x, {cat(final_hidden), cat(final_cell)}};
}

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const LSTMOptions& options) : options_(options) {
  check_options("LSTM", options);
  if (options.dropout > 0 && options.num_layers == 1)
    warn("LSTM", "dropout acts between layers, and there is only one");
  const int64_t directions = directions_of(options);
  for (int64_t index = 0; index < options.num_layers * directions; ++index) {
    weights_.push_back(new_weights("LSTM", index < directions ? input_size : directions * hidden_size, hidden_size,
                                   options.bias, [&](const std::string& name, const Tensor& value) {
                                     return add_parameter(name + suffix_of(index, options), value);
                                   }));
  }
}

LSTMResult LSTM::operator()(const Tensor& input, const LSTMState& initial, const Tensor& lengths) {
  const Scope scope(*this);
  return lstm(input, weights_, initial, lengths, options_, is_training());
}

Tensor LSTM::forward(const Tensor& input) { return lstm(input, weights_, {}, {}, options_, is_training()).output; }

LSTMCell::LSTMCell(int64_t input_size, int64_t hidden_size, const LSTMCellOptions& options)
    : weights_(
          new_weights("LSTMCell", input_size, hidden_size, options.bias,
                      [this](const std::string& name, const Tensor& value) { return add_parameter(name, value); })) {}

LSTMState LSTMCell::operator()(const Tensor& input, const LSTMState& state) {
  constexpr std::string_view kCell = "LSTMCell";
  const Scope scope(*this);
  require_floating(kCell, "input", input);
  if (input.dim() != 2 || input.size(1) != weights_.weight_ih.size(1)) {
    fail(kCell, "the input must be [batch, {}], but is {}", weights_.weight_ih.size(1), text_of(input.shape()));
  }
  check_shape(kCell, "the hidden state", state.hidden, {input.size(0), weights_.weight_hh.size(1)}, input);
  check_shape(kCell, "the cell state", state.cell, {input.size(0), weights_.weight_hh.size(1)}, input);
  const LSTMState initial = each_part(state, [](const Tensor& part) { return part.unsqueeze(0); });
  return each_part(lstm(input.unsqueeze(0), {weights_}, initial).state,
                   [](const Tensor& part) { return part.squeeze(0); });
}

}  // namespace halftone
