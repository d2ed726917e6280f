#include "core/ops/matmul.h"

#include <halftone/core/autograd.h>

#include "core/attention/lazy_scores.h"
#include "core/base/check.h"
#include "core/device/card.h"
#include "core/device/settings.h"
#include "core/gemm/gemm.h"
#include "core/launch/observer.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "core/tensor/tracer.h"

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

void launch_gemm(std::string_view name, const Tensor& output, Tensor left, Tensor right, bool tf32) {
  if (output.numel() == 0 || left.size(-1) == 0) {
    output.fill_(0);
    return;
  }
  Launch<Gemm> launch(name);
  launch->problem = {element_count(batch_of(left)),
                     left.size(-2),
                     right.size(-1),
                     left.size(-1),
                     blas_layout(left),
                     blas_layout(right),
                     left.dtype(),
                     output.dtype(),
                     tf32 && left.dtype() == DType::Float32};
  if constexpr (kCudaBuilt) {
    if (runs_on_gpu(left.device())) {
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
}

/// Broadcasts the batch dimensions of two tensors of matrices.
Tensor new_product(const Tensor& a, const Tensor& b, DType dtype) {
  const Shape batch = broadcast_shape("matmul", batch_of(a), batch_of(b));
  return new_contiguous(joined(batch, a.size(-2), b.size(-1)), dtype, a.device());
}

void fill_product(std::string_view name, const Tensor& output, const Tensor& a, const Tensor& b, bool tf32) {
  const Shape batch = batch_of(output);
  const auto stacked = [&](const Tensor& x) {
    return x.expand(joined(batch, x.size(-2), x.size(-1))).reshape({element_count(batch), x.size(-2), x.size(-1)});
  };
  launch_gemm(name, stacked(output), stacked(a), stacked(b), tf32);
}

Tensor batched_gemm(std::string_view name, const Tensor& a, const Tensor& b, DType dtype) {
  Tensor output = new_product(a, b, dtype);
  fill_product(name, output, a, b, settings().tf32);
  return output;
}

/// `left` and `right` are the operands' values, in whatever type.
Tensor attach_matmul(const Tensor& output, const Tensor& a, const Tensor& b, const Tensor& left, const Tensor& right) {
  const auto backward = [shapes = std::pair{a.shape(), b.shape()}, first = gradient_dtype(a.dtype(), output.dtype()),
                         second = gradient_dtype(b.dtype(), output.dtype())](const Backward& context) {
    const auto transposed = [&](int side) {
      return with_dtype(context.saved[side], context.grad.dtype()).transpose(-1, -2);
    };
    std::vector<Tensor> grads(2);
    if (context.needs_grad[0])
      grads[0] = sum_to(batched_gemm("matmul_backward", context.grad, transposed(1), first), shapes.first);
    if (context.needs_grad[1])
      grads[1] = sum_to(batched_gemm("matmul_backward", transposed(0), context.grad, second), shapes.second);
    return grads;
  };
  return with_backward("matmul", output, {a, b},
                       {b.requires_grad() ? left : Tensor(), a.requires_grad() ? right : Tensor()}, backward);
}

Tensor multiply_matrices(const Tensor& a, const Tensor& b) {
  const DType dtype = op_dtype(Op::Matmul, common_dtype({a, b}));
  Tensor result = fuse_attention(a, b, dtype, [&](const Tensor& output) { return attach_matmul(output, a, b, a, b); });
  if (result.defined()) return result;

  const Tensor left = with_dtype(a, dtype);
  const Tensor right = with_dtype(b, dtype);
  if (!may_be_scores(a, b)) return attach_matmul(batched_gemm("matmul", left, right, dtype), a, b, left, right);
  {
    // It has no values yet.
    const ScopedValue<Observer*> unobserved(Observer::active(), nullptr);
    result = attach_matmul(new_product(a, b, dtype), a, b, left, right);
  }
  defer_scores(result, a, b, left, right, [left, right, tf32 = bool{settings().tf32}](const Tensor& output) {
    fill_product("matmul", output, left, right, tf32);
  });
  return result;
}

}  // namespace

void detail::gemm_into(std::string_view name, const Tensor& output, const Tensor& a, const Tensor& b) {
  // cuBLASLt is promised an aligned result.
  if (alignment_of(output) < kStorageAlignment) return copy_into(output, gemm(name, a, b, output.dtype()));
  launch_gemm(name, output, a, b, settings().tf32);
}

Tensor detail::gemm(std::string_view name, const Tensor& a, const Tensor& b, DType dtype) {
  Tensor output = new_contiguous(joined(batch_of(a), a.size(-2), b.size(-1)), dtype, a.device());
  launch_gemm(name, output, a, b, settings().tf32);
  return output;
}

Tensor detail::float_gemm(std::string_view name, const Tensor& a, const Tensor& b, bool tf32) {
  Tensor output = new_contiguous(joined(batch_of(a), a.size(-2), b.size(-1)), DType::Float32, a.device());
  launch_gemm(name, output, a, b, tf32);
  return output;
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (is_tracing()) return traced("matmul", {a, b}, [&] { return matmul(a, b); });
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
