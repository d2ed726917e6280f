// Copying and assigning Tensor handles. A recording watches those that were made before it: see outer_handles.h.
#include <halftone/core/tensor.h>

#include "core/launch/recorder.h"

namespace halftone {

using detail::OuterHandles;
using detail::Recorder;

Tensor::Tensor() noexcept : made_in_(Recorder::id_under_way()) {}

Tensor::Tensor(const Tensor& other) : impl_(other.impl_), made_in_(Recorder::id_under_way()) {
  OuterHandles::note_read(other);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of host memory throws.
Tensor::Tensor(Tensor&& other) noexcept : made_in_(Recorder::id_under_way()) {
  OuterHandles::note_read(other);
  impl_ = OuterHandles::exchange(other, nullptr);
}

Tensor::~Tensor() {
  if (is_watched_) OuterHandles::note_end(*this);
}

Tensor& Tensor::operator=(const Tensor& other) & {  // NOLINT(bugprone-unhandled-self-assignment,cert-oop54-cpp)
  OuterHandles::note_read(other);
  OuterHandles::exchange(*this, other.impl_);
  return *this;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of host memory throws.
Tensor& Tensor::operator=(Tensor&& other) & noexcept {
  OuterHandles::note_read(other);
  OuterHandles::exchange(*this, OuterHandles::exchange(other, nullptr));
  return *this;
}

bool Tensor::defined() const {
  OuterHandles::note_read(*this);
  return impl_ != nullptr;
}

bool Tensor::is_same(const Tensor& other) const {
  OuterHandles::note_read(*this);
  OuterHandles::note_read(other);
  return impl_ == other.impl_;
}

}  // namespace halftone
