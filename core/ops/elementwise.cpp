#include "core/ops/elementwise.h"

#include <algorithm>
#include <cfloat>

#include "core/base/check.h"
#include "core/fusion/describe.h"
#include "core/module/master.h"
#include "core/tensor/tracer.h"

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

template <class Function>
void run_elementwise(std::string_view name, const Function& function, const Tensor& output, const Operands& operands) {
  using Value = typename Function::Value;
  Launch<Elementwise<Function>> launch(name);
  std::vector<Shape> strides{output.strides()};
  launch.write(launch->output, output);
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const OperandContents& operand = contents_of(operands[index]);
    if (operand.is_number) {
      // 2^63 does not fit an int64, and stands for its largest value.
      constexpr double kLimit = std::is_same_v<Value, float> ? INFINITY : 0x1p63 - 1024;
      launch->constant[index] = operand.is_integer
                                    ? static_cast<Value>(operand.integer)
                                    : static_cast<Value>(greater(lesser(operand.number, kLimit), -kLimit));
      strides.emplace_back(output.dim(), 0);
    } else {
      strides.push_back(broadcast_strides(name, operand.tensor, output.shape()));
      launch.read(launch->input[index], operand.tensor);
    }
  }
  launch->function = function;
  launch->walk = make_strided<1 + kMaxOperands>(output.shape(), strides);
  launch->packs_per_row = ceil_div<int64_t>(launch->walk.size[0], kPack);
  launch->count = output.numel() == 0 ? 0 : output.numel() / launch->walk.size[0] * launch->packs_per_row;
  launch.run();
  describe_launch([&](ProgramBuilder& program) {
    program.begin(output.shape());
    std::vector<Term> terms;
    for (const Operand& each : operands) {
      const OperandContents& operand = contents_of(each);
      terms.push_back(operand.is_number ? program.constant(launch->constant[terms.size()])
                                        : program.load(operand.tensor));
    }
    program.store(output,
                  program.apply(function.which, terms, std::is_same_v<Value, float> ? DType::Float32 : DType::Int64));
  });
}

template <class Function>
Tensor map_new(std::string_view name, Function function, DType dtype, const Operands& operands) {
  if (is_tracing())
    return traced(name, {operands.begin(), operands.end()}, [&] { return map_new(name, function, dtype, operands); });
  Tensor output = new_broadcast(name, dtype, operands);
  // A parameter that is broadcast is being applied to activations, whose size a master should not double.
  const auto is_whole_parameter = [&](const Operand& each) {
    const Tensor& tensor = contents_of(each).tensor;
    return master_of(tensor).defined() && tensor.numel() == output.numel();
  };
  if (!reads_masters(operands) || std::ranges::none_of(operands, is_whole_parameter)) {
    map_into(name, function, output, operands);
    return output;
  }
  Operands exact;
  for (const Operand& operand : operands) exact.push_back(precise(operand));
  if (is_half(dtype)) output = new_like(output, DType::Float32);
  map_into(name, function, output, exact);
  return rounded_with_master(output, dtype);
}

}  // namespace

const OperandContents& contents_of(const Operand& operand) { return operand.contents_; }

void map_into(std::string_view name, Arithmetic function, const Tensor& output, const Operands& operands) {
  if (std::any_of(operands.begin(), operands.end(), [](const Operand& each) { return is_floating(dtype_of(each)); })) {
    run_elementwise(name, ArithmeticFunction<float>{function}, output, operands);
  } else {
    map_integers_into(name, function, output, operands);
  }
}

void map_integers_into(std::string_view name, Arithmetic function, const Tensor& output, const Operands& operands) {
  run_elementwise(name, ArithmeticFunction<int64_t>{function}, output, operands);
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

Tensor map(std::string_view name, Arithmetic function, DType dtype, const Operands& operands) {
  return map_new(name, function, dtype, operands);
}

Tensor map(std::string_view name, Transcendental function, DType dtype, const Operands& operands) {
  return map_new(name, function, dtype, operands);
}

Operand saturate(const Operand& constant, DType dtype) {
  if (!is_floating(dtype)) return constant;
  constexpr double kLargestFloat16 = 65504;
  constexpr double kLargestBFloat16 = 0x1.FEp127;
  const double half_limit = dtype == DType::Float16 ? kLargestFloat16 : kLargestBFloat16;
  const double limit = is_half(dtype) ? half_limit : FLT_MAX;
  const auto& [tensor, number, is_number, is_integer, integer] = contents_of(constant);
  if (is_number) return std::isfinite(number) && std::abs(number) > limit ? std::copysign(limit, number) : constant;
  const bool is_wide_scalar =
      is_half(dtype) && tensor.defined() && tensor.dim() == 0 && tensor.dtype() == DType::Float32;
  return is_wide_scalar ? where(isfinite(tensor), clamp(tensor, -limit, limit), tensor) : constant;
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
