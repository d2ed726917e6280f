#include "data/opening/inspect.h"
#include "tests/data/sample_files.h"

namespace halftone::test {
namespace {

/// Classes of 4, 3, 3 and 3 images, interleaved. Image n is 2x2, with 4n to 4n + 3 in its pixels.
Dataset numbered_images() {
  return {arange(52).to(DType::UInt8).reshape({13, 1, 2, 2}), tensor({0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0}), 4};
}

std::vector<int> bytes_of(const Tensor& images) { return (images * 255 + 0.5).to(DType::Int64).to_vector<int>(); }

/// Every count is within five standard deviations of their mean.
template <class Outcome>
void require_uniform(const std::map<Outcome, int>& counts, int outcomes) {
  REQUIRE(std::ssize(counts) == outcomes);
  double mean = 0;
  for (const auto& entry : counts) mean += static_cast<double>(entry.second) / outcomes;
  for (const auto& entry : counts) REQUIRE(std::abs(entry.second - mean) < 5 * std::sqrt(mean));
}

TEST_CASE("Episodes hold different classes and images, in every order equally often", "[data][device]") {
  constexpr int kEpisodes = 6000;
  const auto [images, labels] =
      EpisodeLoader(numbered_images(), {.ways = 3, .shots = 2, .batch_size = kEpisodes}).batch(0);
  REQUIRE(images.shape() == Shape{kEpisodes, 3, 3, 1, 2, 2});
  require_equal(labels, arange(3).expand({kEpisodes, 3}));
  const std::vector<int> corners = bytes_of(images.flatten(3).select(3, 0));
  std::map<std::vector<int>, int> class_orders;
  std::map<std::vector<int>, int> orders_in_first_class;
  int faults = 0;
  for (auto pixel = corners.begin(); pixel != corners.end();) {
    std::vector<int> classes;
    for (int way = 0; way < 3; ++way, pixel += 3) {
      const std::vector<int> samples{pixel[0] / 4, pixel[1] / 4, pixel[2] / 4};
      classes.push_back(samples[0] % 4);
      if (std::set(samples.begin(), samples.end()).size() != 3) ++faults;
      if (samples[1] % 4 != classes.back() || samples[2] % 4 != classes.back()) ++faults;
      if (classes.back() == 0) ++orders_in_first_class[samples];
    }
    if (std::set(classes.begin(), classes.end()).size() != 3) ++faults;
    ++class_orders[classes];
  }
  CHECK(faults == 0);
  require_uniform(class_orders, 4 * 3 * 2);
  require_uniform(orders_in_first_class, 4 * 3 * 2);
}

TEST_CASE("Each rotation of a class is a class", "[data][device]") {
  const std::vector<int> pixels =
      bytes_of(EpisodeLoader(numbered_images(), {.ways = 16, .rotations = true}).batch(3).images);
  std::map<int, std::set<std::vector<int>>> orientations;
  for (auto way = pixels.begin(); way != pixels.end(); way += 8) {
    const std::vector<int> shot{way[0] % 4, way[1] % 4, way[2] % 4, way[3] % 4};
    CHECK(shot == std::vector{way[4] % 4, way[5] % 4, way[6] % 4, way[7] % 4});
    orientations[way[0] / 4 % 4].insert(shot);
  }
  for (int label = 0; label < 4; ++label) {
    CHECK(orientations[label] == std::set<std::vector<int>>{{0, 1, 2, 3}, {1, 3, 0, 2}, {3, 2, 1, 0}, {2, 0, 3, 1}});
  }
}

TEST_CASE("An episode depends on the seed and its number alone", "[data][device]") {
  const Dataset set = numbered_images();
  const auto images = [&](std::int64_t batch_size, std::int64_t index, std::uint64_t seed,
                          std::optional<Device> device = {}) {
    return EpisodeLoader(set, {.batch_size = batch_size, .rotations = true, .seed = seed, .device = device})
        .batch(index)
        .images;
  };
  require_equal(images(2, 5, 1), images(6, 1, 1, Device::CPU).slice(0, 4, 6));
  CHECK(bytes_of(images(2, 5, 1)) != bytes_of(images(2, 5, 2)));
  CHECK(bytes_of(images(2, 5, 1)) != bytes_of(images(2, 6, 1)));
}

TEST_CASE("Episodes keep colours apart, and normalise them", "[data][device]") {
  const Tensor colours = tensor({51, 102, 204}, {.dtype = DType::UInt8}).reshape({3, 1, 1});
  const Dataset set(colours.expand({4, 3, 2, 5}), tensor({0, 0, 1, 1}), 2);
  const EpisodeLoader loader(set, {.ways = 2, .normalization = {{0.1, 0.2, 0.3}, {0.1, 0.1, 0.1}}});
  require_close(loader.batch(0).images, tensor({1.0, 2.0, 5.0}).reshape({3, 1, 1}).expand({1, 2, 2, 3, 2, 5}), 1e-6);
  throws_with([&] { EpisodeLoader(set, {.rotations = true}); }, {"square", "2x5"});
  throws_with([&] { EpisodeLoader(set, {.ways = 2, .normalization = {{0}, {1}}}); }, {"EpisodeLoader", "3 channels"});
  throws_with([&] { loader.batch(-1); }, {"-1"});
}

TEST_CASE("A set that cannot fill an episode is refused", "[data][host]") {
  const Dataset set = numbered_images();
  throws_with([&] { EpisodeLoader(set, {}); }, {"4 classes", "5-way"});
  throws_with([&] { EpisodeLoader(set, {.ways = 2, .shots = 3}); }, {"class '1'", "3 image(s)", "3 shot(s)"});
  throws_with([&] { EpisodeLoader(set, {.ways = 1}); }, {"ways", "at least 2"});
  throws_with([] { EpisodeLoader(Dataset(), {}); }, {"0 classes"});
}

TEST_CASE("Omniglot is read as Pillow prepares it, with a class for each character", "[data][host]") {
  const StateDict recorded = with_prefix(fixture("matching"), "drawing/");
  const samples::Bytes file =
      encode(samples::Png{.height = 105, .width = 105, .values = recorded.at("file").to_vector<std::uint8_t>()});
  const samples::Scratch folder;
  for (const char* name :
       {"images_background/Greek/character02/1.png", "images_background/Greek/character02/2.png",
        "images_background/Latin/character01/1.png", "images_evaluation/images_evaluation/Tengwar/character01/1.png"}) {
    folder.write(std::string("omniglot/") + name, file);
  }
  for (const std::int64_t size : {28, 110}) {
    const DataSplits data = open_dataset(folder.path(), {.image_size = size, .separate_classes = true});
    CHECK(data.format == "omniglot");
    CHECK(data.train.class_names() == Names{"Greek/character02", "Latin/character01"});
    CHECK(data.train.labels() == std::vector<std::int64_t>{0, 0, 1});
    CHECK(data.test.class_names() == Names{"Tengwar/character01"});
    CHECK(bytes_of(DataLoader(data.test, {}).batch(0, 0).images) == recorded.at(std::to_string(size)).to_vector<int>());
    throws_with([&] { EpisodeLoader(data.train, {.ways = 2}); },
                {folder.file("omniglot/images_background/Latin/character01"), "1 image(s)"});
  }
  CHECK(detail::inspect_dataset(folder.path()).splits.at(1).class_counts.at(0).first == "Tengwar/character01");
  CHECK(
      open_dataset(folder.file("omniglot/images_background/"), {.separate_classes = true}).train.class_names().at(0) ==
      "Greek/character02");
  throws_with([&] { open_dataset(folder.path()); }, {folder.file("omniglot"), "few-shot"});
}

TEST_CASE("Class folders may have other classes to test on, when that is asked for", "[data][host]") {
  const samples::Scratch folder;
  for (const char* name : {"train/ant/1.png", "train/bee/1.png", "val/cat/1.png"})
    folder.write(name, samples::grey_dot(9));
  const DataSplits data = open_dataset(folder.path(), {.separate_classes = true});
  CHECK(data.test.class_names() == Names{"cat"});
  throws_with([&] { EpisodeLoader(data.test, {}); }, {folder.file("val"), "1 classes"});
  throws_with([&] { open_dataset(folder.path()); }, {"no class 'cat'"});
  CHECK_THAT(detail::inspect_dataset(folder.path()).warnings.at(0), Contains("only a few-shot model"));
  folder.write("val/bee/1.png", samples::grey_dot(9));
  throws_with([&] { detail::inspect_dataset(folder.path()); }, {"no class 'cat'"});
}

}  // namespace
}  // namespace halftone::test
