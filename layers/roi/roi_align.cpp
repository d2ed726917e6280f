#include <halftone/core/autograd.h>
#include <halftone/layers/roi_align.h>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"
#include "layers/boxes/arguments.h"
#include "layers/roi/kernels.h"
#include "layers/roi/mask_kernels.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kRoiAlign = "roi_align";
constexpr int64_t kMostBins = 1024;  // Along a side, and also the most samples along a bin's.

void check_sizes(std::string_view op, const Tensor& maps, Size2d size) {
  // Within this, RoiAxis::samples_near() allows enough for rounding.
  constexpr int64_t kLargestSide = 16'384;
  if (maps.dim() != 4 || lesser(maps.size(2), maps.size(3)) < 1 || greater(maps.size(2), maps.size(3)) > kLargestSide ||
      maps.size(0) * maps.size(2) * maps.size(3) > INT32_MAX) {
    fail(op, "the input must be [N, C, H, W], with H and W from 1 to {} and less than 2^31 pixels, but is {}",
         kLargestSide, text_of(maps.shape()));
  }
  if (lesser(size.height, size.width) < 1 || greater(size.height, size.width) > kMostBins) {
    fail(op, "the result's height and width must be from 1 to {}, but are [{}, {}]", kMostBins, size.height,
         size.width);
  }
}

Pyramid describe(const std::vector<Tensor>& levels, Size2d size) {
  if (levels.empty() || levels.size() > Pyramid::kMostLevels) {
    fail(kRoiAlign, "there must be 1 to {} levels, but there are {}", Pyramid::kMostLevels, levels.size());
  }
  Pyramid pyramid;
  for (const Tensor& map : levels) {
    require_floating(kRoiAlign, "input", map);
    check_sizes(kRoiAlign, map, size);
    if (map.size(0) != levels[0].size(0) || map.size(1) != levels[0].size(1)) {
      fail(kRoiAlign, "the levels {} and {} differ in images or channels", text_of(levels[0].shape()),
           text_of(map.shape()));
    }
    Pyramid::Level& level = pyramid.levels[pyramid.level_count++];
    level.height = static_cast<int>(map.size(2));
    level.width = static_cast<int>(map.size(3));
    pyramid.levels[pyramid.level_count] = {0, 0, level.first_pixel + map.size(0) * level.height * level.width,
                                           level.first_tile + map.size(0) * level.tiles_down() * level.tiles_across()};
  }
  pyramid.images = static_cast<int>(levels[0].size(0));
  pyramid.channels = static_cast<int>(levels[0].size(1));
  pyramid.bins_down = static_cast<int>(size.height);
  pyramid.bins_across = static_cast<int>(size.width);
  return pyramid;
}

template <class Kernel>
Launch<Kernel> start(std::string_view name, const Pyramid& pyramid, int64_t count) {
  Launch<Kernel> launch(name);
  static_cast<Pyramid&>(*launch) = pyramid;
  launch->count = count;
  return launch;
}

/// Bytes [boxes, sizeof(Roi)].
Tensor place_rois(const Pyramid& pyramid, const Tensor& boxes, const RoiAlignOptions& options) {
  require_floating(kRoiAlign, "boxes", boxes);
  const bool is_by_image = boxes.dim() == 3 && boxes.size(0) == pyramid.images && boxes.size(2) == 4;
  if (!is_by_image && (boxes.dim() != 2 || boxes.size(1) != 5)) {
    fail(kRoiAlign, "the boxes must be [K, 5] or [{}, K, 4], but are {}", pyramid.images, text_of(boxes.shape()));
  }
  if (!(options.spatial_scale > 0 && std::isfinite(options.spatial_scale))) {
    fail(kRoiAlign, "the spatial scale must be positive, but is {}", options.spatial_scale);
  }
  if (options.sampling_ratio > kMostBins) {
    fail(kRoiAlign, "the sampling ratio must be at most {}, but is {}", kMostBins, options.sampling_ratio);
  }
  auto launch = start<PlaceRois>("place_rois", pyramid, element_count(list_shape(boxes)));
  Tensor rois = new_contiguous({launch->count, sizeof(Roi)}, DType::UInt8, boxes.device());
  launch->per_image = is_by_image ? boxes.size(1) : 0;
  launch->scale = static_cast<float>(options.spatial_scale);
  launch->first_level = static_cast<float>(std::round(-std::log2(options.spatial_scale)));
  launch->sampling_ratio = static_cast<int>(greater<int64_t>(options.sampling_ratio, 0));
  launch->aligned = options.aligned;
  launch.report(launch->bad_image, "roi_align: box {0} does not start with the number of one of the {1} image(s)");
  launch.report(launch->not_finite, "roi_align: box {0} is not finite");
  launch.read(launch->boxes, with_strides(boxes, contiguous_strides(boxes.shape()), DType::Float32));
  launch.read(launch->valid.flags, as_validity(kRoiAlign, "valid", options.valid, list_shape(boxes)));
  launch.write(launch->rois, rois);
  launch.run();
  return rois;
}

std::vector<Tensor> align_backward(const Pyramid& pyramid, const std::vector<DType>& dtypes, const Backward& context) {
  const Tensor& rois = context.saved[0];
  const Pyramid::Level& end = pyramid.levels[pyramid.level_count];
  constexpr int64_t kTogether = AlignRoisBackward::kWordsTogether;
  const int64_t words = ceil_div(rois.size(0), TileBits::kWordBits * kTogether) * kTogether;
  const Tensor bits = new_contiguous({end.first_tile, words}, DType::Int32, rois.device());
  const auto bind = [&](auto& launch) {
    launch->roi_count = rois.size(0);
    launch->words = static_cast<int>(words);
    launch.read(launch->rois, rois);
  };
  auto mark = start<MarkTiles>("roi_align_tiles", pyramid, bits.numel());
  bind(mark);
  mark.write(mark->bits, bits);
  mark.run();

  auto gather = start<AlignRoisBackward>("roi_align_backward", pyramid, end.first_pixel);
  const Tensor grad = channels_last(context.grad, context.grad.dtype());
  gather->count *= gather->pixel_threads();
  gather->has_whole_packs =
      pyramid.channels % (AlignRoisBackward::kPacksTogether * kPack) == 0 && alignment_of(grad) >= 16;
  bind(gather);
  gather.read(gather->bits, bits);
  gather.read(gather->grad, grad);
  std::vector<Tensor> grads(pyramid.level_count);
  for (int level = 0; level < pyramid.level_count; ++level) {
    if (!context.needs_grad[level]) continue;
    const Pyramid::Level& own = pyramid.levels[level];
    grads[level] =
        new_channels_last({pyramid.images, pyramid.channels, own.height, own.width}, dtypes[level], rois.device());
    gather.write(gather->map_grads[level], grads[level]);
  }
  gather.run();
  return grads;
}

}  // namespace

Tensor pyramid_roi_align(const std::vector<Tensor>& levels, const Tensor& boxes, Size2d size,
                         const RoiAlignOptions& options) {
  if (is_tracing())
    return traced("roi_align",
                  {levels, boxes, size, options.spatial_scale, options.sampling_ratio, options.aligned, options.valid},
                  [&] { return pyramid_roi_align(levels, boxes, size, options); });
  const Pyramid pyramid = describe(levels, size);
  require_same_device(kRoiAlign, {levels[0], boxes});
  const Tensor rois = place_rois(pyramid, boxes, options);
  const Tensor output = new_channels_last({rois.size(0), pyramid.channels, size.height, size.width},
                                          op_dtype(Op::Pool, levels[0].dtype()), rois.device());
  auto launch = start<AlignRois>(kRoiAlign, pyramid, rois.size(0) * size.height * size.width * pyramid.packs());
  std::vector<DType> dtypes;
  for (const Tensor& map : levels) {
    launch.read(launch->maps[dtypes.size()], channels_last(map, map.dtype()));
    dtypes.push_back(map.dtype());
  }
  launch.read(launch->rois, rois);
  launch.write(launch->output, output);
  launch.run();
  return with_backward(kRoiAlign, output, levels, {rois}, std::bind_front(align_backward, pyramid, dtypes));
}

Tensor roi_align(const Tensor& input, const Tensor& boxes, Size2d size, const RoiAlignOptions& options) {
  return pyramid_roi_align({input}, boxes, size, options);
}

Tensor pack_masks(const Tensor& masks) {
  constexpr std::string_view kPacking = "pack_masks";
  require_defined(kPacking, "masks", masks);
  if (masks.dim() != 4) fail(kPacking, "the masks must be [N, G, H, W], but are {}", text_of(masks));
  const int64_t planes = ceil_div<int64_t>(masks.size(1), kMasksPerPlane);
  Tensor packed = new_contiguous({masks.size(0), planes, masks.size(2), masks.size(3)}, DType::UInt8, masks.device());
  const Tensor dense = masks.detach().contiguous();
  const int64_t pixels = masks.size(2) * masks.size(3);
  const auto run = [&]<class Kernel>(Kernel kernel, int64_t together) {
    static_cast<MaskPlanes&>(kernel) = {packed.numel() / together, masks.size(1), planes, pixels / together};
    Launch<Kernel> launch(kPacking, kernel);
    launch.read(launch->masks, dense);
    launch.write(launch->packed, packed);
    launch.run();
  };
  constexpr int64_t kWord = sizeof(std::uint64_t);
  const bool has_words = size_of(dense.dtype()) == 1 && pixels % kWord == 0 && alignment_of(dense) >= kWord;
  has_words ? run(PackMaskWords{}, kWord) : run(PackMasks{}, 1);
  return packed;
}

Tensor crop_masks(const Tensor& packed, const Tensor& objects, const Tensor& boxes, Size2d size) {
  constexpr std::string_view kCropping = "crop_masks";
  require_defined(kCropping, "masks", packed);
  check_sizes(kCropping, packed, size);
  const Tensor own = as_boxes(kCropping, "boxes", boxes);
  if (packed.dtype() != DType::UInt8 || own.dim() != 3 || own.size(0) != packed.size(0)) {
    fail(kCropping, "masks {} and boxes {} must be pack_masks()' and [N, K, 4]", text_of(packed), text_of(own.shape()));
  }
  Tensor crops = new_contiguous({own.size(0), own.size(1), size.height, size.width}, DType::Float32, own.device());
  Launch<CropMasks> launch(
      kCropping, {crops.numel(), own.size(1), packed.size(1), static_cast<int>(packed.size(2)),
                  static_cast<int>(packed.size(3)), static_cast<int>(size.height), static_cast<int>(size.width)});
  launch.report(launch->fault, "crop_masks: object {0} is not among the {1} that the masks hold");
  launch.read(launch->packed, packed.contiguous());
  launch.read(launch->objects, as_integers(kCropping, "objects", objects, list_shape(own)));
  launch.read(launch->boxes, own);
  launch.write(launch->crops, crops);
  launch.run();
  return crops;
}

}  // namespace halftone
