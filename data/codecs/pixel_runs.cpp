#include "data/codecs/pixel_runs.h"

#include <algorithm>
#include <cmath>

#include "core/base/check.h"

namespace halftone::detail {
namespace {

using std::int64_t;

// A length is written as signed digits, the lowest first, each with a bit that says whether another follows. From the
// fourth on, what is written is its difference from the length two before.
constexpr int kDigitBits = 5;
constexpr int kBase = 1 << kDigitBits;
constexpr int kMostDigits = 7;
constexpr std::size_t kPlainLengths = 3;

constexpr int kFine = 5;

}  // namespace

PixelRuns PixelRuns::from_lengths(std::span<const int64_t> lengths, int64_t pixels) {
  PixelRuns inside;
  int64_t position = 0;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0 || lengths[i] > pixels - position) {
      throw Error(fmt::format("run {} has the length {}, and {} pixels are left", i, lengths[i], pixels - position));
    }
    if (i % 2 == 1) inside.append(position, position + lengths[i]);
    position += lengths[i];
  }
  if (position != pixels) throw Error(fmt::format("the runs cover {} of {} pixels", position, pixels));
  return inside;
}

std::vector<int64_t> PixelRuns::lengths(int64_t pixels) const {
  std::vector<int64_t> all;
  int64_t position = 0;
  for (const auto& [first, end] : runs_) {
    all.insert(all.end(), {first - position, end - first});
    position = end;
  }
  if (position < pixels) all.push_back(pixels - position);
  return all;
}

void PixelRuns::append(int64_t first, int64_t end) {
  if (first == end) return;
  if (runs_.empty() || first > runs_.back().second) {
    runs_.emplace_back(first, end);
  } else {
    runs_.back().second = std::max<int64_t>(runs_.back().second, end);
  }
}

PixelRuns PixelRuns::joined_with(const PixelRuns& other) const {
  decltype(runs_) all;
  std::merge(runs_.begin(), runs_.end(), other.runs_.begin(), other.runs_.end(), std::back_inserter(all));
  PixelRuns joined;
  for (const auto& [first, end] : all) joined.append(first, end);
  return joined;
}

int64_t PixelRuns::area() const {
  int64_t pixels = 0;
  for (const auto& [first, end] : runs_) pixels += end - first;
  return pixels;
}

std::array<int64_t, 4> PixelRuns::bounds(int64_t height) const {
  if (runs_.empty()) return {};
  int64_t top = height;
  int64_t bottom = 0;
  for (const auto& [first, end] : runs_) {
    const bool wraps = first / height != (end - 1) / height;
    top = std::min(top, wraps ? 0 : first % height);
    bottom = std::max(bottom, wraps ? height : (end - 1) % height + 1);
  }
  return {runs_.front().first / height, top, (runs_.back().second - 1) / height + 1, bottom};
}

int64_t PixelRuns::overlap(const PixelRuns& other) const {
  int64_t pixels = 0;
  for (auto a = runs_.begin(), b = other.runs_.begin(); a != runs_.end() && b != other.runs_.end();) {
    pixels += std::max(std::min(a->second, b->second) - std::max(a->first, b->first), 0);
    ++(a->second < b->second ? a : b);
  }
  return pixels;
}

std::string lengths_to_text(std::span<const int64_t> lengths) {
  std::string text;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    int64_t value = lengths[i] - (i < kPlainLengths ? 0 : lengths[i - 2]);
    for (; value < -kBase / 2 || value >= kBase / 2; value >>= kDigitBits) {
      text += static_cast<char>('0' + kBase + (value & (kBase - 1)));
    }
    text += static_cast<char>('0' + (value & (kBase - 1)));
  }
  return text;
}

std::vector<int64_t> lengths_from_text(std::string_view text) {
  std::vector<int64_t> lengths;
  int64_t value = 0;
  int digits = 0;
  for (std::size_t position = 0; position < text.size(); ++position) {
    const int code = text[position] - '0';
    if (code < 0 || code >= 2 * kBase || digits == kMostDigits) {
      throw Error(fmt::format("the compressed runs are damaged at character {}", position));
    }
    const int64_t unit = int64_t{1} << (kDigitBits * digits++);
    if (code >= kBase) {
      value += unit * (code - kBase);
      continue;
    }
    value += unit * (code < kBase / 2 ? code : code - kBase);
    lengths.push_back(value + (lengths.size() < kPlainLengths ? 0 : lengths[lengths.size() - 2]));
    if (lengths.back() < 0 || lengths.back() > INT32_MAX) {
      throw Error(fmt::format("the compressed runs give the length {} at character {}", lengths.back(), position));
    }
    value = digits = 0;
  }
  if (digits > 0) throw Error("the compressed runs end inside a number");
  return lengths;
}

Polygon::Polygon(std::span<const double> coordinates) {
  constexpr double kFarthest = 1 << 17;
  if (coordinates.size() % 2 != 0) throw Error(fmt::format("a polygon has {} coordinates", coordinates.size()));
  const auto fine = [&](double coordinate) {
    if (!(std::abs(coordinate) <= kFarthest)) {
      throw Error(fmt::format("a polygon has the coordinate {}; the limit is {}", coordinate, kFarthest));
    }
    return static_cast<int>(std::trunc(kFine * coordinate + 0.5));
  };
  for (std::size_t i = 0; i < coordinates.size(); i += 2) {
    corners_.push_back({fine(coordinates[i]), fine(coordinates[i + 1])});
  }
}

int Polygon::steps_between(Point from, Point to) { return std::max(std::abs(to.x - from.x), std::abs(to.y - from.y)); }

int64_t Polygon::length() const {
  int64_t steps = 0;
  for (std::size_t side = 0; side < corners_.size(); ++side)
    steps += steps_between(corners_[side], corners_[(side + 1) % corners_.size()]);
  return steps / kFine;
}

bool Polygon::is_flat() const {
  const auto other = std::ranges::find_if(corners_, [&](Point each) { return steps_between(corners_[0], each) > 0; });
  return std::all_of(other, corners_.end(), [&](Point each) {
    const Point first = corners_[0];
    return int64_t{other->x - first.x} * (each.y - first.y) == int64_t{other->y - first.y} * (each.x - first.x);
  });
}

/// As in pycocotools, a side is stepped along its longer axis, and rounded from its lower end in either direction.
Polygon::Point Polygon::along(Point from, Point to, int step, int steps) {
  const bool is_level = std::abs(to.x - from.x) == steps;
  if (is_level ? from.x > to.x : from.y > to.y) return along(to, from, steps - step, steps);
  const auto between = [&](int first, int last) {
    return static_cast<int>(std::trunc(first + static_cast<double>(last - first) / steps * step + 0.5));
  };
  return is_level ? Point{from.x + step, between(from.y, to.y)} : Point{between(from.x, to.x), from.y + step};
}

PixelRuns Polygon::mask(int64_t height, int64_t width) const {
  // Wherever the outline crosses the middle of a column, inside and outside change from the next pixel down.
  std::vector<int64_t> changes;
  for (std::size_t side = 0; side < corners_.size(); ++side) {
    const Point from = corners_[side];
    const Point to = corners_[(side + 1) % corners_.size()];
    const int steps = steps_between(from, to);
    Point before = steps > 0 ? along(from, to, 0, steps) : from;
    for (int step = 1; step <= steps; ++step) {
      const Point here = along(from, to, step, steps);
      const int left = std::min(before.x, here.x);
      if (here.x != before.x && left % kFine == kFine / 2 && left / kFine < width) {
        const int64_t row = (std::min(before.y, here.y) + kFine / 2) / kFine;
        changes.push_back(left / kFine * height + std::clamp<int64_t>(row, 0, height));
      }
      before = here;
    }
  }
  std::sort(changes.begin(), changes.end());
  PixelRuns inside;
  for (std::size_t i = 0; i + 1 < changes.size(); i += 2) inside.append(changes[i], changes[i + 1]);
  return inside;
}

}  // namespace halftone::detail
