// Tensors that are stored as FP8. To the user and the tape such a tensor is FP16, and is pending on its codes: a kernel
// that can read codes looks behind it, and any other reader has it dequantised first. So does a change of its scale.
#pragma once

#include <optional>

#include "core/launch/kernel_launch.h"
#include "layers/chain/fp8_call.h"

namespace halftone::detail {

/// A kernel's operand: channels-last codes with their site, or without a site a tensor as it is.
struct Stored {
  Tensor data{};
  Fp8Site site{};

  template <class Kernel, class Field>
  void read_by(Launch<Kernel>& launch, Field& field, Fp8Coding& coding) const {
    launch.read(field, data);
    bind_site(launch, coding);
  }
  template <class Kernel, class Field>
  void written_by(Launch<Kernel>& launch, Field& field, Fp8Coding& coding) const {
    launch.write(field, data);
    bind_site(launch, coding);
  }
  template <class Kernel>
  void bind_site(Launch<Kernel>& launch, Fp8Coding& coding) const {
    launch.read(coding.scale, site.scale);
    launch.read(coding.frame, site.frame);
    coding.format = site.format;
  }
};

/// Where a kernel should store the FP16 `x`: in new codes if there is a site, and otherwise in x.
Stored storage_for(const Tensor& x, const Fp8Site& site);

/// The codes behind `x`, in its shape, or else x itself. Only a chain's source and addend may have a frame.
Stored stored_form(const Tensor& x, bool may_have_frame = false);

/// Makes the new, channels-last `x` pending on codes that have been written. It does nothing for a plain tensor.
void let_stand_for(const Tensor& x, const Stored& stored);
/// A new FP16 tensor that is pending on the codes.
Tensor dequantized(const Stored& codes);

/// Quantises or dequantises, in a launch of its own.
void convert(const Stored& source, const Stored& target);

/// Computes a pending `x`, but leaves it in FP8 if it is, or if its kernel can store it so.
void settle(const Tensor& x);

/// For the calibration: notes the maximum of `x` at its site, and if `fits_scale` also sets the site's scale from that.
Stored measure_and_quantize(const Tensor& x, const Fp8Site& site, bool fits_scale);

/// The codes of a gradient that a layer multiplies by. Where its delayed scale does not apply, one is measured now.
Stored quantize_gradient(const Tensor& grad, const Fp8Call& call, Fp8Role role);

}  // namespace halftone::detail
