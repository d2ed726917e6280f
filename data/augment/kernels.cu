#include "core/kernels/generic.cuh"
#include "data/augment/assemble_batch.h"
#include "data/augment/assemble_frames.h"
#include "data/augment/edit_pixels.h"
#include "data/augment/episode_kernels.h"
#include "data/augment/erase_and_mix.h"
#include "data/augment/resize_photos.h"
#include "data/augment/scene_kernels.h"

namespace halftone::detail {
namespace {

constexpr int kHistogramThreads = 1024;

/// A block takes one image.
__global__ void __launch_bounds__(kHistogramThreads) fill_tone_tables(const HT_GRID_CONSTANT ToneTables kernel) {
  constexpr int kLevels = ToneTables::kLevels;
  __shared__ ToneTables::Histogram histograms[ToneTables::kMostChannels];
  await_earlier_kernels();
  const int64_t image = blockIdx.x;
  const Edit edit = kernel.records[image].edits[kernel.round];
  if (!ToneTables::has_table(edit.kind)) return;
  const int thread = static_cast<int>(threadIdx.x);
  const int entries = kernel.size.channels * kLevels;
  if (thread < entries) histograms[thread / kLevels][thread % kLevels] = 0;
  __syncthreads();
  for (int64_t pixel = thread; pixel < kernel.size.pixels(); pixel += kHistogramThreads) {
    kernel.count_pixel(edit, kernel.images + (image * kernel.size.pixels() + pixel) * kernel.size.channels,
                       [&](int channel, int level) { atomicAdd(&histograms[channel][level], 1); });
  }
  __syncthreads();
  if (thread < entries)
    kernel.tables[image * entries + thread] = kernel.entry(edit, histograms, thread / kLevels, thread % kLevels);
}

}  // namespace

void ToneTables::gpu(GpuStream stream) const {
  if (count > 0) start_kernel(fill_tone_tables, {static_cast<unsigned>(count), kHistogramThreads}, stream, *this);
}

HT_GPU_ELEMENT_KERNEL(AssembleBatch);
HT_GPU_ELEMENT_KERNEL(AssembleFrames);
HT_GPU_ELEMENT_KERNEL(AssembleObjects);
HT_GPU_ELEMENT_KERNEL(AssembleObjectMasks);
HT_GPU_ELEMENT_KERNEL(DrawEpisodes);
HT_GPU_ELEMENT_KERNEL(AssembleEpisodes);
HT_GPU_ELEMENT_KERNEL(ResizePhotos);
HT_GPU_ELEMENT_KERNEL(EditPixels);
HT_GPU_ELEMENT_KERNEL(EraseAndMix);

}  // namespace halftone::detail
