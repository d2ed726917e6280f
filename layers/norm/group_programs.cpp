#include "layers/norm/group_programs.h"

#include <bit>

#include "core/tensor/tensor_impl.h"

namespace halftone::detail {
namespace {

/// The views of a group norm's tensors in the two spaces. The weight, the bias and their gradients count as
/// coefficients of one image.
struct GroupLayout {
  GroupLayout(const Tensor& x, const Tensor& of_groups)
      : statistics(of_groups),
        images(x.size(0)),
        pixels(element_count({x.shape().begin() + 2, x.shape().end()})),
        channels(x.size(1)),
        groups(of_groups.size(1)) {}

  Shape pixel_space() const { return {images, pixels, channels}; }
  Shape group_space() const { return {images, groups, channels / groups}; }
  Tensor new_coefficients() const { return new_contiguous({images, 1, channels}, DType::Float32, statistics.device()); }

  Tensor by_pixel(const Tensor& maps) const {
    return maps.defined() ? view_of(maps, pixel_space(), {pixels * channels, channels, 1}) : maps;
  }
  Tensor by_group(const Tensor& coefficients) const {
    if (!coefficients.defined()) return coefficients;
    return view_of(coefficients, {coefficients.numel() / channels, groups, channels / groups},
                   {channels, channels / groups, 1});
  }
  Tensor means() const { return statistics.slice(2, 0, 1); }
  Tensor inverse_deviations() const { return statistics.slice(2, 1, 2); }
  float share_of_group() const { return static_cast<float>(groups) / static_cast<float>(channels); }
  float share_of_image() const { return 1 / static_cast<float>(pixels); }

  const Tensor& statistics;
  int64_t images;
  int64_t pixels;
  int64_t channels;
  int64_t groups;
};

}  // namespace

void describe_group_norm(ProgramBuilder& program, const Tensor& x, const Tensor& weight, const Tensor& bias, float eps,
                         const Tensor& statistics, const Tensor& output) {
  const GroupLayout at(x, statistics);
  program.set_precompiled(fusion::Precompiled::Inexact);
  if (x.numel() == 0) return;

  // Both moments come from one pass, about a pivot that is near enough to the mean for them to keep their digits.
  const Tensor pivots = at.new_coefficients();
  const auto samples = static_cast<int64_t>(std::bit_floor(std::min<std::uint64_t>(at.pixels, 16)));
  const int64_t spacing = at.pixels / samples;
  program.begin({at.images, samples, at.channels});
  const Term sample = program.load(at.by_pixel(x).slice(1, spacing / 2, spacing * samples, spacing));
  program.store(pivots, program.sum(sample, {1}) * program.constant(1 / static_cast<float>(samples)));

  const Tensor sums = at.new_coefficients();
  const Tensor squares = at.new_coefficients();
  program.begin(at.pixel_space());
  const Term shifted = program.load(at.by_pixel(x)) - program.load(pivots);
  program.store(sums, program.sum(shifted, {1}));
  program.store(squares, program.sum(shifted * shifted, {1}));

  const Tensor centres = at.new_coefficients();
  const Tensor factors = at.new_coefficients();
  program.begin(at.group_space());
  const auto over_group = [&](Term value) { return program.sum(value, {2}) * program.constant(at.share_of_group()); };
  const Term shift = program.load(at.by_group(sums)) * program.constant(at.share_of_image());
  const Term spread = program.load(at.by_group(squares)) * program.constant(at.share_of_image()) - shift * shift;
  const Term pivot = program.load(at.by_group(pivots));
  const Term rough = over_group(pivot);
  const Term mean = rough + over_group(pivot - rough + shift);
  const Term apart = pivot - mean + shift;
  const Term variance = program.apply(Arithmetic::Relu, {over_group(spread + apart * apart)});
  const Term inverse = program.apply(Transcendental::Rsqrt, {variance + program.constant(eps)});
  program.store(at.means(), mean);
  program.store(at.inverse_deviations(), inverse);
  program.store(at.by_group(centres), mean);
  program.store(at.by_group(factors), inverse * program.load(at.by_group(weight), 1));

  program.begin(at.pixel_space());
  program.store(at.by_pixel(output), multiply_add(program.load(at.by_pixel(x)) - program.load(centres),
                                                  program.load(factors), program.load(bias, 0)));
}

void describe_group_norm_backward(ProgramBuilder& program, const Tensor& x, const Tensor& weight,
                                  const Tensor& statistics, const Tensor& output_grad,
                                  const std::vector<Tensor>& grads) {
  const GroupLayout at(x, statistics);
  program.set_precompiled(fusion::Precompiled::Inexact);
  if (x.numel() == 0) return;

  const Tensor centres = at.new_coefficients();
  program.begin(at.group_space());
  program.store(at.by_group(centres), program.load(at.means()));

  const Tensor plain_sums = at.new_coefficients();
  const Tensor weighted_sums = at.new_coefficients();
  const auto deviation = [&] { return program.load(at.by_pixel(x)) - program.load(centres); };
  program.begin(at.pixel_space());
  program.store(plain_sums, program.sum(program.load(at.by_pixel(output_grad)), {1}));
  program.store(weighted_sums, program.sum(program.load(at.by_pixel(output_grad)) * deviation(), {1}));

  const auto plain = [&] { return program.load(at.by_group(plain_sums)); };
  const auto weighted = [&] {
    return program.load(at.by_group(weighted_sums)) * program.load(at.inverse_deviations());
  };
  if (grads[1].defined() || grads[2].defined()) {
    program.begin(at.group_space());
    program.store(at.by_group(grads[1]), program.sum(weighted(), {0}));
    program.store(at.by_group(grads[2]), program.sum(plain(), {0}));
  }
  if (!grads[0].defined()) return;

  // The input's gradient is gain * grad - slope * deviation - offset.
  const Tensor gains = at.new_coefficients();
  const Tensor slopes = at.new_coefficients();
  const Tensor offsets = at.new_coefficients();
  program.begin(at.group_space());
  const Term inverse = program.load(at.inverse_deviations());
  const Term gain = inverse * program.load(at.by_group(weight), 1);
  const Term share = program.constant(at.share_of_group() * at.share_of_image());
  program.store(at.by_group(gains), gain);
  program.store(at.by_group(slopes), program.sum(weighted() * gain, {2}) * share * inverse);
  program.store(at.by_group(offsets), program.sum(plain() * gain, {2}) * share);

  program.begin(at.pixel_space());
  program.store(at.by_pixel(grads[0]), program.load(gains) * program.load(at.by_pixel(output_grad)) -
                                           program.load(slopes) * deviation() - program.load(offsets));
}

}  // namespace halftone::detail
