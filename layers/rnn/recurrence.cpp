#include "layers/rnn/recurrence.h"

#include "core/base/check.h"
#include "core/base/dependent_launch.h"
#include "core/device/settings.h"
#include "core/launch/kernel_launch.h"
#include "layers/rnn/kernels.h"

namespace halftone::detail {
namespace {

Input shifted(const Output& tensor, int64_t elements) {
  return {tensor.as<char>() + elements * size_of(tensor.dtype), tensor.dtype};
}

/// A round's result, which the next GEMM multiplies by weight_hh.
Input posted(const OneStep<LstmForward>& step) {
  return shifted(step.final_hidden, step.state_of(step.direction, 0) * step.hidden);
}

Input posted(const OneStep<LstmBackward>& step) {
  const int time = step.time_of(step.direction, step.steps - 1 - step.round);
  return shifted(step.gate_grads, step.slot_of(step.direction, time, 0) * kGates * step.hidden);
}

template <class T, class Pass, class Run>
void go_step_by_step_as(const Recurrence<Pass>& recurrence, const Run& run) {
  const Pass& pass = recurrence.pass;
  if (pass.batch == 0) return;
  std::conditional_t<Pass::kIsBackward, BackwardStep<T>, ForwardStep<T>> step;
  static_cast<Pass&>(step) = pass;
  step.count = int64_t{ceil_div(pass.batch, decltype(step)::kSequences)} * pass.hidden;
  step.product = static_cast<const float*>(recurrence.scratch);
  Gemm product = recurrence.product;
  if constexpr (!Pass::kIsBackward)
    step.bias_sums = static_cast<float*>(recurrence.scratch) + product.problem.m * product.problem.n;
  product.c = {recurrence.scratch, DType::Float32};
  for (step.direction = 0; step.direction < pass.directions; ++step.direction) {
    product.b = pass.weights[step.direction];
    for (step.round = 0; step.round < pass.steps; ++step.round) {
      run(step);
      product.a = posted(step);
      run(product);
    }
    run(step);
  }
}

template <class Pass, class Run>
void go_step_by_step(const Recurrence<Pass>& recurrence, const Run& run) {
  visit_floating(recurrence.pass.dtype, [&]<class T>(T* /*type*/) { go_step_by_step_as<T>(recurrence, run); });
}

}  // namespace

int64_t step_scratch_bytes(const GemmProblem& product) {
  return (product.m + 1) * product.n * size_of(product.output_dtype);
}

GemmProblem step_product(const LstmShape& shape, bool is_backward) {
  const int64_t units = shape.hidden;
  const int64_t gates = kGates * units;
  // Each step's operand starts a whole number of such rows into its tensor.
  const int64_t address_bits = 16 | (is_backward ? gates : units) * size_of(shape.dtype);
  const int64_t pitch = is_backward ? shape.sequence_rows * shape.directions * gates : units;
  return {1,
          shape.batch,
          is_backward ? units : gates,
          is_backward ? gates : units,
          {false, pitch, 0, address_bits & -address_bits},
          {!is_backward, units, 0, 16},
          shape.dtype,
          DType::Float32,
          settings().tf32 && shape.dtype == DType::Float32};
}

template <class Pass>
void Recurrence<Pass>::cpu() const {
  go_step_by_step(*this, [](const auto& kernel) { run_on_cpu(kernel); });
}

template <class Pass>
void Recurrence<Pass>::gpu(GpuStream stream) const {
  if constexpr (kCudaBuilt) {
    if (teams.scope == TeamScope::Sequence) return run_sequences(pass, teams, stream);
    if (is_persistent()) return run_teams(pass, teams, scratch, stream);
  }
  // However long the whole launch, each of these kernels is short.
  const ScopedValue dependent(wants_dependent_launch(), true);
  go_step_by_step(*this, [stream](const auto& kernel) { run_on_gpu(kernel, stream); });
}

template struct Recurrence<LstmForward>;
template struct Recurrence<LstmBackward>;

}  // namespace halftone::detail
