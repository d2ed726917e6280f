#include "core/kernels/reorder/transpose.h"

#include "core/base/parallel.h"

namespace halftone::detail {
namespace {

template <class Word>
void transpose_words(const Transpose& kernel) {
  // Sixteen rows at a time, so that each cache line that is written is filled at once.
  constexpr int64_t kBand = 16;
  const int64_t rows = kernel.rows;
  const int64_t columns = kernel.columns;
  const int64_t bands = ceil_div(rows, kBand);
  parallel_for(kernel.batches * bands, ceil_div<int64_t>(1024, columns), [&](int64_t begin, int64_t end) {
    for (int64_t band = begin; band < end; ++band) {
      const Word* input = kernel.input.as<Word>() + band / bands * rows * columns;
      Word* output = kernel.output.as<Word>() + band / bands * rows * columns;
      const int64_t first = band % bands * kBand;
      for (int64_t column = 0; column < columns; ++column) {
        for (int64_t row = first; row < lesser(first + kBand, rows); ++row) {
          output[column * rows + row] = input[row * columns + column];
        }
      }
    }
  });
}

}  // namespace

void Transpose::cpu() const {
  size_of(input.dtype) == 2 ? transpose_words<std::uint16_t>(*this) : transpose_words<std::uint32_t>(*this);
}

}  // namespace halftone::detail
