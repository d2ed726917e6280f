#include "data/augment/tone_tables.h"

#include "core/base/parallel.h"

namespace halftone::detail {

void ToneTables::cpu() const {
  parallel_for(count, 1, [this](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      const Edit& edit = records[image].edits[round];
      if (!has_table(edit.kind)) continue;
      Histogram histograms[kMostChannels] = {};
      for (int64_t pixel = image * size.pixels(); pixel < (image + 1) * size.pixels(); ++pixel)
        count_pixel(edit, images + pixel * size.channels,
                    [&](int channel, int level) { ++histograms[channel][level]; });
      for (int i = 0; i < size.channels * kLevels; ++i)
        tables[image * size.channels * kLevels + i] = entry(edit, histograms, i / kLevels, i % kLevels);
    }
  });
}

}  // namespace halftone::detail
