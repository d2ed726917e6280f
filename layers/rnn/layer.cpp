#include "layers/rnn/layer.h"

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/ops/copy.h"
#include "core/ops/matmul.h"
#include "layers/rnn/kernels.h"
#include "layers/rnn/route.h"

namespace halftone::detail {
namespace {

// The op's inputs are the first three, then each direction's weights.
enum : std::uint8_t { kInput, kInitialHidden, kInitialCell, kFirstWeight };
enum : std::uint8_t { kWeightIh, kWeightHh, kFirstBias, kWeightsPerDirection = 4 };
constexpr int place_of(int direction, int weight) { return kFirstWeight + direction * kWeightsPerDirection + weight; }

/// The tensors saved for backward. From kHiddenWeights on, they are each direction's weight_hh.
enum : std::uint8_t { kRows, kInputWeights, kLengths, kGateValues, kEarlierHidden, kEarlierCell, kHiddenWeights };

Tensor contiguous_or_absent(const Tensor& tensor) { return tensor.defined() ? tensor.detach().contiguous() : tensor; }

Tensor aligned(const Tensor& tensor, DType dtype) {
  if (!tensor.defined()) return tensor;
  const Tensor converted = with_strides(tensor, contiguous_strides(tensor.shape()), dtype);
  return alignment_of(converted) >= 16 ? converted : copy_as(converted, dtype);
}

/// [directions * gates * hidden, features], so that one product serves both directions.
Tensor stack_input_weights(std::span<const LSTMWeights> weights, DType dtype) {
  const Tensor& first = weights[0].weight_ih;
  if (weights.size() == 1) return with_dtype(first, dtype);
  const Tensor both = new_contiguous({kMostDirections, first.size(0), first.size(1)}, dtype, first.device());
  Launch<StackWeights> launch("lstm_input_weights", {first.numel(), {}, {}});
  for (int direction = 0; direction < kMostDirections; ++direction) {
    launch.read(launch->parts[direction], weights[direction].weight_ih.contiguous());
  }
  launch.write(launch->both, both);
  launch.run();
  return both.flatten(0, 1);
}

class Layer {
 public:
  Layer(const Tensor& input, std::span<const LSTMWeights> weights, bool batch_first, DType dtype)
      : input_shape_(input.shape()), input_dtype_(input.dtype()), device_(input.device()) {
    shape_.steps = static_cast<int>(input.size(batch_first ? 1 : 0));
    shape_.batch = static_cast<int>(input.size(batch_first ? 0 : 1));
    shape_.hidden = static_cast<int>(weights[0].weight_hh.size(1));
    shape_.directions = static_cast<int>(weights.size());
    shape_.time_rows = batch_first ? 1 : shape_.batch;
    shape_.sequence_rows = batch_first ? shape_.steps : 1;
    shape_.dtype = dtype;
  }

  /// Returns the output and the final state, and fills `saved`.
  std::vector<Tensor> forward(const std::vector<Tensor>& inputs, std::vector<Tensor>& saved, bool for_backward) const {
    const Tensor projected = gemm("lstm_input", saved[kRows], saved[kInputWeights].transpose(0, 1), DType::Float32);
    if (for_backward) {
      saved[kGateValues] = new_slots(kGates, shape_.dtype);
      saved[kEarlierHidden] = new_slots(1, shape_.dtype);
      saved[kEarlierCell] = new_slots(1, DType::Float32);
    }
    const Tensor initial[] = {contiguous_or_absent(inputs[kInitialHidden]), contiguous_or_absent(inputs[kInitialCell])};
    std::vector<Tensor> biases;
    for (int index = 0; index < 2 * shape_.directions; ++index) {
      biases.push_back(contiguous_or_absent(inputs[place_of(index / 2, kFirstBias + index % 2)]));
    }
    std::vector results{
        new_contiguous({input_shape_[0], input_shape_[1], shape_.directions * shape_.hidden}, shape_.dtype, device_),
        new_states(1, shape_.dtype), new_states(1, DType::Float32)};
    run_recurrence<LstmForward>(shape_, device_, saved[kLengths], [&](Launch<Recurrence<LstmForward>>& launch) {
      LstmForward& pass = launch->pass;
      bind_weights(launch, saved);
      for (std::size_t i = 0; i < biases.size(); ++i) launch.read(pass.biases[i / 2][i % 2], biases[i]);
      launch.read(pass.projected, projected);
      launch.read(pass.initial.hidden, initial[0]);
      launch.read(pass.initial.cell, initial[1]);
      launch.write(pass.output, results[0]);
      launch.write(pass.final_hidden, results[1]);
      launch.write(pass.final_cell, results[2]);
      launch.write(pass.gates, saved[kGateValues]);
      launch.write(pass.earlier_hidden, saved[kEarlierHidden]);
      launch.write(pass.earlier_cell, saved[kEarlierCell]);
    });
    return results;
  }

  std::vector<Tensor> backward(const std::vector<Tensor>& result_grads, const Backward& context) const {
    const std::vector<Tensor>& saved = context.saved;
    const Tensor output_grad = aligned(result_grads[0], shape_.dtype);
    const Tensor final_grads[] = {contiguous_or_absent(result_grads[1]), contiguous_or_absent(result_grads[2])};
    const Tensor gate_grads = new_slots(kGates, shape_.dtype);
    const Tensor sums = new_states(kGates, DType::Float32);
    std::vector<Tensor> grads(context.needs_grad.size());
    grads[kInitialHidden] = new_states(1, DType::Float32);
    grads[kInitialCell] = new_states(1, DType::Float32);
    run_recurrence<LstmBackward>(shape_, device_, saved[kLengths], [&](Launch<Recurrence<LstmBackward>>& launch) {
      LstmBackward& pass = launch->pass;
      bind_weights(launch, saved);
      launch.read(pass.gates, saved[kGateValues]);
      launch.read(pass.earlier_cell, saved[kEarlierCell]);
      launch.read(pass.output_grad, output_grad);
      launch.read(pass.final_grad.hidden, final_grads[0]);
      launch.read(pass.final_grad.cell, final_grads[1]);
      launch.write(pass.gate_grads, gate_grads);
      launch.write(pass.gate_grad_sums, sums);
      launch.write(pass.initial_hidden_grad, grads[kInitialHidden]);
      launch.write(pass.initial_cell_grad, grads[kInitialCell]);
    });

    const auto weight_gradient = [&](int direction, int weight, const Tensor& operand) {
      if (!context.needs_grad[place_of(direction, weight)]) return;
      grads[place_of(direction, weight)] =
          gemm("lstm_weight_gradient", gate_grads.select(1, direction).transpose(0, 1), operand, DType::Float32);
    };
    {
      // A small layer's time is in the number of launches, so two streams share them.
      const ScopedValue beside(current_stream(), StreamId::Side);
      for (int each = 0; each < shape_.directions; ++each) {
        weight_gradient(each, kWeightHh, saved[kEarlierHidden].select(1, each));
      }
      sum_bias_gradients(sums, context.needs_grad, grads);
    }
    for (int each = 0; each < shape_.directions; ++each) weight_gradient(each, kWeightIh, saved[kRows]);
    if (context.needs_grad[kInput]) {
      grads[kInput] = gemm("lstm_data_gradient", gate_grads.flatten(1), saved[kInputWeights],
                           gradient_dtype(input_dtype_, shape_.dtype))
                          .reshape(input_shape_);
    }
    return grads;
  }

 private:
  Tensor new_slots(int64_t per_unit, DType dtype) const {
    return new_contiguous({input_shape_[0] * input_shape_[1], shape_.directions, per_unit * shape_.hidden}, dtype,
                          device_);
  }

  Tensor new_states(int64_t per_unit, DType dtype) const {
    return new_contiguous({shape_.directions, shape_.batch, per_unit * shape_.hidden}, dtype, device_);
  }

  template <class Pass>
  void bind_weights(Launch<Recurrence<Pass>>& launch, const std::vector<Tensor>& saved) const {
    for (int each = 0; each < shape_.directions; ++each)
      launch.read(launch->pass.weights[each], saved[kHiddenWeights + each]);
  }

  void sum_bias_gradients(const Tensor& sums, const std::vector<bool>& needs_grad, std::vector<Tensor>& grads) const {
    Launch<SumBiasGradients> launch("lstm_bias_gradient");
    launch->width = sums.size(2);
    launch->length = shape_.batch;
    for (int index = 0; index < 2 * shape_.directions; ++index) {
      const int place = place_of(index / 2, kFirstBias + index % 2);
      if (!needs_grad[place]) continue;
      grads[place] = new_contiguous({launch->width}, DType::Float32, device_);
      launch.write(launch->grads[index / 2][index % 2], grads[place]);
      launch->count = shape_.directions * launch->width;
    }
    launch.read(launch->gate_grad_sums, sums);
    if (launch->count > 0) launch.run();
  }

  LstmShape shape_;
  Shape input_shape_;
  DType input_dtype_;
  Device device_;
};

}  // namespace

LSTMResult lstm_layer(const Tensor& input, std::span<const LSTMWeights> weights, const LSTMState& initial,
                      const Tensor& lengths, bool batch_first, DType dtype) {
  const Layer layer(input, weights, batch_first, dtype);
  std::vector inputs{input, initial.hidden, initial.cell};
  for (const LSTMWeights& each : weights) {
    inputs.insert(inputs.end(), {each.weight_ih, each.weight_hh, each.bias_ih, each.bias_hh});
  }
  const bool for_backward = needs_tape(inputs);
  std::vector<Tensor> saved(kHiddenWeights);
  std::vector<Tensor> results;
  {
    const NoGrad no_grad;
    saved[kRows] = with_dtype(input, dtype).flatten(0, 1);
    saved[kInputWeights] = stack_input_weights(weights, dtype);
    saved[kLengths] = lengths;
    for (const LSTMWeights& each : weights) saved.push_back(aligned(each.weight_hh, dtype));
    results = layer.forward(inputs, saved, for_backward);
  }
  results = with_shared_backward("lstm", results, inputs, saved, std::bind_front(&Layer::backward, layer));
  return {results[0], {results[1], results[2]}};
}

}  // namespace halftone::detail
