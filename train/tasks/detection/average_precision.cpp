#include "train/tasks/detection/average_precision.h"

#include <cmath>
#include <map>

namespace halftone::train {
namespace {

using detail::Scene;
using detail::SceneObject;
using std::int64_t;

constexpr int kThresholds = 10;
constexpr int kRecalls = 101;
constexpr std::size_t kMostFindings = 100;

struct AreaRange {
  double least;
  double most;

  bool holds(double area) const { return area >= least && area <= most; }
  bool counts(const SceneObject& object) const { return !object.is_crowd && holds(object.area); }
};
constexpr std::array<AreaRange, 4> kRanges{{{0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}}};

/// Rounded as numpy.linspace rounds, since overlaps and recalls often are exactly such a fraction.
double evenly_spaced(double first, double last, int count, int index) {
  return index == count - 1 ? last : index * ((last - first) / (count - 1)) + first;
}

std::uint64_t bit_of(std::size_t range, int threshold) { return std::uint64_t{1} << (range * kThresholds + threshold); }

bool is_mask(Outline outline) {
  switch (outline) {
    case Outline::Box:
      return false;
    case Outline::Mask:
      return true;
  }
  __builtin_unreachable();
}

/// One class in one image.
class Contest {
 public:
  Contest(const Scene& scene, int64_t label, Outline outline) : by_mask_(is_mask(outline)) {
    for (const SceneObject& object : scene.objects) {
      if (object.label == label)
        rivals_.push_back({&object, by_mask_ ? object.mask(scene.shape) : detail::PixelRuns()});
    }
  }

  /// Findings must come in the order of their scores.
  void judge(const Finding& finding, Verdict& verdict) {
    const double area = area_of(finding.box, finding.mask);
    for (Rival& rival : rivals_) {
      const double common = by_mask_ ? static_cast<double>(finding.mask.overlap(rival.mask))
                                     : finding.box.common_with(rival.object->box).area();
      // A crowd is met by whatever lies inside it.
      const double whole = rival.object->is_crowd ? area : area + area_of(rival.object->box, rival.mask) - common;
      rival.overlap = common > 0 ? common / whole : 0;
    }
    for (std::size_t range = 0; range < kRanges.size(); ++range) {
      for (int threshold = 0; threshold < kThresholds; ++threshold) {
        const std::uint64_t bit = bit_of(range, threshold);
        if (Rival* best = best_rival(kRanges[range], evenly_spaced(0.5, 0.95, kThresholds, threshold), bit)) {
          if (!best->object->is_crowd) best->taken |= bit;
          if (kRanges[range].counts(*best->object)) verdict.right |= bit;
        } else if (kRanges[range].holds(area)) {
          verdict.wrong |= bit;
        }
      }
    }
  }

 private:
  struct Rival {
    const SceneObject* object;
    detail::PixelRuns mask;
    double overlap = 0;  ///< With the latest finding.
    std::uint64_t taken = 0;
  };

  double area_of(const detail::Rectangle& box, const detail::PixelRuns& mask) const {
    return by_mask_ ? static_cast<double>(mask.area()) : box.area();
  }

  /// One that counts goes before any that does not, and of equals the last wins.
  Rival* best_rival(const AreaRange& range, double least_overlap, std::uint64_t bit) {
    const auto merit = [&](const Rival& rival) { return std::pair(range.counts(*rival.object), rival.overlap); };
    Rival* best = nullptr;
    for (Rival& rival : rivals_) {
      if (rival.overlap < least_overlap || (rival.taken & bit) != 0) continue;
      if (best == nullptr || merit(rival) >= merit(*best)) best = &rival;
    }
    return best;
  }

  bool by_mask_;
  std::vector<Rival> rivals_;
};

/// The mean, over the steps of recall, of the best precision at that recall or above.
double area_under_curve(const std::vector<Verdict>& ranked, std::uint64_t bit, int64_t objects) {
  std::vector<double> precisions;  // After each right finding.
  double judged = 0;
  for (const Verdict& verdict : ranked) {
    judged += ((verdict.right | verdict.wrong) & bit) != 0 ? 1 : 0;
    if ((verdict.right & bit) != 0) precisions.push_back(static_cast<double>(precisions.size() + 1) / judged);
  }
  double sum = 0;
  double best = 0;
  for (int step = kRecalls - 1; step >= 0; --step) {
    const double recall = evenly_spaced(0, 1, kRecalls, step);
    while (!precisions.empty() && static_cast<double>(precisions.size()) / static_cast<double>(objects) >= recall) {
      best = std::max(best, precisions.back());
      precisions.pop_back();
    }
    sum += best;
  }
  return sum / kRecalls;
}

}  // namespace

std::vector<Verdict> judge(const std::vector<Scene>& scenes, int64_t image, const std::vector<Finding>& findings,
                           Outline outline) {
  std::map<int64_t, std::multimap<double, const Finding*, std::greater<>>> by_label;
  for (const Finding& finding : findings) by_label[finding.label].emplace(finding.score, &finding);
  std::vector<Verdict> verdicts;
  for (const auto& [label, ranked] : by_label) {
    Contest contest(scenes[image], label, outline);
    for (std::size_t judged = 0; const auto& [score, finding] : ranked) {
      if (judged++ < kMostFindings) contest.judge(*finding, verdicts.emplace_back(Verdict{image, label, score}));
    }
  }
  return verdicts;
}

std::array<double, kPrecisionNames.size()> average_precisions(const std::vector<Scene>& scenes,
                                                              std::vector<Verdict> verdicts) {
  std::stable_sort(verdicts.begin(), verdicts.end(), [](const Verdict& a, const Verdict& b) {
    return std::pair(-a.score, a.image) < std::pair(-b.score, b.image);
  });
  std::map<int64_t, std::vector<Verdict>> by_label;
  for (const Verdict& verdict : verdicts) by_label[verdict.label].push_back(verdict);

  const auto mean = [&](std::size_t range, int first_threshold, int thresholds) {
    std::map<int64_t, int64_t> objects;
    for (const Scene& scene : scenes) {
      for (const SceneObject& object : scene.objects) {
        if (kRanges[range].counts(object)) ++objects[object.label];
      }
    }
    double sum = 0;
    for (const auto& [label, count] : objects) {
      for (int i = 0; i < thresholds; ++i)
        sum += area_under_curve(by_label[label], bit_of(range, first_threshold + i), count);
    }
    return objects.empty() ? NAN : sum / static_cast<double>(objects.size() * thresholds);
  };
  return {mean(0, 0, kThresholds), mean(0, 0, 1),           mean(0, 5, 1),
          mean(1, 0, kThresholds), mean(2, 0, kThresholds), mean(3, 0, kThresholds)};
}

}  // namespace halftone::train
