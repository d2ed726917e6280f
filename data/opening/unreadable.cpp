// Leaving out the files of a listing that cannot be decoded.
#include "core/base/parallel.h"
#include "data/codecs/image_file.h"
#include "data/opening/open_dataset.h"

namespace halftone::detail {
namespace {

struct Sieve {
  std::vector<std::string> problems;
  std::int64_t files = 0;
  bool empties_a_split = false;

  /// Calls `read` for each index of the `lists`, and erases from all of them the entries for which it throws.
  template <class First, class... Rest>
  void sift(const std::function<void(std::int64_t)>& read, First& first, Rest&... rest) {
    std::vector<char> is_good(first.size());
    const auto attempt = [&](std::int64_t i) {
      read(i);
      is_good[i] = 1;
    };
    read_each(std::ssize(first), attempt, problems);
    files += std::ssize(first);
    const auto keep_good = [&](auto& list) {
      std::remove_reference_t<decltype(list)> kept;
      for (std::size_t i = 0; i < list.size(); ++i) {
        if (is_good[i] != 0) kept.push_back(std::move(list[i]));
      }
      list = std::move(kept);
    };
    keep_good(first);
    (keep_good(rest), ...);
    if (first.empty() && !is_good.empty()) empties_a_split = true;
  }

  void operator()(DataSplits& /*read_whole*/) {}
  void operator()(TargetListing& listing) { (*this)(listing.images); }
  void operator()(ImageListing& listing) {
    problems = std::exchange(listing.problems, {});
    files = std::ssize(problems);
    for (LabelledFiles* split : {&listing.train, &listing.val, &listing.test})
      sift([&](std::int64_t i) { read_image(split->paths[i], Reading::Pixels); }, split->paths, split->labels);
  }
  void operator()(MaskListing& listing) {
    for (MaskSplit& split : listing.splits) {
      const auto read = [&](std::int64_t i) {
        checked_shape(split.files[i]);
        read_image(split.files[i].image, Reading::Pixels);
        read_classes(split.files[i]);
      };
      sift(read, split.files);
    }
  }
  void operator()(SceneListing& listing) {
    // The scenes that listing found fault with have no shape, and their problems are known already.
    problems = std::exchange(listing.problems, {});
    for (SceneSplit& split : listing.splits) {
      const std::size_t faulty =
          std::erase_if(split.scenes, [](const Scene& each) { return each.shape.pixels() == 0; });
      files += static_cast<std::int64_t>(faulty);
      sift([&](std::int64_t i) { read_image(split.scenes[i].path, Reading::Pixels); }, split.scenes);
      if (split.scenes.empty() && faulty > 0) empties_a_split = true;
    }
  }
};

}  // namespace

std::vector<std::string> drop_unreadable(const std::string& path, Listing& listing) {
  Sieve sieve;
  std::visit(sieve, listing);
  if (10 * std::ssize(sieve.problems) > sieve.files || sieve.empties_a_split) {
    fail(path,
         "{} of its {} images cannot be read, and at most a tenth may be skipped, but no whole split. The first: {}",
         sieve.problems.size(), sieve.files, sieve.problems.front());
  }
  return std::move(sieve.problems);
}

}  // namespace halftone::detail
