// Lets an FP32 CPU kernel serve the half types, by converting on the way in and out.
#pragma once

#include <vector>

#include "core/kernels/elements.h"

namespace halftone::detail {

class FloatReader {
 public:
  FloatReader(const Input& input, int64_t first, int64_t count) {
    if (input.dtype == DType::Float32) {
      data_ = input.as<float>() + first;
      return;
    }
    converted_.resize(count);
    for (int64_t i = 0; i < count; ++i) converted_[i] = input.get(first + i);
    data_ = converted_.data();
  }
  const float* data() const { return data_; }

 private:
  std::vector<float> converted_;
  const float* data_ = nullptr;
};

/// Rounds to the output's type when it is destroyed.
class FloatWriter {
 public:
  FloatWriter(const Output& output, int64_t first, int64_t count)
      : output_(output), first_(first), unrounded_(output.dtype == DType::Float32 ? 0 : count) {}
  ~FloatWriter() {
    for (std::size_t i = 0; i < unrounded_.size(); ++i) output_.set(first_ + static_cast<int64_t>(i), unrounded_[i]);
  }
  FloatWriter(const FloatWriter&) = delete;
  FloatWriter& operator=(const FloatWriter&) = delete;

  float* data() { return output_.dtype == DType::Float32 ? output_.as<float>() + first_ : unrounded_.data(); }

 private:
  Output output_;
  int64_t first_;
  std::vector<float> unrounded_;
};

}  // namespace halftone::detail
