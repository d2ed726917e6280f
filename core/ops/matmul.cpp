#include "core/ops/matmul.h"

#include <halftone/core/autograd.h>

#include "core/base/check.h"
#include "core/device/card.h"
#include "core/device/settings.h"
#include "core/gemm/gemm.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// Replaces `matrices` by a copy if BLAS cannot follow its strides.
MatrixLayout blas_layout(Tensor& matrices) {
  const int64_t rows = matrices.size(-2);
  const int64_t columns = matrices.size(-1);
  const int64_t row_stride = matrices.strides()[matrices.dim() - 2];
  const int64_t column_stride = matrices.strides()[matrices.dim() - 1];
  MatrixLayout layout;
  if ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns)) {
    layout.pitch = rows == 1 ? columns : row_stride;
  } else if ((rows == 1 || row_stride == 1) && (columns == 1 || column_stride >= rows)) {
    layout.transposed = true;
    layout.pitch = columns == 1 ? rows : column_stride;
  } else {
    matrices = matrices.detach().contiguous();
    layout.pitch = columns;
  }
  if (matrices.dim() == 3 && matrices.size(0) > 1) layout.batch_stride = matrices.strides()[0];
  const int64_t address_bits = alignment_of(matrices) | layout.batch_stride * size_of(matrices.dtype());
  layout.alignment = address_bits & -address_bits;
  return layout;
}

Shape batch_of(const Tensor& matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

Shape joined(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

/// Broadcasts the batch dimensions of two tensors of matrices.
Tensor batched_gemm(std::string_view name, const Tensor& a, const Tensor& b, DType dtype) {
  const Shape batch = broadcast_shape(name, batch_of(a), batch_of(b));
  const auto stacked = [&](const Tensor& x) {
    return x.expand(joined(batch, x.size(-2), x.size(-1))).reshape({element_count(batch), x.size(-2), x.size(-1)});
  };
  return gemm(name, stacked(a), stacked(b), dtype).reshape(joined(batch, a.size(-2), b.size(-1)));
}

Tensor multiply_matrices(const Tensor& a, const Tensor& b) {
  const DType dtype = op_dtype(Op::Matmul, common_dtype({a, b}));
  const Tensor left = with_dtype(a, dtype);
  const Tensor right = with_dtype(b, dtype);
  const auto backward = [shapes = std::pair{a.shape(), b.shape()}, first = gradient_dtype(a.dtype(), dtype),
                         second = gradient_dtype(b.dtype(), dtype)](const Backward& context) {
    std::vector<Tensor> grads(2);
    if (context.needs_grad[0]) {
      grads[0] = batched_gemm("matmul_backward", context.grad, context.saved[1].transpose(-1, -2), first);
      grads[0] = sum_to(grads[0], shapes.first);
    }
    if (context.needs_grad[1]) {
      grads[1] = batched_gemm("matmul_backward", context.saved[0].transpose(-1, -2), context.grad, second);
      grads[1] = sum_to(grads[1], shapes.second);
    }
    return grads;
  };
  return with_backward("matmul", batched_gemm("matmul", left, right, dtype), {a, b},
                       {b.requires_grad() ? left : Tensor(), a.requires_grad() ? right : Tensor()}, backward);
}

}  // namespace

Tensor detail::gemm(std::string_view name, const Tensor& a, const Tensor& b, DType dtype) {
  Tensor output = new_contiguous(joined(batch_of(a), a.size(-2), b.size(-1)), dtype, a.device());
  if (output.numel() == 0 || a.size(-1) == 0) return output.fill_(0);

  Tensor left = a;
  Tensor right = b;
  Launch<Gemm> launch(name);
  launch->problem = {element_count(batch_of(a)),
                     a.size(-2),
                     b.size(-1),
                     a.size(-1),
                     blas_layout(left),
                     blas_layout(right),
                     a.dtype(),
                     dtype,
                     settings().tf32 && a.dtype() == DType::Float32};
  if constexpr (kCudaBuilt) {
    if (runs_on_gpu(a.device())) {
      const GemmChoice choice = choose_gemm_engine(launch->problem);
      launch->engine = choice.engine;
      launch.write(launch->workspace, new_contiguous({choice.workspace_bytes}, DType::UInt8, Device::CUDA));
    }
  }
  launch.read(launch->a, left);
  launch.read(launch->b, right);
  launch.write(launch->c, output);
  launch.set_flops(launch->problem.flops());
  launch.run();
  return output;
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  require_floating("matmul", "first operand", a);
  require_floating("matmul", "second operand", b);
  require_same_device("matmul", {a, b});
  if (a.dim() == 0 || b.dim() == 0 || a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
    fail("matmul", "shapes {} and {} cannot be multiplied", text_of(a.shape()), text_of(b.shape()));
  }
  for (int64_t dim = -3; dim >= -lesser(a.dim(), b.dim()); --dim) {
    if (a.size(dim) != b.size(dim) && a.size(dim) != 1 && b.size(dim) != 1) {
      fail("matmul", "the batches of shapes {} and {} do not broadcast", text_of(a.shape()), text_of(b.shape()));
    }
  }
  if (b.dim() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
  if (a.dim() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);
  if (a.dim() > 2 && b.dim() == 2) {
    // One large product, whose backward needs no sum over the batch.
    return multiply_matrices(a.flatten(0, -2), b).reshape(joined(batch_of(a), a.size(-2), b.size(-1)));
  }
  return multiply_matrices(a, b);
}

}  // namespace halftone
