#include "data/augment/draws.h"

#include <array>
#include <numbers>

namespace halftone::detail {
namespace {

/// Each has its own numbers, so that turning one augmentation on leaves the others as they were.
enum class Purpose : std::uint8_t { Crop = 1, Jitter, Policy, Erase, Mix };

/// A sequence of random numbers. A Philox index holds the purpose, the place in the sequence and the sample, so it
/// never meets the small indices that flips, shifts and draw_view() use.
class Dice {
 public:
  Dice(const SampleRandom& random, Purpose purpose)
      : state_(random.epoch), index_(static_cast<int64_t>(purpose) << 60 | random.sample) {}

  /// Neither end is reached.
  double uniform(double least = 0, double most = 1) {
    constexpr int64_t kNextPlace = int64_t{1} << 40;
    const RandomBits bits = state_.bits(index_);
    index_ += kNextPlace;
    return least + (most - least) * (bits.word[0] + 0.5) * 0x1p-32;
  }
  int below(int64_t end) { return static_cast<int>(uniform(0, static_cast<double>(end))); }
  double log_uniform(double least, double most) { return std::exp(uniform(std::log(least), std::log(most))); }

  /// Beta(alpha, alpha), by Jöhnk's rejection method. In logarithms, since a small alpha underflows the powers.
  double beta(double alpha) {
    for (;;) {
      const double first = std::log(uniform()) / alpha;
      const double second = std::log(uniform()) / alpha;
      if (std::exp(first) + std::exp(second) <= 1) return 1 / (1 + std::exp(second - first));
    }
  }

 private:
  RandomState state_;
  int64_t index_;
};

/// torchvision gives up on a random box after so many that do not fit.
constexpr int kAttempts = 10;

std::array<std::pair<EditKind, double>, 4> jitters_of(const AugmentOptions& options) {
  return {{{EditKind::Brightness, options.brightness},
           {EditKind::Contrast, options.contrast},
           {EditKind::Saturation, options.saturation},
           {EditKind::Hue, options.hue}}};
}

int policy_rounds(const AugmentOptions& options) {
  switch (options.policy) {
    case AugmentPolicy::None: return 0;
    case AugmentPolicy::Rand: return static_cast<int>(options.operations);
    case AugmentPolicy::Trivial: return 1;
  }
  __builtin_unreachable();
}

PixelBox draw_erased(const BatchSize& size, double probability, Dice dice) {
  if (dice.uniform() >= probability) return {};
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double area = static_cast<double>(size.pixels()) * dice.uniform(0.02, 0.33);
    const double aspect = dice.log_uniform(0.3, 3.3);
    const auto height = static_cast<int>(std::lround(std::sqrt(area * aspect)));
    const auto width = static_cast<int>(std::lround(std::sqrt(area / aspect)));
    if (height >= size.height || width >= size.width) continue;
    const int top = dice.below(size.height - height + 1);
    const int left = dice.below(size.width - width + 1);
    return {top, left, top + height, left + width};
  }
  return {};
}

Edit affine(const std::array<double, 6>& matrix) {
  Edit edit{EditKind::Affine};
  for (std::size_t i = 0; i < matrix.size(); ++i) edit.matrix[i] = static_cast<float>(matrix[i]);
  return edit;
}

/// Anticlockwise, about the centre.
Edit rotation(double degrees, const BatchSize& size) {
  const double cosine = std::cos(degrees * std::numbers::pi / 180);
  const double sine = std::sin(degrees * std::numbers::pi / 180);
  const double x = size.width / 2.0;
  const double y = size.height / 2.0;
  return affine({cosine, -sine, x - cosine * x + sine * y, sine, cosine, y - sine * x - cosine * y});
}

}  // namespace

BatchSize batch_size_in(int64_t epoch, const AugmentOptions& options, const ImageShape& set) {
  const double factor = epoch < std::ssize(options.growth) ? options.growth[epoch] : 1;
  const auto side = [factor](int64_t given, int64_t own) {
    return std::max(static_cast<int>(std::lround(factor * static_cast<double>(given > 0 ? given : own))), 1);
  };
  return {static_cast<int>(set.channels), side(options.height, set.height), side(options.width, set.width)};
}

ResizedCrop draw_crop(const ImageShape& image, const BatchSize& size, const AugmentOptions& options,
                      const SampleRandom& random) {
  if (options.min_area == 1) return center_crop_of(image, size.height, size.width, options.center_crop);
  const auto crop = [&](int64_t top, int64_t left, int64_t height, int64_t width) {
    return ResizedCrop{ResizeAxis::of_crop(top, height, size.height), ResizeAxis::of_crop(left, width, size.width)};
  };
  const double own_aspect = static_cast<double>(size.width) / size.height;
  const double narrowest = own_aspect / options.max_aspect;
  const double widest = own_aspect * options.max_aspect;
  Dice dice(random, Purpose::Crop);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double area = static_cast<double>(image.pixels()) * dice.uniform(options.min_area, 1);
    const double aspect = dice.log_uniform(narrowest, widest);
    const int64_t height = std::llround(std::sqrt(area / aspect));
    const int64_t width = std::llround(std::sqrt(area * aspect));
    if (std::min(height, width) < 1 || height > image.height || width > image.width) continue;
    const int64_t top = dice.below(image.height - height + 1);
    return crop(top, dice.below(image.width - width + 1), height, width);
  }
  // The largest central crop of an allowed aspect.
  const int64_t height =
      std::clamp<int64_t>(std::llround(static_cast<double>(image.width) / narrowest), 1, image.height);
  const int64_t width = std::clamp<int64_t>(std::llround(static_cast<double>(image.height) * widest), 1, image.width);
  return crop((image.height - height) / 2, (image.width - width) / 2, height, width);
}

int edit_rounds(const AugmentOptions& options) {
  const auto is_used = [](const std::pair<EditKind, double>& jitter) { return jitter.second > 0; };
  return static_cast<int>(std::ranges::count_if(jitters_of(options), is_used)) + policy_rounds(options);
}

void draw_edits(const BatchSize& size, const AugmentOptions& options, const SampleRandom& random, PhotoRecord& record) {
  int edits = 0;
  Dice jitter(random, Purpose::Jitter);
  for (const auto& [kind, range] : jitters_of(options)) {
    if (range == 0) continue;
    const double amount =
        kind == EditKind::Hue ? jitter.uniform(-range, range) : jitter.uniform(std::max(1 - range, 0.0), 1 + range);
    record.edits[edits] = {kind, static_cast<float>(amount)};
    // They apply in a random order.
    std::swap(record.edits[edits], record.edits[jitter.below(edits + 1)]);
    ++edits;
  }
  Dice policy(random, Purpose::Policy);
  for (int round = 0; round < policy_rounds(options); ++round) {
    const int operation = policy.below(kPolicyOperations);
    const int magnitude =
        options.policy == AugmentPolicy::Rand ? static_cast<int>(options.magnitude) : policy.below(kPolicyMagnitudes);
    record.edits[edits++] = policy_edit(options.policy, operation, magnitude, policy.below(2) == 1, size);
  }
  record.erased = draw_erased(size, options.erase, Dice(random, Purpose::Erase));
}

Edit policy_edit(AugmentPolicy policy, int operation, int magnitude, bool is_negated, const BatchSize& size) {
  const bool is_wide = policy == AugmentPolicy::Trivial;
  const auto share_of = [&](double most) { return most * magnitude / (kPolicyMagnitudes - 1); };
  const auto either_way = [&](double most) { return is_negated ? -share_of(most) : share_of(most); };
  const auto moved = [&](int side) { return std::trunc(either_way(is_wide ? 32 : 150.0 / 331 * side)); };
  const double shear = either_way(is_wide ? 0.99 : 0.3);
  const auto factor = static_cast<float>(1 + either_way(is_wide ? 0.99 : 0.9));
  const std::array<Edit, kPolicyOperations> all{
      Edit{},
      affine({1, shear, 0, 0, 1, 0}),
      affine({1, 0, 0, shear, 1, 0}),
      affine({1, 0, -moved(size.width), 0, 1, 0}),
      affine({1, 0, 0, 0, 1, -moved(size.height)}),
      rotation(either_way(is_wide ? 135 : 30), size),
      Edit{EditKind::Brightness, factor},
      Edit{EditKind::Saturation, factor},
      Edit{EditKind::Contrast, factor},
      Edit{EditKind::Sharpness, factor},
      Edit{EditKind::Posterize, static_cast<float>(8 - std::nearbyint(share_of(is_wide ? 6 : 4)))},
      Edit{EditKind::Solarize, static_cast<float>(255 - share_of(255))},
      Edit{EditKind::AutoContrast},
      Edit{EditKind::Equalize}};
  return all.at(operation);
}

Mixing draw_mixing(const BatchSize& size, const AugmentOptions& options, const SampleRandom& random) {
  if (!mixes(options)) return {};
  Dice dice(random, Purpose::Mix);
  if (options.cutmix == 0 || (options.mixup > 0 && dice.below(2) == 0)) {
    const double lambda = dice.beta(options.mixup);
    return {static_cast<float>(lambda), {}, lambda};
  }
  const double lambda = dice.beta(options.cutmix);
  const int y = dice.below(size.height);
  return cut_mixing(size, lambda, y, dice.below(size.width));
}

Mixing cut_mixing(const BatchSize& size, double lambda, int y, int x) {
  const auto reach = [half = std::sqrt(1 - lambda) / 2](int side) { return static_cast<int>(half * side); };
  const PixelBox box{std::max(y - reach(size.height), 0), std::max(x - reach(size.width), 0),
                     std::min(y + reach(size.height), size.height), std::min(x + reach(size.width), size.width)};
  const double area = static_cast<double>(box.bottom - box.top) * (box.right - box.left);
  return {1, box, 1 - area / static_cast<double>(size.pixels())};
}

FrameView draw_view(const ImageShape& stored, const ImageShape& usual, const ImageShape& window,
                    const CropOptions& crop, bool may_mirror, const SampleRandom& random) {
  const RandomBits geometry = random.epoch.bits(2 * random.sample);
  const RandomBits color = random.epoch.bits(2 * random.sample + 1);
  const double scale = crop.min_scale + (crop.max_scale - crop.min_scale) * unit_float(geometry.word[0]);
  const auto scaled = [scale](int64_t length) {
    return static_cast<int>(std::max<int64_t>(std::llround(static_cast<double>(length) * scale), 1));
  };
  const auto corner = [&](int64_t length, int64_t crop_length, std::uint32_t bits) {
    const int64_t slack = std::max<int64_t>(scaled(length) - crop_length, 0);
    return static_cast<int>((bits * (slack + 1)) >> 32);
  };
  const auto factor = [&](std::uint32_t bits) {
    return static_cast<int>(std::lround(FrameView::kUnit * (1 + crop.color_jitter * (2 * unit_float(bits) - 1))));
  };
  return {.height = static_cast<int>(stored.height),
          .width = static_cast<int>(stored.width),
          .scaled_height = scaled(usual.height),
          .scaled_width = scaled(usual.width),
          .top = corner(usual.height, window.height, geometry.word[1]),
          .left = corner(usual.width, window.width, geometry.word[2]),
          .mirrored = may_mirror && (geometry.word[3] & 1) != 0 ? 1 : 0,
          .brightness = factor(color.word[0]),
          .contrast = factor(color.word[1]),
          .saturation = factor(color.word[2])};
}

}  // namespace halftone::detail
