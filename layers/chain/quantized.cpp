#include "layers/chain/quantized.h"

#include <halftone/core/ops.h>

#include "layers/chain/chain.h"
#include "layers/chain/finish.h"

namespace halftone::detail {
namespace {

class PendingDequantization : public Pending {
 public:
  explicit PendingDequantization(Stored codes) : codes_(std::move(codes)) {}

  void compute(const std::vector<Tensor>& outputs) override { convert(codes_, {outputs[0]}); }
  bool write_into(const Tensor& slice) override {
    compute({slice});
    return true;
  }

  const Stored& codes() const { return codes_; }

 private:
  Stored codes_;
};

void fit_scale(const Fp8Site& site) {
  Launch<FitScale> launch("fit_scale", {.format = site.format});
  launch.update(launch->scale, site.scale);
  launch.run();
}

}  // namespace

Stored storage_for(const Tensor& x, const Fp8Site& site) {
  if (!site || !x.defined()) return {x};
  const Tensor codes = new_channels_last(x.shape(), DType::UInt8, x.device());
  TensorImpl::of(codes).storage->holds_fp8 = true;
  return {codes, site};
}

Stored stored_form(const Tensor& x, bool may_have_frame) {
  if (!x.defined() || x.dtype() != DType::Float16 || x.dim() < 2 || !is_channels_last(x)) return {x};
  const FusionScope fusing;
  const auto pending = std::dynamic_pointer_cast<PendingDequantization>(pending_behind_view(x));
  if (!pending) return {x};
  const auto& [codes, site] = pending->codes();
  if (x.size(1) != codes.size(1) || (site.frame.defined() && !may_have_frame)) return {x};
  return {view_of(codes, x.shape(), x.strides()), site};
}

void let_stand_for(const Tensor& x, const Stored& stored) {
  if (!stored.site) return;
  defer(std::make_shared<PendingDequantization>(stored), {x}, {stored.data, stored.site.scale, stored.site.frame});
}

Tensor dequantized(const Stored& codes) {
  Tensor x = new_channels_last(codes.data.shape(), DType::Float16, codes.data.device());
  let_stand_for(x, codes);
  return x;
}

void convert(const Stored& source, const Stored& target) {
  Launch<ChainForward> launch(target.site ? "quantize" : "dequantize");
  launch->chain = Chain().outline(source.data);
  launch->chain.dtype = DType::Float16;
  launch->codes = Codes::Mixed;
  launch->parts = chain_parts(launch->chain, source.data.device(), ChainForward::kLoadsPerRow);
  source.read_by(launch, launch->leading, launch->chain.source_coding);
  target.written_by(launch, launch->output, launch->output_coding);
  launch.set_repeat(Repeat::Activation);
  launch.run();
}

void settle(const Tensor& x) {
  if (!x.defined() || stored_form(x, true).site) return;
  const FusionScope fusing;
  const auto source = source_behind(x);
  if (!source || !source->store_as_fp8(source->in_own_shape(x))) force(x);
}

Stored measure_and_quantize(const Tensor& x, const Fp8Site& site, bool fits_scale) {
  Stored codes = storage_for(x, site);
  convert({x}, codes);
  if (!fits_scale) return codes;
  fit_scale(site);
  convert({x}, codes);
  return codes;
}

Stored quantize_gradient(const Tensor& grad, const Fp8Call& call, Fp8Role role) {
  Fp8Site site = call.layer.site(role);
  if (call.has_scaled_gradients()) return quantize(grad, site);
  site.scale = zeros(site.scale.shape(), {.device = grad.device()});
  fit_scale(site);
  return measure_and_quantize(grad, site, true);
}

}  // namespace halftone::detail
