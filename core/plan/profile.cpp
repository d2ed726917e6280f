#include <halftone/core/autograd.h>
#include <halftone/core/profile.h>

#include <algorithm>
#include <map>

#include "core/autotune/autotune.h"
#include "core/base/check.h"
#include "core/comm/collective.h"
#include "core/launch/pending.h"
#include "core/launch/profiler.h"
#include "core/ops/matmul.h"
#include "core/ops/random.h"
#include "core/plan/gemm_rate.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

double floor_milliseconds(const TimedLaunch& launch) {
  if (launch.device != Device::CUDA) return 0;
  const double moving = static_cast<double>(launch.bytes) / gpu::properties().bytes_per_second;
  return 1000 * std::max(moving, launch.flops > 0 ? launch.flops / gemm_rate(launch.arithmetic) : 0);
}

std::string profile_table(const Profile& profile, std::string Profile::Launch::*key, std::string_view heading,
                          std::size_t most_rows) {
  struct Row {
    std::string name;
    int count = 0;
    double milliseconds = 0;
    double floor = 0;
    double bytes = 0;
  };
  std::map<std::string, Row> by_key;
  for (const Profile::Launch& launch : profile.launches) {
    Row& row = by_key[launch.*key];
    row.name = (launch.*key).empty() ? "(outside the layers)" : launch.*key;
    ++row.count;
    row.milliseconds += launch.milliseconds;
    row.floor += launch.floor_milliseconds;
    row.bytes += static_cast<double>(launch.bytes);
  }
  std::vector<Row> rows;
  rows.reserve(by_key.size());
  for (const auto& entry : by_key) rows.push_back(entry.second);
  std::ranges::stable_sort(rows, std::greater(), &Row::milliseconds);
  rows.resize(std::min(rows.size(), most_rows));
  constexpr std::string_view kLine = "  {:<56}{:>9}{:>10}{:>10}{:>8}\n";
  std::string text = fmt::format(kLine, heading, "launches", "ms", "floor", "GB/s");
  for (const Row& row : rows) {
    text += fmt::format(kLine, row.name, row.count, fmt::format("{:.3f}", row.milliseconds),
                        row.floor > 0 ? fmt::format("{:.3f}", row.floor) : "",
                        row.milliseconds > 0 ? fmt::format("{:.0f}", row.bytes / row.milliseconds / 1e6) : "");
  }
  return text;
}

}  // namespace

double detail::gemm_rate(DType dtype) {
  static std::map<std::pair<DType, bool>, double> rates;
  // This also keeps the measurement apart from other threads' trials.
  const std::scoped_lock lock(tuning_mutex);
  double& rate = rates[{dtype, dtype == DType::Float32 && settings().tf32}];
  if (rate > 0) return rate;
  constexpr int64_t kSize = 4096;
  constexpr int kRepeats = 10;
  const NoGrad no_grad;
  const Tensor matrix = fixed_noise(kSize * kSize, dtype, Device::CUDA).reshape({kSize, kSize});
  const auto multiply = [&] { gemm("matmul", matrix, matrix.transpose(0, 1), dtype); };
  multiply();
  const double milliseconds = time_once([&] {
    for (int i = 0; i < kRepeats; ++i) multiply();
  });
  return rate = 2.0 * kSize * kSize * kSize * kRepeats / (milliseconds / 1000);
}

Profile profile(const std::function<void()>& step) {
  forbid_in_capture("profile", "profiling");
  if (!step) fail("profile", "the step is an empty function");
  if (Profiler::active() != nullptr) fail("profile", "this thread is being profiled already");
  // With steps already queued the GPU never waits for the host, so launch overhead stays out of the kernels' times.
  // The first ones also record and autotune.
  const bool on_gpu = default_device() == Device::CUDA;
  std::vector<std::vector<TimedLaunch>> rounds(on_gpu ? 3 : 1);
  for (auto& round : rounds) {
    for (int i = 0; i < (on_gpu ? 4 : 1); ++i) step();
    const Profiler profiler;
    step();
    force_profiled();
    round = profiler.results();
  }
  const std::vector<TimedLaunch> last = rounds.back();
  std::erase_if(rounds, [&](const auto& round) {
    return !std::ranges::equal(round, last, {}, &TimedLaunch::name, &TimedLaunch::name);
  });

  Profile result;
  for (std::size_t index = 0; index < last.size(); ++index) {
    std::vector<double> times;
    times.reserve(rounds.size());
    for (const auto& round : rounds) times.push_back(round[index].milliseconds);
    std::ranges::sort(times);
    const TimedLaunch& launch = last[index];
    const auto& call = launch.collective;
    result.launches.push_back({launch.name, launch.layer, launch.route, times[times.size() / 2],
                               floor_milliseconds(launch), call ? call->count * size_of(call->dtype) : launch.bytes,
                               launch.flops, call ? call->text : "", launch.stream != StreamId::Main});
  }
  return result;
}

std::string to_string(const Profile& profile) {
  constexpr std::size_t kMostLayers = 15;
  return profile_table(profile, &Profile::Launch::name, "name", SIZE_MAX) + "\n" +
         profile_table(profile, &Profile::Launch::layer, "layer", kMostLayers);
}

}  // namespace halftone
