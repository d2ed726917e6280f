#include "core/autotune/sequences.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "core/autotune/autotune.h"
#include "core/autotune/tuning_cache.h"
#include "core/autotune/turn.h"
#include "core/device/gpu.h"
#include "core/launch/pending.h"
#include "core/ops/random.h"

namespace halftone::detail {
namespace {

/// Collects launches with scratch memory in place of their tensors, full of noise where it is read before it is
/// written, and times them.
class SequenceTimer : public LaunchCollector {
 public:
  void add(LaunchRecord record, const std::vector<Declared>& declared) override;
  /// Milliseconds for the launches of `sequence` on the GPU.
  double time(const Sequence& sequence);

 private:
  struct Step {
    LaunchRecord record;
    std::vector<void*> pointers;
  };
  struct StandIn {
    Tensor scratch;
    bool holds_noise = false;
  };

  bool computes_pending_ = false;
  std::vector<Step> steps_;
  std::map<std::shared_ptr<Storage>, StandIn> stand_ins_;
};

void SequenceTimer::add(LaunchRecord record, const std::vector<Declared>& declared) {
  for (const Declared& each : declared) {
    if (computes_pending_ && each.access == Access::Read) force_before(*each.storage, Access::Read);
  }
  const RunNow now;
  Step step{std::move(record), {}};
  for (const Declared& each : declared) {
    StandIn& stand_in = stand_ins_[each.storage];
    if (!stand_in.scratch.defined()) {
      const DType dtype = is_floating(each.tensor.dtype()) ? each.tensor.dtype() : DType::Float16;
      const int64_t count = ceil_div<int64_t>(each.storage->bytes(), size_of(dtype));
      stand_in.holds_noise = each.access == Access::Read;
      stand_in.scratch =
          stand_in.holds_noise ? fixed_noise(count, dtype, Device::CUDA) : new_contiguous({count}, dtype, Device::CUDA);
    }
    Storage& storage = *TensorImpl::of(stand_in.scratch).storage;
    storage.allocate("autotune");
    step.pointers.push_back(storage.data() + each.region.begin);
  }
  steps_.push_back(std::move(step));
}

double SequenceTimer::time(const Sequence& sequence) {
  computes_pending_ = sequence.owns_tensors;
  steps_.clear();
  std::erase_if(stand_ins_, [](const auto& entry) { return !entry.second.holds_noise; });
  {
    const ScopedValue collecting(active(), this);
    sequence.launch();
  }
  const auto run = [this] {
    for (const Step& step : steps_) execute(step.record, step.pointers);
  };
  run();
  return time_as_graph(run, time_once(run));
}

/// Empty if there is no memory for the trial. The step itself may still fit.
std::vector<double> time_each(const std::string& key, const std::vector<Sequence>& sequences) {
  const AutotuneScope tuning;
  SequenceTimer timer;
  std::vector<double> times;
  try {
    for (const Sequence& sequence : sequences) {
      times.push_back(timer.time(sequence));
      log_timing(key, sequence.name, times.back());
    }
  } catch (const OutOfMemory&) {
    return {};
  }
  return times;
}

}  // namespace

std::size_t autotune_sequences(const std::string& key, double flops, const std::vector<Sequence>& sequences) {
  if (sequences.size() == 1 || !is_worth_timing(flops)) return 0;
  TuningCache& cache = TuningCache::of_gpu();
  const std::unique_ptr<Preparation> turn = turn_to_tune(key);
  const std::optional<std::string> known = cache.find(key);
  for (std::size_t index = 0; index < sequences.size(); ++index) {
    if (sequences[index].name == known) return index;
  }
  const std::vector<double> times = time_each(key, sequences);
  if (times.empty()) return 0;
  const std::size_t winner = std::min_element(times.begin(), times.end()) - times.begin();
  cache.store(key, sequences[winner].name);
  return winner;
}

std::vector<double> time_sequences(const std::string& key, double flops, const std::vector<Sequence>& sequences) {
  if (!is_worth_timing(flops)) return {};
  TuningCache& cache = TuningCache::of_gpu();
  const std::unique_ptr<Preparation> turn = turn_to_tune(key);
  std::istringstream known(cache.find(key).value_or(""));
  known.imbue(std::locale::classic());
  std::vector<double> times(std::istream_iterator<double>(known), {});
  if (times.size() == sequences.size()) return times;
  times = time_each(key, sequences);
  if (!times.empty()) cache.store(key, fmt::format("{}", fmt::join(times, " ")));
  return times;
}

}  // namespace halftone::detail
