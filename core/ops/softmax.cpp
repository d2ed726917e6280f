#include "core/ops/softmax.h"

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include "core/attention/lazy_scores.h"
#include "core/fusion/describe.h"
#include "core/launch/kernel_launch.h"
#include "core/module/cast_policy.h"
#include "core/ops/lines.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

struct Probabilities {
  std::uint64_t since = Storage::now();
};

Tensor softmax_or_log(std::string_view name, const Tensor& x, int64_t dim, bool logarithm) {
  if (is_tracing()) return traced(name, {x, dim}, [&] { return softmax_or_log(name, x, dim, logarithm); });
  require_floating(name, "input", x);
  dim = wrap_dim(name, dim, x.shape());
  const Tensor output = new_like(x, op_dtype(Op::Softmax, x.dtype()));
  Launch<Softmax> forward(name);
  walk_lines(*forward, dim, {x, output});
  forward->logarithm = logarithm;
  forward.read(forward->input, x);
  forward.write(forward->output, output);
  forward.run();
  describe_launch([&](ProgramBuilder& program) {
    program.set_precompiled(fusion::Precompiled::Inexact);
    program.begin(x.dim() == 0 ? Shape{1} : x.shape());
    const Term logit = program.load(x);
    const Term shifted = logit - program.reduce(Reducer::Max, logit, {dim});
    const Term power = program.apply(Transcendental::Exp, {shifted});
    const Term total = program.sum(power, {dim});
    program.store(output, logarithm ? shifted - program.apply(Transcendental::Log, {total})
                                    : power * (program.constant(1.0F) / total));
  });
  if (!logarithm) TensorImpl::of(output).storage->attachments.set(std::make_shared<Probabilities>());

  return with_backward(name, output, {x}, {output}, [=, dtype = x.dtype()](const Backward& context) {
    const Tensor& result = context.saved[0];
    Tensor input_grad = new_like(result, dtype);
    Launch<SoftmaxBackward> launch(std::string(name) + "_backward");
    walk_lines(*launch, dim, {result, context.grad, input_grad});
    launch->logarithm = logarithm;
    launch.read(launch->result, result);
    launch.read(launch->grad, context.grad);
    launch.write(launch->input_grad, input_grad);
    launch.run();
    describe_launch([&](ProgramBuilder& program) {
      program.set_precompiled(fusion::Precompiled::Inexact);
      program.begin(result.dim() == 0 ? Shape{1} : result.shape());
      const Term y = program.load(result);
      const Term grad = program.load(context.grad);
      program.store(input_grad, logarithm ? grad - program.apply(Transcendental::Exp, {y}) * program.sum(grad, {dim})
                                          : y * (grad - program.sum(grad * y, {dim})));
    });
    return std::vector{input_grad};
  });
}

}  // namespace

bool detail::holds_probabilities(const Tensor& tensor) {
  const Storage& storage = *TensorImpl::of(tensor).storage;
  const auto mark = storage.attachments.find<Probabilities>();
  return mark && !storage.written_since(mark->since, {0, storage.bytes()});
}

Tensor softmax(const Tensor& x, int64_t dim) {
  if (Tensor scores = lazy_softmax(x, dim); scores.defined()) return scores;
  return softmax_or_log("softmax", x, dim, false);
}

Tensor log_softmax(const Tensor& x, int64_t dim) { return softmax_or_log("log_softmax", x, dim, true); }

}  // namespace halftone
