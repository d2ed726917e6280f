#include "data/loading/device_images.h"

#include <halftone/core/ops.h>

#include "core/base/check.h"
#include "data/augment/assemble_batch.h"
#include "data/loading/sampler.h"

namespace halftone::detail {
namespace {

/// A resident set is decoded and uploaded in pieces of this size, so the host never holds all of it.
constexpr std::int64_t kUploadBytes = std::int64_t{1} << 26;

}  // namespace

void check_normalization(const char* loader, const Normalization& normalization, std::int64_t channels) {
  const auto& [means, deviations] = normalization;
  if (means.empty() && deviations.empty()) return;
  if (std::ssize(means) != channels || std::ssize(deviations) != channels) {
    fail(loader, "the normalization has {} means and {} standard deviations, but the images have {} channels",
         means.size(), deviations.size(), channels);
  }
  for (std::size_t c = 0; c < means.size(); ++c) {
    if (!std::isfinite(means[c]) || !std::isfinite(deviations[c]) || deviations[c] <= 0) {
      fail(loader, "channel {} has mean {} and std {}; both must be finite, and std above 0", c, means[c],
           deviations[c]);
    }
  }
}

Tensor normalized_levels(const Normalization& normalization, std::int64_t channels, Device device) {
  std::vector<float> levels(channels * AssembleBatch::kLevels);
  for (std::int64_t c = 0; c < channels; ++c) {
    const double centre = normalization.mean.empty() ? 0 : normalization.mean[c];
    const double deviation = normalization.std.empty() ? 1 : normalization.std[c];
    for (int byte = 0; byte < AssembleBatch::kLevels; ++byte) {
      levels[c * AssembleBatch::kLevels + byte] = static_cast<float>((byte / 255.0 - centre) / deviation);
    }
  }
  return tensor(levels, {.device = device});
}

Tensor upload_whole_set(const ImageSource& source, Device device) {
  const auto [channels, height, width] = source.shape();
  Tensor pixels = empty({source.size(), height, width, channels}, {.dtype = DType::UInt8, .device = device});
  const std::vector<std::int64_t> samples = in_order(source.size());
  const std::int64_t piece = std::max<std::int64_t>(kUploadBytes / source.shape().bytes(), 1);
  for (std::int64_t first = 0; first < source.size(); first += piece) {
    const std::int64_t count = std::min(piece, source.size() - first);
    const std::vector<std::uint8_t> bytes = source.read_all(std::span(samples).subspan(first, count));
    pixels.slice(0, first, first + count)
        .copy_(from_memory(bytes.data(), DType::UInt8, {count, height, width, channels}, {.device = device}));
  }
  return pixels;
}

}  // namespace halftone::detail
