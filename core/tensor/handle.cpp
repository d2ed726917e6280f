// Copying and assigning Tensor handles. A recording watches those that were made before it: see outer_handles.h.
#include <halftone/core/tensor.h>

#include "core/launch/recorder.h"

namespace halftone {

using detail::OuterHandles;
using detail::Recorder;

namespace {

/// Attached to a module's parameters and buffers.
struct Membership {
  std::string description;
};

}  // namespace

Tensor detail::TensorImpl::as_member(const Tensor& tensor, std::string description) {
  of(tensor).attach(std::make_shared<Membership>(Membership{std::move(description)}));
  Tensor member = tensor;
  member.is_member_ = true;
  return member;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of host memory throws.
void Tensor::check_member(const Tensor& next) const noexcept {
  const auto membership = is_member_ && impl_ ? impl_->attached<Membership>() : nullptr;
  // A variable may be used for one member after another, or be given another module's to share it.
  if (!membership || (next.impl_ && next.impl_->attached<Membership>())) return;
  detail::warn_without_throwing(
      "=", "the variable of the " + membership->description +
               " was assigned another tensor. The module keeps the old one, and so do its state_dict() and any "
               "optimizer. Write x.copy_(value) in place of x = value, in a NoGrad scope");
}

Tensor::Tensor() noexcept : made_in_(Recorder::id_under_way()) {}

Tensor::Tensor(const Tensor& other) : impl_(other.impl_), made_in_(Recorder::id_under_way()) {
  OuterHandles::note_read(other);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of host memory throws.
Tensor::Tensor(Tensor&& other) noexcept
    : made_in_(Recorder::id_under_way()), is_member_(std::exchange(other.is_member_, false)) {
  OuterHandles::note_read(other);
  impl_ = OuterHandles::exchange(other, nullptr);
}

Tensor::~Tensor() {
  if (is_watched_) OuterHandles::note_end(*this);
}

Tensor& Tensor::operator=(const Tensor& other) & {  // NOLINT(bugprone-unhandled-self-assignment,cert-oop54-cpp)
  OuterHandles::note_read(other);
  check_member(other);
  OuterHandles::exchange(*this, other.impl_);
  return *this;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of host memory throws.
Tensor& Tensor::operator=(Tensor&& other) & noexcept {
  OuterHandles::note_read(other);
  check_member(other);
  is_member_ |= std::exchange(other.is_member_, false);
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
