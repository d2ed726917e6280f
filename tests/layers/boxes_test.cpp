#include "tests/support/compare.h"

namespace halftone::test {
namespace {

Tensor recorded(const std::string& name) { return fixture("boxes").at(name).to(default_device()); }

Tensor rows_of(int64_t width, const std::vector<double>& numbers) {
  return tensor(numbers).reshape({std::ssize(numbers) / width, width});
}

/// Makes a GPU report what its kernels found.
void read(const Tensor& tensor) { tensor.to_vector(); }

/// In the order of their scores, as torchvision lists them.
Tensor listed(const Tensor& kept, const Tensor& scores) { return top_scores(scores, sum(kept).item<int64_t>(), kept); }

}  // namespace

TEST_CASE("Anchors, overlaps and box coding are torchvision's", "[layers][boxes][device]") {
  require_equal(grid_anchors({15, 16}, {4, 5}, {9, 20}, {0.5, 1, 2}), recorded("anchors"));
  require_close(box_iou(recorded("objects"), recorded("boxes")), recorded("iou"), 1e-6);
  const BoxWeights weights{10, 10, 5, 5};
  require_close(encode_boxes(recorded("boxes"), recorded("anchors").slice(0, 0, 300), weights), recorded("encoded"),
                1e-6);
  const Tensor decoded = decode_boxes(recorded("steps"), recorded("boxes"), weights);
  require_close(decoded, recorded("decoded"), 2e-6);
  require_close(clip_boxes(decoded.unsqueeze(0), tensor({40, 70}).unsqueeze(0)).squeeze(0), recorded("clipped"),
                {0, 1e-3});
  require_values(encode_boxes(rows_of(4, {1, 1, 1, 5, 0, 0, 2, 2}), rows_of(4, {0, 0, 2, 2, 0, 0, NAN, 2})),
                 std::vector(8, 0.0));
  require_values(box_iou(zeros({1, 4}), zeros({1, 4})), {0});
}

TEST_CASE("Matching is torchvision's, whatever the padding holds", "[layers][boxes][device]") {
  const bool keeps_best = GENERATE(false, true);
  const Tensor expected = recorded(keeps_best ? "matches_with_best" : "matches");
  MatchOptions options{keeps_best ? 0.7 : 0.5, 0.3, keeps_best};
  const Tensor anchors = recorded("anchors");
  const Tensor objects = recorded("objects");
  require_equal(match_boxes(anchors, objects.unsqueeze(0), options).squeeze(0), expected);

  // Padding that would be the best match of all, and a second image that is all padding.
  const Tensor candidates = cat({anchors, objects, full({1, 4}, NAN)});
  const Tensor padded = cat({objects, anchors.slice(0, 100, 103), full({1, 4}, NAN)});
  options.valid_candidates = (arange(candidates.size(0)) < anchors.size(0)).expand({2, -1});
  options.valid_objects = arange(padded.size(0)) < tensor({7, 0}).unsqueeze(1);
  const Tensor unused = full({8}, kUndecided, {.dtype = DType::Int32});
  require_equal(match_boxes(stack({candidates, candidates}), stack({padded, padded}), options),
                stack({cat({expected, unused}), cat({zeros_like(expected) + kBackground, unused})}));
}

TEST_CASE("Samples are balanced, distinct, uniform, and blind to padding", "[layers][boxes][device]") {
  constexpr int64_t kImages = 400;
  // Of 30 candidates, 10 are objects, 15 background and 5 undecided.
  const Tensor one = where(arange(30) < 10, 3, where(arange(30) < 25, kBackground, kUndecided));
  const auto draw = [&](const Tensor& matches) {
    manual_seed(1);
    return sample_matches(matches.expand({kImages, -1}), 8, {.foreground_fraction = 0.25});
  };
  const Tensor drawn = draw(one);
  require_equal(draw(cat({one, zeros_like(one) + kUndecided})), drawn);
  require_equal(sum(drawn.slice(1, 0, 2) < 10, {1}), full({kImages}, 2));
  const Tensor times = sum(drawn.unsqueeze(2) == arange(30), {1});
  REQUIRE(amax(times).item() == 1);
  // Four standard deviations of the share.
  require_close(mean(times, {0}), where(one >= 0, 0.2, where(one == kBackground, 0.4, 0)), {0, 0.1});

  const auto first_of = [](const std::vector<int64_t>& matches) {
    return sample_matches(tensor(matches).unsqueeze(0), 4, {.random = false});
  };
  require_values(first_of({-1, 0, 0, -2, 5, -1, -1}), {1, 2, 0, 5});
  require_values(first_of({-1, -1, 2, -1, -1}), {2, 0, 1, 3});
  require_values(first_of({0, 1, 2}), {0, 1, -1, -1});
  require_values(first_of({}), {-1, -1, -1, -1});
}

TEST_CASE("top_scores and a long topk agree with a stable sort", "[layers][boxes][device]") {
  manual_seed(2);
  for (const auto& [length, count] :
       {std::pair<int64_t, int64_t>{1, 3}, {32, 32}, {33, 9}, {257, 300}, {2049, 40}, {20'000, 2000}}) {
    CAPTURE(length, count);
    // Half scores tie often.
    Tensor scores = randn({2, length}).to(DType::BFloat16);
    for (const double special : {-0.0, 0.0, double{NAN}, -double{INFINITY}})
      scores = where(rand({2, length}) < 0.01, special, scores);
    const Tensor valid = rand({2, length}) < 0.9;
    const std::vector<float> values = scores.select(0, 1).to_vector();
    const std::vector<int> flags = valid.select(0, 1).to_vector<int>();
    const auto sorted = [&](bool largest) {
      std::vector<int64_t> order(length);
      std::iota(order.begin(), order.end(), 0);
      const auto key = [&](int64_t i) { return std::isnan(values[i]) ? INFINITY : values[i]; };
      std::stable_sort(order.begin(), order.end(),
                       [&](int64_t a, int64_t b) { return largest ? key(a) > key(b) : key(a) < key(b); });
      return order;
    };
    for (const bool largest : {true, false}) {
      const int64_t k = std::min(count, length);
      require_equal(topk(scores.transpose(0, 1), k, 0, largest).indices.select(1, 1),
                    tensor(sorted(largest)).slice(0, 0, k));
    }
    std::vector<int64_t> expected = sorted(true);
    std::erase_if(expected, [&](int64_t i) { return flags[i] == 0; });
    expected.resize(count, -1);
    require_equal(top_scores(scores, count, valid).select(0, 1), tensor(expected));
  }
}

TEST_CASE("NMS keeps torchvision's boxes, in lists, in groups and among padding", "[layers][boxes][device]") {
  const Tensor boxes = recorded("boxes");
  const Tensor scores = recorded("scores");
  const Tensor groups = recorded("groups");
  require_equal(listed(nms(boxes, scores, 0.4), scores), recorded("kept"));
  require_equal(listed(nms(boxes, scores, 0.4, {.groups = groups}), scores), recorded("kept_in_groups"));
  // A list for each group, in which the other groups' boxes are padding.
  const Tensor kept =
      nms(boxes.expand({3, -1, -1}), scores.expand({3, -1}), 0.4, {.valid = groups == arange(3).unsqueeze(1)});
  require_equal(listed(sum(kept, {0}) > 0, scores), recorded("kept_in_groups"));
  REQUIRE(nms(zeros({2, 0, 4}), zeros({2, 0}), 0.5).shape() == Shape{2, 0});
}

TEST_CASE("NMS of thousands of boxes agrees with a plain greedy pass", "[layers][boxes][shared-memory][device]") {
  constexpr int64_t kBoxes = 2500;
  manual_seed(8);
  const Tensor corners = 300 * rand({kBoxes, 2});
  const Tensor boxes = cat({corners, corners + 10 + 30 * rand({kBoxes, 2})}, 1);
  const std::vector<float> overlaps = box_iou(boxes, boxes).to_vector();
  std::vector<int> expected(kBoxes, 1);
  for (int64_t box = 0; box < kBoxes; ++box) {
    for (int64_t later = box + 1; later < kBoxes && expected[box] == 1; ++later) {
      if (overlaps[box * kBoxes + later] > 0.3F) expected[later] = 0;
    }
  }
  REQUIRE(nms(boxes, -arange(kBoxes).to(DType::Float32), 0.3).to_vector<int>() == expected);
}

TEST_CASE("Masks of bytes and of floats pack to a bit for each object", "[layers][boxes][device]") {
  manual_seed(9);
  const Tensor values = randint(0, 5, {2, 11, 5, 8}) * 32 * (rand({2, 11, 5, 8}) < 0.6);
  const Tensor weights = tensor(std::vector<int64_t>{1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4}).reshape({1, 11, 1, 1});
  const Tensor bits = (values > 0) * weights;
  const Tensor expected = stack({sum(bits.slice(1, 0, 8), {1}), sum(bits.slice(1, 8, 11), {1})}, 1).to(DType::UInt8);
  for (const DType dtype : {DType::UInt8, DType::Bool, DType::Float32}) {
    require_equal(pack_masks(values.to(dtype)), expected);
    require_equal(pack_masks(values.to(dtype).slice(3, 0, 7)), expected.slice(3, 0, 7));
  }
}

TEST_CASE("Masks are cropped as torchvision's targets are", "[layers][boxes][device]") {
  const Tensor packed = pack_masks(stack({logical_not(recorded("masks")), recorded("masks")}));
  REQUIRE(packed.shape() == Shape{2, 2, 20, 30});
  const Tensor owners = stack({zeros_like(recorded("owners")) - 1, recorded("owners")});
  require_close(crop_masks(packed, owners, recorded("regions").expand({2, -1, -1}), 4),
                stack({zeros({9, 4, 4}), recorded("crops")}), {0, 1e-5});
}

TEST_CASE("B1, B2: half features with FP32 boxes and FP32 sums", "[layers][boxes][device]") {
  const DType dtype = GENERATE(from_range(kFloatTypes));
  const Tensor column = (arange(2048) == 1501).to(dtype).expand({1, 1, 4, 2048});
  const Tensor value =
      roi_align(column, rows_of(5, {0, 1500.25, 0, 1501.25, 1}), 1, {.sampling_ratio = 1, .aligned = true});
  REQUIRE(value.dtype() == dtype);
  require_values(value, {0.25});

  const Tensor map = ones({1, 1, 2, 2}, {.dtype = dtype, .requires_grad = true});
  const Tensor pooled =
      roi_align(map, rows_of(5, {0, 0, 0, 1, 1}).expand({4096, 5}), 1, {.sampling_ratio = 1, .aligned = true});
  pooled.backward(ones_like(pooled));
  require_values(map.grad(), {4096, 0, 0, 0});
}

TEST_CASE("B3, B4: both conventions, and boxes of no size, of any size and of no image", "[layers][boxes][device]") {
  const Tensor map = arange(16).to(GENERATE(from_range(kFloatTypes))).reshape({1, 1, 4, 4}).set_requires_grad();
  const Tensor whole = rows_of(5, {0, 0, 0, 4, 4});
  require_equal(roi_align(map, whole, 4, {.sampling_ratio = 1, .aligned = true}), map);
  REQUIRE(roi_align(map, whole, 4, {.sampling_ratio = 1}).to_vector()[0] == 2.5);
  require_equal(roi_align(map, rows_of(5, {0, 2, 2, 2, 2}), 2, {.aligned = true}), zeros({1, 1, 2, 2}));
  REQUIRE(roi_align(map, zeros({0, 5}), {2, 3}).shape() == Shape{0, 1, 2, 3});
  for (const double image : {1.0, -1.0, 0.5, double{NAN}}) {
    const Tensor boxes = cat({whole, rows_of(5, {image, 0, 0, 1, 1})});
    throws_with([&] { read(roi_align(map, boxes, 2)); }, {"roi_align", "box 1", "1 image"});
  }
  const Tensor broken = rows_of(5, {0, 0, NAN, 1, 1});
  throws_with([&] { read(roi_align(map, broken, 2)); }, {"roi_align", "box 0", "not finite"});

  // Neither takes long, and padding passes on no gradient.
  const Tensor pooled = roi_align(map, cat({broken, rows_of(5, {0, -1e5, -1e5, 1e5, 1e5, 0, -1e30, 0, 1e30, 1})}), 2,
                                  {.valid = arange(3) > 0});
  require_close(pooled, zeros({3, 1, 2, 2}), {0, 1e-6});
  pooled.backward(where(arange(3).reshape({3, 1, 1, 1}) > 0, ones_like(pooled), NAN));
  require_close(map.grad(), zeros({1, 1, 4, 4}), {0, 1e-6});
}

TEST_CASE("B5: half boxes whose areas overflow FP16", "[layers][boxes][device]") {
  const Tensor boxes = rows_of(4, {0, 0, 300, 300, 10, 10, 310, 310}).to(DType::Float16);
  require_values(box_iou(boxes, boxes), {1, 0.877, 0.877, 1}, {0, 5e-4});
  require_values(nms(boxes, tensor({0.25, 0.5}).to(DType::Float16), 0.5), {0, 1});
}

TEST_CASE("A deformable convolution without offsets is a convolution, and shows one that overflowed",
          "[layers][boxes][device]") {
  manual_seed(3);
  const Conv2dOptions options{.stride = 2, .padding = 1, .groups = 2};
  DeformConv2d layer(16, 4, 3, options);
  const Tensor x = randn({2, 16, 7, 6});
  require_close(layer(x, zeros({2, 18, 4, 3})), conv2d(x, layer.weight(), layer.bias(), options), 1e-5);
  REQUIRE(sum(isfinite(layer(x, full({2, 18, 4, 3}, INFINITY)))).item() == 0);
  sum(layer(randn({0, 16, 7, 6}, {.requires_grad = true}), zeros({0, 18, 4, 3}))).backward();
  require_equal(layer.weight().grad(), zeros({4, 8, 3, 3}));
  throws_with([&] { layer(x, zeros({2, 18, 7, 6})); }, {"deform_conv2d", "[2, 18, 7, 6]", "[2, 18, 4, 3]"});
  throws_with([&] { layer(x, zeros({2, 18, 4, 3}), ones({2, 18, 4, 3})); }, {"mask", "[2, 9, 4, 3]"});
}

TEST_CASE("ROIAlign's gradient for many channels is that for each alone", "[layers][device]") {
  const DType dtype = GENERATE(from_range(kFloatTypes));
  const std::int64_t channels = GENERATE(32, 43, 96);
  manual_seed(8);
  const Tensor corners = rand({2, 40, 2}) * 20 - 2;
  const Tensor boxes = cat({corners, corners + 12 * rand(corners.shape())}, 2);
  const Tensor grad = randn({80, channels, 3, 4}).to(dtype);
  const auto gradient = [&](std::int64_t first, std::int64_t count) {
    const Tensor map = randn({2, count, 19, 21}).to(dtype).set_requires_grad();
    roi_align(map, boxes, {3, 4}).backward(grad.slice(1, first, first + count));
    return map.grad();
  };
  const Tensor all = gradient(0, channels);
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    require_close(all.slice(1, channel, channel + 1), gradient(channel, 1), 2 * rounding_error(dtype));
  }
}

TEST_CASE("Misused box ops say what is wrong", "[layers][boxes][device]") {
  const Tensor boxes = recorded("objects");
  throws_with([&] { box_iou(boxes, ones({3, 5})); }, {"box_iou", "[..., 4]", "[3, 5]"});
  throws_with([&] { nms(boxes, ones({6}), 0.5); }, {"nms", "[7, 4]", "[6]"});
  throws_with([&] { nms(boxes, ones({7}), 50); }, {"nms", "50"});
  throws_with([&] { nms(boxes, ones({7}), 0.5, {.valid = ones({7})}); }, {"nms", "bool [7]"});
  throws_with([&] { decode_boxes(boxes, ones({2, 7, 4})); }, {"decode_boxes", "[2, 7, 4]"});
  throws_with([&] { clip_boxes(boxes, ones({2})); }, {"clip_boxes", "[N, 2]"});
  throws_with([&] { grid_anchors(2, 1, {0}, {1}); }, {"grid_anchors", "sizes"});
  throws_with([&] { match_boxes(boxes, boxes); }, {"match_boxes", "[N, G, 4]"});
  throws_with([&] { read(take_rows(ones({1, 3}), tensor({3}).unsqueeze(0))); }, {"take_rows", "position 3"});
  throws_with([&] { roi_align(ones({1, 1, 4, 4}), boxes, 2); }, {"roi_align", "[K, 5]", "[7, 4]"});
  const std::vector levels{ones({1, 1, 4, 4}), ones({1, 2, 2, 2})};
  throws_with([&] { pyramid_roi_align(levels, ones({1, 5}), 2); }, {"levels", "[1, 2, 2, 2]"});
  throws_with([&] { crop_masks(ones({1, 1, 4, 4}), tensor({0}), boxes, 2); }, {"crop_masks", "pack_masks"});
}

}  // namespace halftone::test
