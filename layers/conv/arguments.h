// What convolutions and transposed ones ask of their arguments alike. Errors name `op`.
#pragma once

#include <halftone/layers/conv.h>

#include "layers/conv/problem.h"

namespace halftone::detail {

void check_conv_options(std::string_view op, const Conv2dOptions& options);
/// That both are floating, of four dimensions and not too large, and that the kernel is not empty.
void check_conv_operands(std::string_view op, const Tensor& input, const Tensor& weight, const Tensor& bias);
/// Both of those, and that the weight fits the input of a convolution that is not transposed.
void check_conv_arguments(std::string_view op, const Tensor& input, const Tensor& weight, const Tensor& bias,
                          const Conv2dOptions& options);
[[noreturn]] void refuse_conv(std::string_view op, const Tensor& input, const Tensor& weight,
                              const std::string& reason);

/// Of a convolution whose input has that shape.
ConvProblem make_conv_problem(const Shape& input, const Shape& weight, const Conv2dOptions& options, DType dtype);

/// Adds the bias, if there is one, as the start of a chain.
Tensor add_conv_bias(std::string_view op, const Tensor& output, const Tensor& weight, const Tensor& bias);

/// A convolution's [filters, channels / groups, R, S], as PyTorch initialises it.
Tensor new_conv_weight(std::string_view op, int64_t channels, int64_t filters, Size2d kernel, int64_t groups);

}  // namespace halftone::detail
