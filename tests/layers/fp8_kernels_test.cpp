// The kernels that read or write FP8, against arithmetic in FP32 on the CPU and a search for the nearest code.
#include <random>

#include "core/build_config.h"
#include "core/device/card.h"
#include "core/launch/profiler.h"
#include "core/ops/copy.h"
#include "layers/chain/calls.h"
#include "layers/conv/passes.h"
#include "tests/support/compare.h"

namespace halftone::test {
namespace {

using detail::Fp8Format;
using detail::Fp8Role;
using detail::Fp8Site;
using detail::Stored;

constexpr std::array kFp8Formats{Fp8Format::E4M3, Fp8Format::E5M2};

/// The format's finite values from 0 up, from its definition.
const std::vector<double>& magnitudes_of(Fp8Format format) {
  const auto list = [](int mantissa_bits, int bias, int codes) {
    std::vector<double> all;
    for (int code = 0; code < codes; ++code) {
      const int exponent = code >> mantissa_bits;
      const double fraction = std::ldexp(code % (1 << mantissa_bits), -mantissa_bits);
      all.push_back(exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias));
    }
    return all;
  };
  static const std::vector<double> e4m3 = list(3, 7, 127);
  static const std::vector<double> e5m2 = list(2, 15, 124);
  return format == Fp8Format::E4M3 ? e4m3 : e5m2;
}

double nearest_fp8(double value, Fp8Format format) {
  const std::vector<double>& all = magnitudes_of(format);
  const auto above = std::ranges::upper_bound(all, std::abs(value));
  if (above == all.end()) return std::copysign(all.back(), value);
  const double balance = (std::abs(value) - above[-1]) - (*above - std::abs(value));
  const bool goes_up = balance > 0 || (balance == 0 && (above - all.begin()) % 2 == 0);
  return std::copysign(goes_up ? *above : above[-1], value);
}

Tensor on_host(const Tensor& x) { return x.detach().to(Device::CPU).to(DType::Float32); }

template <Fp8Format kFormat>
float round_trip(float value) {
  return detail::decode<kFormat>(detail::encode<kFormat>(value));
}

/// By the CPU's own rounding, which the first test holds to the search.
Tensor rounded_to_fp8(const Tensor& exact, float scale, Fp8Format format = Fp8Format::E4M3) {
  std::vector<float> values = exact.to_vector<float>();
  for (float& value : values)
    value = scale * (format == Fp8Format::E4M3 ? round_trip<Fp8Format::E4M3>(value / scale)
                                               : round_trip<Fp8Format::E5M2>(value / scale));
  return from_memory(values.data(), DType::Float32, exact.shape(), {.device = Device::CPU});
}

Fp8Site site_with(float scale, Fp8Format format = Fp8Format::E4M3) {
  return {tensor({scale, 0.0F, 0.0F, 0.0F}).to(DType::Float32), {}, format};
}
double observed_at(const Fp8Site& site) { return site.scale.to_vector<double>()[1]; }

Tensor as_halves(const Tensor& x) { return detail::channels_last(x.detach().to(default_device()), DType::Float16); }
Stored as_codes(const Tensor& x, const Fp8Site& site) { return detail::quantize(as_halves(x), site); }

void require_same_values(const Tensor& actual, const Tensor& expected) {
  REQUIRE(actual.shape() == expected.shape());
  const Tensor wanted = expected.detach().to(default_device());
  REQUIRE(sum(logical_not(actual.detach().to(DType::Float32) == wanted)).item() == 0);
}

/// Runs `test` in a section for each route, and requires that some FP8 launch took it.
void for_each_fp8_route(std::vector<std::string> tiles, const std::function<void()>& test) {
  const detail::Card* card = detail::target_card(default_device());
  for (std::string& tile : tiles) tile.insert(0, "hopper ");
  if (card == nullptr || !card->runs_sm90a) tiles.assign(card == nullptr ? 1 : 0, "eigen");
  tiles.emplace_back("dequantized");
  for (const std::string& name : tiles) {
    DYNAMIC_SECTION(name) {
      const bool is_library = name == "dequantized";
      const detail::ScopedValue route(detail::settings().conv_route, name);
      const detail::ScopedValue kernels(detail::settings().conv_kernels,
                                        is_library && card == nullptr ? ConvKernels::Cudnn : ConvKernels::Auto);
      const detail::Profiler profiler;
      const detail::FusionScope fusing;
      test();
      REQUIRE(std::ranges::any_of(profiler.results(), [&](const auto& launch) {
        return is_library ? launch.name == "dequantize_weights"
                          : launch.route == name && launch.name.starts_with("fp8");
      }));
    }
  }
}

/// Small integers, which both formats hold and whose products add up exactly even in 14 bits.
struct Fp8Case {
  detail::ConvProblem problem;
  Tensor x, weight, grad;
  Tensor y, x_grad, weight_grad;

  Fp8Case(const Shape& input, int64_t filters, Size2d kernel, const Conv2dOptions& options) {
    const ScopedDevice host(Device::CPU);
    const detail::ScopedValue library(detail::settings().conv_kernels, ConvKernels::Cudnn);
    x = integers(input).set_requires_grad();
    // Filters and channels of different sizes, so that their scales differ.
    weight = (integers({filters, input[1], kernel.height, kernel.width}) * (1 + randint(0, 2, {filters, 1, 1, 1})) *
              (1 + randint(0, 2, {input[1], 1, 1})))
                 .set_requires_grad();
    y = conv2d(x, weight, {}, options);
    grad = integers(y.shape());
    y.backward(grad);
    x_grad = x.grad();
    weight_grad = weight.grad();
    y = y.detach().clone();
    const auto axis = [&](int dim, int64_t stride, int64_t padding, int64_t dilation) {
      return detail::ConvAxis{static_cast<int>(input[dim]),       static_cast<int>(y.size(dim)),
                              static_cast<int>(weight.size(dim)), static_cast<int>(stride),
                              static_cast<int>(padding),          static_cast<int>(dilation)};
    };
    problem = {static_cast<int>(input[0]),
               static_cast<int>(input[1]),
               static_cast<int>(filters),
               1,
               axis(2, options.stride.height, options.padding.height, options.dilation.height),
               axis(3, options.stride.width, options.padding.width, options.dilation.width),
               DType::Float16};
  }

  static Tensor integers(const Shape& shape) {
    return randint(-2, 3, shape, {.device = Device::CPU}).to(DType::Float32);
  }
  Tensor forward(const std::shared_ptr<detail::Fp8Call>& call = nullptr) const {
    return fp8_forward(problem, as_codes(x, site_with(0.25F)),
                       quantize_weights(problem, detail::ConvPass::Forward, as_halves(weight)), call);
  }
  Tensor backward(Fp8Format format, const std::shared_ptr<detail::Fp8Call>& call = nullptr) const {
    return fp8_data_gradient(problem, quantize_weights(problem, detail::ConvPass::DataGradient, as_halves(weight)),
                             as_codes(grad, site_with(0.5F, format)), call);
  }
};

const std::vector<Fp8Case>& fp8_cases() {
  static const std::vector<Fp8Case> cases = [] {
    const bool on_gpu = default_device() == Device::CUDA;
    manual_seed(3);
    std::vector<Fp8Case> all{
        {{2, 64, 9, 11}, 128, 1, {}},           {{3, 144, 10, 7}, 160, 3, {.padding = 1}},
        {{2, 32, 12, 12}, 32, 3, {}},           {{2, 128, 13, 14}, 80, 3, {.stride = 2, .padding = 1}},
        {{2, 272, 9, 8}, 48, 1, {.stride = 2}}, {{2, 64, 9, 10}, 64, 3, {.padding = 2, .dilation = 2}},
    };
    std::mt19937 random(5);
    const auto pick = [&](int64_t least, int64_t most) {
      return least + static_cast<int64_t>(random() % (most - least + 1));
    };
    for (int i = 0; i < (on_gpu ? 12 : 2); ++i) {
      const Size2d stride = i % 2 == 0 ? Size2d(1) : Size2d{pick(1, 3), pick(1, 4)};
      all.push_back({{pick(1, 3), 16 * pick(2, 18), pick(7, 14), pick(10, 17)},
                     16 * pick(2, 18),
                     {pick(1, 4), pick(1, 4)},
                     {.stride = stride, .padding = {pick(0, 3), pick(0, 3)}, .dilation = {pick(1, 2), pick(1, 3)}}});
    }
    if (on_gpu) {
      // Every ring goes round, and a weight gradient's blocks each take more positions than they may sum at once.
      all.push_back({{70, 32, 28, 28}, 32, 3, {.padding = 1}});
      all.push_back({{90, 64, 28, 28}, 80, 3, {.padding = 1}});
      all.push_back({{16, 768, 24, 24}, 512, 3, {.padding = 1}});
      // Tiles for which a row of the filter sees only padding.
      all.push_back({{2, 384, 45, 40}, 80, 3, {.padding = 27, .dilation = 27}});
    }
    return all;
  }();
  return cases;
}

/// A layer whose tensors all have the scale 4, and whose output has the frame (centre, 2).
std::shared_ptr<detail::Fp8Call> call_for(const Tensor& centre) {
  detail::Fp8Layer layer{"", {}, detail::Fp8Choice::Fp8};
  layer.roles.set();
  layer.scales = cat(std::vector(detail::kFp8Roles, site_with(4).scale), 0);
  layer.frame = cat({centre, ones_like(centre) * 2}, 0).to(default_device());
  return std::make_shared<detail::Fp8Call>(layer);
}

/// A norm of small integers: it computes 2 * x + shift, and its mean is the shift too.
Tensor norm_table(const Tensor& shift) {
  return cat({ones_like(shift) * 2, shift, zeros_like(shift), shift, ones_like(shift)}, 0).to(default_device());
}
Tensor by_channel(const Tensor& row) { return row.reshape({-1, 1, 1}); }
Tensor in_fp16(const Tensor& x) { return x.to(DType::Float16).to(DType::Float32); }

const std::vector<std::string> kFp8Tiles{"128x192", "128x192 halo", "128x128", "128x128 halo",
                                         "64x384",  "64x384 halo",  "64x256",  "64x256 halo"};

}  // namespace

TEST_CASE("FP8 rounds every FP16 value to the nearest code, saturates, and keeps what is not finite", "[layers][fp8]") {
  std::vector<std::uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  // The first of these is an infinity, and spoils only its own pack.
  const Tensor all = from_memory(bits.data(), DType::Float16, {1 << 13, 8});
  const std::vector<double> values = all.to_vector<double>();
  for (const Fp8Format format : kFp8Formats) {
    for (const float scale : {1.0F, 0.125F}) {
      const Fp8Site site = site_with(scale, format);
      const std::vector<double> found = dequantized(as_codes(all, site)).to_vector<double>();
      int64_t wrong = 0;
      for (std::size_t i = 0; i < values.size(); ++i) {
        const auto expected = static_cast<float>(nearest_fp8(values[i] / scale, format) * scale);
        const bool is_right =
            std::isfinite(values[i]) ? found[i] == detail::rounded_to(DType::Float16, expected) : std::isnan(found[i]);
        wrong += is_right ? 0 : 1;
      }
      REQUIRE(wrong == 0);
    }
  }
  const Fp8Site site = site_with(0.5F);
  as_codes(tensor({1.0, -900.0, 3.0, 0.0, 0.0, 0.0, 0.0, 0.0}).reshape({1, 8}), site);
  REQUIRE(observed_at(site) == 900);
}

TEST_CASE("Every FP8 route of forward and dgrad is exact", "[layers][fp8][routes]") {
  std::vector<std::string> tiles = kFp8Tiles;
  tiles.insert(tiles.end(), {"128x256", "128x256 halo", "64x512 halo"});
  for_each_fp8_route(tiles, [] {
    for (const Fp8Case& each : fp8_cases()) {
      INFO(key_of(each.problem, detail::ConvPass::Forward));
      require_same_values(each.forward(), in_fp16(each.y));
      for (const Fp8Format format : kFp8Formats) require_same_values(each.backward(format), in_fp16(each.x_grad));
    }
  });
}

TEST_CASE("Every FP8 route of wgrad is exact", "[layers][fp8][routes][shared-memory]") {
  const auto test = [] {
    for (const Fp8Case& each : fp8_cases()) {
      INFO(key_of(each.problem, detail::ConvPass::WeightGradient));
      const Stored x = as_codes(each.x, site_with(0.25F));
      const Tensor result = detail::new_channels_last(each.weight.shape(), DType::Float16, default_device());
      for (const Fp8Format format : kFp8Formats) {
        fp8_weight_gradient(each.problem, x, as_codes(each.grad, site_with(0.5F, format)), result.fill_(0.5));
        require_same_values(result, in_fp16(each.weight_grad));
      }
    }
    // For the check that the dequantising route has run.
    detail::force(fp8_cases().front().forward());
  };
  for_each_fp8_route({"128x256", "128x128", "64x256", "64x128", "64x576 halo"}, test);
}

TEST_CASE("Every FP8 route's epilogues give the reference's codes and sums", "[layers][fp8][routes][shared-memory]") {
  for_each_fp8_route(kFp8Tiles, [] {
    for (const Fp8Case& each : fp8_cases()) {
      INFO(key_of(each.problem, detail::ConvPass::Forward));
      if (each.x.numel() + each.y.numel() > 1 << 22) continue;
      manual_seed(1);
      const Tensor shift = Fp8Case::integers({each.y.size(1)});
      const auto call = call_for(shift);
      const Tensor y = in_fp16(each.y);
      const Tensor stored_y = rounded_to_fp8((y - by_channel(shift)) / 2, 4) * 2 + by_channel(shift);

      // The statistics are those of the output before it is rounded.
      const Tensor output = each.forward(call);
      detail::StatisticsCall statistics{{"statistics", {}, output, true, true, {}}};
      run_pass(statistics);
      const Tensor parts = on_host(statistics.partials);
      require_close(sum(parts.select(2, 0) * parts.select(2, 1), {1}), sum(y, {0, 2, 3}), {1e-4, 0.5});
      REQUIRE(detail::stored_form(output, true).site);
      REQUIRE(observed_at(call->layer.site(Fp8Role::Output)) == amax(abs(y - by_channel(shift))).item() / 2);

      // The end of a residual block: as an epilogue, and from the stored output.
      const Tensor skip = Fp8Case::integers(y.shape());
      for (const bool is_fused : {true, false}) {
        detail::Chain chain;
        chain.source = is_fused ? each.forward(call) : output;
        chain.norm = norm_table(shift);
        chain.addend = dequantized(as_codes(skip, site_with(1)));
        chain.last = {detail::ActivationKind::Relu};
        detail::ForwardCall forward = forward_call(chain, detail::new_like(output, DType::Float16));
        forward.keeps_leading = false;
        forward.addend = chain.addend;
        forward.mask = detail::new_contiguous({y.numel() / 8}, DType::UInt8, default_device());
        forward.result_site = site_with(8);
        run_pass(forward);
        const Tensor exact = relu(2 * (is_fused ? y : stored_y) + by_channel(shift) + skip);
        REQUIRE(observed_at(forward.result_site) == amax(exact).item());
        require_same_values(forward.output, rounded_to_fp8(exact, 8));
      }
      require_same_values(output, in_fp16(stored_y));

      // Backward through a norm and a ReLU, alone and with a skip connection's gradient.
      const Tensor input_shift = Fp8Case::integers({each.x.size(1)});
      const Tensor source = Fp8Case::integers(each.x.shape());
      const Tensor second = Fp8Case::integers(each.x.shape());
      const Tensor is_open = 2 * source + by_channel(input_shift) > 0;
      for (const bool is_residual : {false, true}) {
        detail::Chain chain;
        chain.source = dequantized(as_codes(source, site_with(1)));
        chain.norm = norm_table(input_shift);
        chain.last = {detail::ActivationKind::Relu};
        const Tensor input_grad = each.backward(Fp8Format::E5M2, call);
        detail::SumsCall sums{{"sums", chain, input_grad, !is_residual, true, {}}, {}, {}, {}};
        if (is_residual) {
          detail::ForwardCall forward = forward_call(chain, detail::new_like(input_grad, DType::Float16));
          sums.mask = forward.mask = detail::new_contiguous({source.numel() / 8}, DType::UInt8, default_device());
          run_pass(forward);
          sums.second_grad = dequantized(as_codes(second, site_with(1)));
          sums.inner_grad = detail::new_like(input_grad, DType::Float16);
          sums.result_site = site_with(4);
        }
        run_pass(sums);
        const Tensor first = in_fp16(each.x_grad);
        const Tensor inner = where(is_open, is_residual ? first + second : first, 0);
        const Tensor totals = sum(on_host(sums.partials), {1});
        require_close(totals.select(1, 0), sum(inner, {0, 2, 3}), 1e-5);
        require_close(totals.select(1, 1), sum(inner * (source - by_channel(input_shift)), {0, 2, 3}), 1e-5);
        const Tensor kept = rounded_to_fp8(is_residual ? inner : first, 4);

        const Tensor correction = cat({ones_like(input_shift) * 0.5, input_shift}, 0).to(default_device());
        if (is_residual) chain.last = {};
        detail::SourceGradientCall back{{"back", chain, is_residual ? sums.inner_grad : input_grad, true, false, {}},
                                        correction,
                                        detail::new_like(input_grad, DType::Float16)};
        back.result_site = site_with(2, Fp8Format::E5M2);
        run_pass(back);
        require_same_values(
            back.source_grad,
            rounded_to_fp8(2 * where(is_open, kept, 0) + source / 2 + by_channel(input_shift), 2, Fp8Format::E5M2));
        require_same_values(back.leading, kept);
      }
    }
  });
}

TEST_CASE("Every FP8 route's epilogues apply a bias or a frozen norm, and add branches", "[layers][fp8][routes]") {
  for_each_fp8_route(kFp8Tiles, [] {
    for (const Fp8Case& each : fp8_cases()) {
      INFO(key_of(each.problem, detail::ConvPass::Forward));
      if (each.x.numel() + each.y.numel() > 1 << 20) continue;
      manual_seed(2);
      const Tensor shift = Fp8Case::integers({each.y.size(1)});
      const auto call = call_for(zeros_like(shift));
      const Tensor y = in_fp16(each.y);
      for (const bool has_norm : {false, true}) {
        detail::Chain chain;
        chain.source = each.forward(call);
        (has_norm ? chain.norm : chain.bias) = has_norm ? norm_table(shift) : shift.to(default_device());
        (has_norm ? chain.last : chain.before_norm) = {detail::ActivationKind::Relu};
        detail::ForwardCall forward = forward_call(chain, detail::new_like(chain.source, DType::Float16));
        forward.result_site = site_with(8);
        run_pass(forward);
        require_same_values(forward.output, rounded_to_fp8(relu((has_norm ? 2 * y : y) + by_channel(shift)), 8));
        require_same_values(chain.source, rounded_to_fp8(y, 8));
      }

      const Tensor bias = Fp8Case::integers({each.x.size(1)});
      const Tensor other = Fp8Case::integers(each.x.shape());
      const Tensor first = in_fp16(each.x_grad);
      for (const bool only_adds : {false, true}) {
        const Tensor input_grad = each.backward(Fp8Format::E5M2, call);
        detail::SumsCall sums{{"sums", {}, input_grad, false, !only_adds, {}, site_with(4)}, {}, {}, {}};
        sums.inner_grad = detail::new_like(input_grad, DType::Float16);
        (only_adds ? sums.second_grad : sums.chain.source) = dequantized(as_codes(other, site_with(1)));
        if (!only_adds) {
          sums.chain.bias = bias.to(default_device());
          sums.chain.last = {detail::ActivationKind::Relu};
        }
        run_pass(sums);
        const Tensor inner = only_adds ? first + other : where(other + by_channel(bias) > 0, first, 0);
        require_same_values(sums.inner_grad, rounded_to_fp8(inner, 4));
        if (!only_adds) require_close(sum(on_host(sums.partials), {1}).select(1, 0), sum(inner, {0, 2, 3}), 1e-5);
      }
    }
  });
}

TEST_CASE("Long FP8 sums keep their digits", "[layers][fp8]") {
  manual_seed(2);
  const bool on_gpu = default_device() == Device::CUDA;
  const int channels = on_gpu ? 256 : 32;
  const int side = on_gpu ? 256 : 32;
  // Terms of one sign, which a tensor core's truncation biases most.
  const Tensor x = rounded_to_fp8(relu(randn({1, channels, side, side}, {.device = Device::CPU}) + 1), 1.0 / 32);
  const detail::ConvProblem problem{1, channels, channels, 1, {side, side, 1}, {side, side, 1}, DType::Float16};
  const Stored codes = as_codes(x, site_with(1.0F / 32));
  const Tensor rows = x.reshape({channels, -1});
  const Tensor products = empty({channels, channels});
  const Tensor sums = empty({channels});
  const detail::FusionScope fusing;
  sum_over_pixels(problem, codes, codes, products, sums);
  require_close(products, matmul(rows, rows.transpose(0, 1)), 2e-4);
  require_close(sums, sum(rows, {1}), 1e-4);
}

}  // namespace halftone::test
