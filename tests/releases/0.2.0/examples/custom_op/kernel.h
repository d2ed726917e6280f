#pragma once

#include <halftone/core/dtype.h>

/// Queues output = max(input, 0)^2 on a cudaStream_t, for `count` dense elements of a floating type.
void queue_squared_relu(const void* input, void* output, std::int64_t count, halftone::DType dtype, void* stream);
