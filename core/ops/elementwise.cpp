#include "core/ops/elementwise.h"

#include <algorithm>

#include "core/base/check.h"

namespace halftone::detail {
namespace {

/// PyTorch's categories for promotion, in rising order: Bool, integer, floating. A new type also needs a rule in
/// promote().
int kind_of(DType dtype) {
  switch (dtype) {
    case DType::Bool: return 0;
    case DType::Int64:
    case DType::Int32:
    case DType::UInt8: return 1;
    case DType::Float32:
    case DType::Float16:
    case DType::BFloat16: break;
  }
  return 2;
}

DType promote(DType a, DType b) {
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (a != b && is_floating(a)) return DType::Float32;
  return size_of(a) >= size_of(b) ? a : b;
}

DType dtype_of(const Operand& operand) {
  if (!contents_of(operand).is_number) return contents_of(operand).tensor.dtype();
  return contents_of(operand).is_integer ? DType::Int64 : DType::Float32;
}

}  // namespace

const OperandContents& contents_of(const Operand& operand) { return operand.contents_; }

void map_into(std::string_view name, Arithmetic function, const Tensor& output, const Operands& operands) {
  if (std::any_of(operands.begin(), operands.end(), [](const Operand& each) { return is_floating(dtype_of(each)); })) {
    run_elementwise(name, ArithmeticFunction<float>{function}, output, operands);
  } else {
    run_elementwise(name, ArithmeticFunction<int64_t>{function}, output, operands);
  }
}

void map_into(std::string_view name, Transcendental function, const Tensor& output, const Operands& operands) {
  run_elementwise(name, TranscendentalFunction{function}, output, operands);
}

Tensor new_broadcast(std::string_view name, DType dtype, const Operands& operands) {
  std::vector<Tensor> tensors;
  Shape shape;
  for (const Operand& operand : operands) {
    const OperandContents& given = contents_of(operand);
    if (given.is_number) continue;
    require_defined(name, "operand", given.tensor);
    tensors.push_back(given.tensor);
    shape = broadcast_shape(name, shape, given.tensor.shape());
  }
  if (tensors.empty()) fail(name, "at least one operand must be a tensor");
  require_same_device(name, tensors);
  for (const Tensor& tensor : tensors) {
    const Shape& strides = tensor.strides();
    if (tensor.shape() == shape && std::count(strides.begin(), strides.end(), 0) == 0) return new_like(tensor, dtype);
  }
  return new_contiguous(shape, dtype, tensors.front().device());
}

DType common_dtype(const Operands& operands) {
  // Numbers, scalar tensors and other tensors, in rising order. A lower rank decides only if it is of a higher kind.
  std::optional<DType> of_rank[3];
  for (const Operand& operand : operands) {
    std::optional<DType>& entry =
        of_rank[contents_of(operand).is_number ? 0 : 1 + (contents_of(operand).tensor.dim() > 0)];
    entry = promote(entry.value_or(DType::Bool), dtype_of(operand));
  }
  DType result = DType::Bool;
  for (const std::optional<DType>& entry : of_rank) {
    if (entry && kind_of(*entry) >= kind_of(result)) result = *entry;
  }
  return result;
}

}  // namespace halftone::detail
