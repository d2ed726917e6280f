#include "train/tasks/detection/findings.h"

#include <cmath>

#include "core/base/parallel.h"

namespace halftone::train {
namespace {

using std::int64_t;

/// Maps image pixels to the cells of a predicted mask along one axis, as torchvision's paste_masks_in_image does.
class Stretch {
 public:
  /// `low` and `high` are the box's edges, and `side` is the mask's size before it is padded by one cell.
  Stretch(float low, float high, int64_t side) : side_(side) {
    const float half =
        (high - low) * 0.5F * static_cast<float>(static_cast<double>(side + 2) / static_cast<double>(side));
    first = static_cast<int64_t>((high + low) * 0.5F - half);
    end = static_cast<int64_t>((high + low) * 0.5F + half) + 1;
  }

  /// The lower of the two cells that a pixel lies between, where the border is -1, and the weight of the other.
  std::pair<int64_t, float> cells(int64_t pixel) const {
    const float step = static_cast<float>(side_ + 2) / static_cast<float>(end - first);
    const float place = std::max(step * (static_cast<float>(pixel - first) + 0.5F) - 0.5F, 0.0F);
    return {static_cast<int64_t>(place) - 1, place - std::floor(place)};
  }

  int64_t first;
  int64_t end;

 private:
  int64_t side_;
};

}  // namespace

detail::PixelRuns paste_mask(std::span<const float> square, std::span<const float> corners,
                             const detail::ImageShape& image) {
  const auto side = static_cast<int64_t>(std::lround(std::sqrt(square.size())));
  const auto at = [&](int64_t row, int64_t column) {
    return std::min(row, column) < 0 || std::max(row, column) >= side ? 0 : square[row * side + column];
  };
  const Stretch across(corners[0], corners[2], side);
  const Stretch down(corners[1], corners[3], side);
  detail::PixelRuns inside;
  for (int64_t x = std::max<int64_t>(across.first, 0); x < std::min(across.end, image.width); ++x) {
    const auto [column, right] = across.cells(x);
    for (int64_t y = std::max<int64_t>(down.first, 0); y < std::min(down.end, image.height); ++y) {
      const auto [row, lower] = down.cells(y);
      const float share = std::lerp(std::lerp(at(row, column), at(row, column + 1), right),
                                    std::lerp(at(row + 1, column), at(row + 1, column + 1), right), lower);
      if (share > 0.5F) inside.append(x * image.height + y, x * image.height + y + 1);
    }
  }
  return inside;
}

std::vector<Finding> findings_in(const models::Detections& found, const detail::ImageShape& scaled,
                                 const detail::ImageShape& stored) {
  const std::vector<float> boxes = found.boxes.to_vector<float>();
  const std::vector<float> scores = found.scores.to_vector<float>();
  const std::vector<int64_t> labels = found.labels.to_vector<int64_t>();
  const std::vector<float> masks = found.masks.defined() ? found.masks.to_vector<float>() : std::vector<float>();
  const std::size_t cells = masks.size() / labels.size();
  const float across = static_cast<float>(stored.width) / static_cast<float>(scaled.width);
  const float down = static_cast<float>(stored.height) / static_cast<float>(scaled.height);
  std::vector<Finding> findings(found.counts.item<int64_t>());
  detail::parallel_for(std::ssize(findings), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* box = &boxes[4 * i];
      const std::array corners{box[0] * across, box[1] * down, box[2] * across, box[3] * down};
      findings[i] = {labels[i], scores[i], {corners[0], corners[1], corners[2] - corners[0], corners[3] - corners[1]}};
      if (cells > 0) findings[i].mask = paste_mask(std::span(masks).subspan(i * cells, cells), corners, stored);
    }
  });
  return findings;
}

}  // namespace halftone::train
