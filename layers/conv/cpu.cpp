// Convolution on the CPU, as matrix products over patches: a row for each output pixel, holding the input values that
// its filter sees. Threads take whole images, and patches are gathered a cache-sized tile at a time.
#include <algorithm>
#include <cstring>

#include "core/base/parallel.h"
#include "core/gemm/sgemm.h"
#include "core/kernels/float_buffer.h"
#include "layers/conv/problem.h"
#include "layers/conv/product.h"

namespace halftone::detail {
namespace {

/// Some consecutive output pixels, and one group of channels.
struct Tile {
  int64_t first;
  int64_t rows;
  int group;
};

template <class Visit>
void for_each_tile(const ConvProblem& p, int64_t first_image, int64_t end_image, const Visit& visit) {
  const int64_t pixels = int64_t{p.height.output} * p.width.output;
  const int64_t tile_rows = std::clamp<int64_t>(49152 / p.filter_size(), 128, 1024);
  std::vector<float> patches(tile_rows * p.filter_size());
  for (int64_t first = first_image * pixels; first < end_image * pixels; first += tile_rows) {
    for (int group = 0; group < p.groups; ++group) {
      visit(Tile{first, std::min(tile_rows, end_image * pixels - first), group}, patches.data());
    }
  }
}

/// Calls visit(patch offset, input offset, length) for each run of a tile's patches. The input offset is -1 in the
/// padding.
template <class Visit>
void for_each_run(const ConvProblem& p, const Tile& tile, const Visit& visit) {
  const int channels = p.in_channels / p.groups;
  const bool rows_are_runs = p.groups == 1 && p.width.dilation == 1;
  int64_t patch = 0;
  for (int64_t pixel = tile.first; pixel < tile.first + tile.rows; ++pixel) {
    const int64_t line = pixel / p.width.output;
    const int64_t image = line / p.height.output;
    const int64_t top = (line - image * p.height.output) * p.height.stride - p.height.padding;
    const int64_t left = (pixel - line * p.width.output) * p.width.stride - p.width.padding;
    const int taps_per_run = rows_are_runs && left >= 0 && left + p.width.kernel <= p.width.input ? p.width.kernel : 1;
    for (int r = 0; r < p.height.kernel; ++r) {
      const int64_t y = top + int64_t{r} * p.height.dilation;
      for (int s = 0; s < p.width.kernel; s += taps_per_run) {
        const int64_t x = left + int64_t{s} * p.width.dilation;
        const bool inside = y >= 0 && y < p.height.input && x >= 0 && x < p.width.input;
        const int64_t offset =
            ((image * p.height.input + y) * p.width.input + x) * p.in_channels + tile.group * channels;
        visit(patch, inside ? offset : -1, taps_per_run * channels);
        patch += taps_per_run * channels;
      }
    }
  }
}

void gather_patches(const ConvProblem& p, const Tile& tile, const float* input, float* patches) {
  for_each_run(p, tile, [&](int64_t patch, int64_t offset, int length) {
    if (offset < 0) {
      std::memset(patches + patch, 0, length * sizeof(float));
    } else {
      std::memcpy(patches + patch, input + offset, length * sizeof(float));
    }
  });
}

int filters_per_group(const ConvProblem& p) { return p.out_channels / p.groups; }
int64_t weight_offset(const ConvProblem& p, const Tile& tile) {
  return tile.group * filters_per_group(p) * p.filter_size();
}
int64_t output_offset(const ConvProblem& p, const Tile& tile) {
  return tile.first * p.out_channels + tile.group * filters_per_group(p);
}

void forward(const ConvProblem& p, const float* input, const float* weight, float* output) {
  parallel_for(p.batch, 1, [&](int64_t begin, int64_t end) {
    for_each_tile(p, begin, end, [&](const Tile& tile, float* patches) {
      gather_patches(p, tile, input, patches);
      sgemm(tile.rows, filters_per_group(p), p.filter_size(), {patches, p.filter_size()},
            {weight + weight_offset(p, tile), p.filter_size(), true}, output + output_offset(p, tile), p.out_channels,
            false);
    });
  });
}

void data_gradient(const ConvProblem& p, const float* weight, const float* output_grad, float* input_grad) {
  const int64_t image = p.input_count() / p.batch;
  parallel_for(p.batch, 1, [&](int64_t begin, int64_t end) {
    std::fill(input_grad + begin * image, input_grad + end * image, 0.0F);
    for_each_tile(p, begin, end, [&](const Tile& tile, float* patches) {
      sgemm(tile.rows, p.filter_size(), filters_per_group(p), {output_grad + output_offset(p, tile), p.out_channels},
            {weight + weight_offset(p, tile), p.filter_size()}, patches, p.filter_size(), false);
      for_each_run(p, tile, [&](int64_t patch, int64_t offset, int length) {
        if (offset < 0) return;
#pragma omp simd
        for (int i = 0; i < length; ++i) input_grad[offset + i] += patches[patch + i];
      });
    });
  });
}

void weight_gradient(const ConvProblem& p, const float* input, const float* output_grad, float* weight_grad) {
  const int64_t parts = std::min(thread_count(), p.batch);
  std::vector<std::vector<float>> sums(parts);
  parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      sums[part].resize(p.weight_count());
      for_each_tile(p, p.batch * part / parts, p.batch * (part + 1) / parts, [&](const Tile& tile, float* patches) {
        gather_patches(p, tile, input, patches);
        sgemm(filters_per_group(p), p.filter_size(), tile.rows,
              {output_grad + output_offset(p, tile), p.out_channels, true}, {patches, p.filter_size()},
              sums[part].data() + weight_offset(p, tile), p.filter_size(), true);
      });
    }
  });
  std::fill_n(weight_grad, p.weight_count(), 0.0F);
  for (const std::vector<float>& sum : sums)
    std::transform(sum.begin(), sum.end(), weight_grad, weight_grad, std::plus());
}

}  // namespace

void LibraryConv::cpu() const {
  const ConvProblem& p = problem;
  if (p.is_linear) {
    const bool is_forward = pass == ConvPass::Forward;
    return Gemm{product_of(p, pass, result.dtype), nullptr, is_forward ? first : second, is_forward ? second : first,
                result}
        .cpu();
  }
  const auto run = [&](auto compute, int64_t first_count, int64_t second_count, int64_t result_count) {
    compute(p, FloatReader(first, 0, first_count).data(), FloatReader(second, 0, second_count).data(),
            FloatWriter(result, 0, result_count).data());
  };
  switch (pass) {
    case ConvPass::Forward: return run(forward, p.input_count(), p.weight_count(), p.output_count());
    case ConvPass::DataGradient: return run(data_gradient, p.weight_count(), p.output_count(), p.input_count());
    case ConvPass::WeightGradient: return run(weight_gradient, p.input_count(), p.output_count(), p.weight_count());
  }
}

}  // namespace halftone::detail
