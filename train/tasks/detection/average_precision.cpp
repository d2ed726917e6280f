#include "train/tasks/detection/average_precision.h"

#include <cmath>
#include <filesystem>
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
    case Outline::Box: return false;
    case Outline::Mask: return true;
  }
  __builtin_unreachable();
}

/// Greedily matches the detections of one class in one image with its ground truth.
class Matcher {
 public:
  Matcher(const Scene& scene, int64_t label, Outline outline) : by_mask_(is_mask(outline)) {
    for (const SceneObject& object : scene.objects) {
      if (object.label == label)
        truths_.push_back({&object, by_mask_ ? object.mask(scene.shape) : detail::PixelRuns()});
    }
  }

  /// Detections must come in order of falling score.
  void add(const Finding& finding, Match& match) {
    const double area = area_of(finding.box, finding.mask);
    for (Truth& truth : truths_) {
      const double common = by_mask_ ? static_cast<double>(finding.mask.overlap(truth.mask))
                                     : finding.box.common_with(truth.object->box).area();
      // For a crowd, COCO divides by the detection's area instead of the union.
      const double whole = truth.object->is_crowd ? area : area + area_of(truth.object->box, truth.mask) - common;
      truth.overlap = common > 0 ? common / whole : 0;
    }
    for (std::size_t range = 0; range < kRanges.size(); ++range) {
      for (int threshold = 0; threshold < kThresholds; ++threshold) {
        const std::uint64_t bit = bit_of(range, threshold);
        if (Truth* best = best_truth(kRanges[range], evenly_spaced(0.5, 0.95, kThresholds, threshold), bit)) {
          if (!best->object->is_crowd) best->taken |= bit;
          if (kRanges[range].counts(*best->object)) match.true_positive |= bit;
        } else if (kRanges[range].holds(area)) {
          match.false_positive |= bit;
        }
      }
    }
  }

 private:
  struct Truth {
    const SceneObject* object;
    detail::PixelRuns mask;
    double overlap = 0;  ///< IoU with the latest detection.
    std::uint64_t taken = 0;
  };

  double area_of(const detail::Rectangle& box, const detail::PixelRuns& mask) const {
    return by_mask_ ? static_cast<double>(mask.area()) : box.area();
  }

  /// As in pycocotools, an ignored object matches only if no other does, and the last of equal IoUs wins.
  Truth* best_truth(const AreaRange& range, double least_overlap, std::uint64_t bit) {
    const auto merit = [&](const Truth& truth) { return std::pair(range.counts(*truth.object), truth.overlap); };
    Truth* best = nullptr;
    for (Truth& truth : truths_) {
      if (truth.overlap < least_overlap || (truth.taken & bit) != 0) continue;
      if (best == nullptr || merit(truth) >= merit(*best)) best = &truth;
    }
    return best;
  }

  bool by_mask_;
  std::vector<Truth> truths_;
};

/// The mean, over the steps of recall, of the best precision at that recall or above.
double area_under_curve(const std::vector<Match>& ranked, std::uint64_t bit, int64_t objects) {
  std::vector<double> precisions;  // After each true positive.
  double judged = 0;
  for (const Match& match : ranked) {
    judged += ((match.true_positive | match.false_positive) & bit) != 0 ? 1 : 0;
    if ((match.true_positive & bit) != 0) precisions.push_back(static_cast<double>(precisions.size() + 1) / judged);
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

Record record_of(const detail::Rectangle& box) { return {box.left, box.top, box.width, box.height}; }

Record record_of(const detail::PixelRuns& mask, const detail::ImageShape& image) {
  return {{"size", {image.height, image.width}}, {"counts", detail::lengths_to_text(mask.lengths(image.pixels()))}};
}

}  // namespace

std::vector<Match> match_detections(const std::vector<Scene>& scenes, int64_t image,
                                    const std::vector<Finding>& findings, Outline outline) {
  std::map<int64_t, std::multimap<double, const Finding*, std::greater<>>> by_label;
  for (const Finding& finding : findings) by_label[finding.label].emplace(finding.score, &finding);
  std::vector<Match> matches;
  for (const auto& [label, ranked] : by_label) {
    Matcher matcher(scenes[image], label, outline);
    for (std::size_t judged = 0; const auto& [score, finding] : ranked) {
      if (judged++ < kMostFindings) matcher.add(*finding, matches.emplace_back(Match{image, label, score}));
    }
  }
  return matches;
}

std::array<double, kPrecisionNames.size()> average_precisions(const std::vector<Scene>& scenes,
                                                              std::vector<Match> matches,
                                                              std::map<int64_t, double>* by_class) {
  std::stable_sort(matches.begin(), matches.end(), [](const Match& a, const Match& b) {
    return std::pair(-a.score, a.image) < std::pair(-b.score, b.image);
  });
  std::map<int64_t, std::vector<Match>> by_label;
  for (const Match& match : matches) by_label[match.label].push_back(match);

  const auto mean = [&](std::size_t range, int first_threshold, int thresholds) {
    std::map<int64_t, int64_t> objects;
    for (const Scene& scene : scenes) {
      for (const SceneObject& object : scene.objects) {
        if (kRanges[range].counts(object)) ++objects[object.label];
      }
    }
    double sum = 0;
    for (const auto& [label, count] : objects) {
      for (int i = 0; i < thresholds; ++i) {
        const double area = area_under_curve(by_label[label], bit_of(range, first_threshold + i), count);
        sum += area;
        if (by_class != nullptr && range == 0 && thresholds == kThresholds) (*by_class)[label] += area / thresholds;
      }
    }
    return objects.empty() ? NAN : sum / static_cast<double>(objects.size() * thresholds);
  };
  return {mean(0, 0, kThresholds), mean(0, 0, 1),           mean(0, 5, 1),
          mean(1, 0, kThresholds), mean(2, 0, kThresholds), mean(3, 0, kThresholds)};
}

Record coco_result(const detail::SceneSource& set, std::int64_t image, const Finding& finding, Outline outline) {
  const detail::Scene& scene = set.scenes()[image];
  Record result{{"image_id", scene.id}, {"category_id", set.category_ids()[finding.label]}, {"score", finding.score}};
  switch (outline) {
    case Outline::Box: result["bbox"] = record_of(finding.box); break;
    case Outline::Mask: result["segmentation"] = record_of(finding.mask, scene.shape); break;
  }
  return result;
}

Record coco_annotations(const detail::SceneSource& set) {
  Record images = Record::array();
  Record annotations = Record::array();
  Record categories = Record::array();
  for (const detail::Scene& scene : set.scenes()) {
    images.push_back({{"id", scene.id},
                      {"file_name", std::filesystem::path(scene.path).filename().string()},
                      {"height", scene.shape.height},
                      {"width", scene.shape.width}});
    for (const detail::SceneObject& object : scene.objects) {
      // pycocotools takes an id of 0 for no match.
      annotations.push_back({{"id", annotations.size() + 1},
                             {"image_id", scene.id},
                             {"category_id", set.category_ids()[object.label]},
                             {"bbox", record_of(object.box)},
                             {"area", object.area},
                             {"iscrowd", object.is_crowd ? 1 : 0}});
      if (object.has_mask) annotations.back()["segmentation"] = record_of(object.mask(scene.shape), scene.shape);
    }
  }
  for (std::size_t label = 1; label < set.category_ids().size(); ++label) {
    categories.push_back({{"id", set.category_ids()[label]}, {"name", set.class_names()[label]}});
  }
  return {{"info", Record::object()},
          {"images", std::move(images)},
          {"annotations", std::move(annotations)},
          {"categories", std::move(categories)}};
}

}  // namespace halftone::train
