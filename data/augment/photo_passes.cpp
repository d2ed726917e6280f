#include "data/augment/photo_passes.h"

#include <halftone/core/ops.h>

#include "core/launch/kernel_launch.h"
#include "data/augment/edit_pixels.h"
#include "data/augment/resize_photos.h"

namespace halftone::detail {
namespace {

Tensor new_images(const PhotoPasses& batch, DType dtype) {
  return empty({batch.count, batch.size.height, batch.size.width, batch.size.channels},
               {.dtype = dtype, .device = batch.block.device()});
}

template <class Kernel>
void run_on_records(Launch<Kernel>& launch, const PhotoPasses& batch) {
  launch->size = batch.size;
  launch->records.pitch = batch.record_bytes;
  launch.read(launch->records.bytes, batch.block);
  launch.run();
}

}  // namespace

Tensor PhotoPasses::resized(const Tensor& decoded) const {
  Tensor images = new_images(*this, DType::UInt8);
  Launch<ResizePhotos> launch("resize_photos", {.count = count * size.pixels()});
  launch.read(launch->decoded, decoded);
  launch.write(launch->images, images);
  run_on_records(launch, *this);
  return images;
}

Tensor PhotoPasses::edited(Tensor images, int rounds) const {
  for (int round = 0; round < rounds; ++round) {
    const Tensor tables =
        empty({count, size.channels, ToneTables::kLevels}, {.dtype = DType::UInt8, .device = block.device()});
    Launch<ToneTables> tabulate("tone_tables", {.count = count, .round = round});
    tabulate.read(tabulate->images, images);
    tabulate.write(tabulate->tables, tables);
    run_on_records(tabulate, *this);

    const Tensor after = new_images(*this, DType::UInt8);
    Launch<EditPixels> edit("edit_pixels", {.count = count * size.pixels(), .round = round});
    edit.read(edit->tables, tables);
    edit.read(edit->before, images);
    edit.write(edit->after, after);
    run_on_records(edit, *this);
    images = after;
  }
  return images;
}

Tensor PhotoPasses::erased_and_mixed(const Tensor& images, const Mixing& mixing) const {
  const Tensor after = new_images(*this, DType::Float32);
  Launch<EraseAndMix> launch("erase_and_mix", {.count = count * size.pixels(), .mixing = mixing});
  launch.read(launch->before, images);
  launch.write(launch->after, after);
  run_on_records(launch, *this);
  return after.permute({0, 3, 1, 2});
}

}  // namespace halftone::detail
