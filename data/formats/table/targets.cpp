// A Dataset of image files whose targets are rows of numbers.
#include <cstring>

#include "data/formats/table/table.h"
#include "data/sources/tensor_source.h"

namespace halftone::detail {

DataSplits open_with_targets(TargetListing listing, const DatasetOptions& options) {
  const auto values = std::make_shared<const std::vector<float>>(std::move(listing.values));
  const auto [least, greatest] = std::ranges::minmax(*values);
  const std::int64_t count = std::ssize(listing.names);
  DataSplits data = open_image_folder(std::move(listing.images), options);
  for (Dataset* split : {&data.train, &data.val, &data.test}) {
    if (split->size() == 0) continue;
    const std::shared_ptr<const ImageSource> images = ImageSource::of(*split);
    const ImageShape shape = images->shape();
    SampleOrigin origin = images->origin();
    origin.targets = [images, values, count](std::int64_t index, std::span<std::uint8_t> bytes) {
      std::memcpy(bytes.data(), &(*values)[images->labels()[index] * count], count * sizeof(float));
    };
    const auto read = [images, shape, targets = origin.targets](std::int64_t index, std::span<std::uint8_t> frame) {
      std::vector<std::uint8_t> pixels(shape.bytes());
      images->read(index, pixels.data());
      std::uint8_t* next = frame.data();
      for (std::int64_t c = 0; c < shape.channels; ++c) {
        for (std::int64_t pixel = 0; pixel < shape.pixels(); ++pixel) *next++ = pixels[pixel * shape.channels + c];
      }
      targets(index, frame.subspan(shape.bytes()));
    };
    SampleLayout layout{{{{shape.channels, shape.height, shape.width}, DType::UInt8}, {{count}, DType::Float32}}};
    layout.target_range = {least, greatest};
    const auto source = std::make_shared<TensorSource>(images->size(), std::move(layout), read, listing.names,
                                                       std::vector<std::int64_t>());
    source->set_origin(std::move(origin));
    *split = ImageSource::to_dataset(source);
  }
  return data;
}

}  // namespace halftone::detail
