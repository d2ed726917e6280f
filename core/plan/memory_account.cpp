#include "core/plan/memory_account.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "core/device/memory.h"
#include "core/device/settings.h"

namespace halftone {
namespace detail {
namespace {

/// In the order of Use.
constexpr std::array kCategories{"weights",         "half_copies", "masters",     "gradients",
                                 "optimizer_state", "inputs",      "activations", "activation_gradients",
                                 "workspace",       "other"};
/// The driver grows a memory pool by so much at a time.
constexpr int64_t kPoolGranule = int64_t{32} << 20;

int64_t fullest_moment(const std::vector<Lifetime>& lifetimes, int64_t launches) {
  // Shifted by one, since inputs start at -1.
  std::vector<int64_t> live(launches + 3);
  for (const Lifetime& each : lifetimes) {
    if (each.first > each.last) continue;
    live[each.first + 1] += each.bytes;
    live[each.last + 2] -= each.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return std::max_element(live.begin(), live.end()) - live.begin() - 1;
}

Use use_in_arena(const Recording& recording, std::size_t buffer, const Lifetime& lifetime) {
  if (lifetime.first < 0) return Use::Inputs;
  if (recording.buffers[buffer].use != Use::Other || lifetime.first >= std::ssize(recording.launches)) {
    return recording.buffers[buffer].use;
  }
  if (lifetime.first == lifetime.last) return Use::Workspace;
  const RecordedLaunch& maker = recording.launches[lifetime.first];
  const auto reads_weights = [&](const BufferUse& use) {
    return use.access == Access::Read && recording.buffers[use.buffer].use == Use::Weights;
  };
  if (maker.uses.size() == 2 && std::any_of(maker.uses.begin(), maker.uses.end(), reads_weights))
    return Use::HalfCopies;
  const bool is_recomputed = maker.record.repeat == Repeat::Activation;
  return maker.record.in_backward && !is_recomputed ? Use::ActivationGradients : Use::Activations;
}

}  // namespace

MemoryReport account_memory(const Recording& recording, const std::vector<Lifetime>& lifetimes, int64_t arena_bytes) {
  const int64_t moment = fullest_moment(lifetimes, std::ssize(recording.launches));
  std::array<int64_t, kCategories.size()> bytes{};
  const auto count = [&](Use use, int64_t more) { bytes[static_cast<int>(use)] += more; };
  std::map<std::string, int64_t> by_layer;
  int64_t lasting = 0;
  bool is_pooled = false;
  for (std::size_t index = 0; index < lifetimes.size(); ++index) {
    const Buffer& buffer = recording.buffers[index];
    const Lifetime& lifetime = lifetimes[index];
    is_pooled |= plans_for_gpu(buffer.device);
    if (buffer.outside || lifetime.first < 0) {
      count(buffer.outside ? buffer.use : Use::Inputs, buffer.bytes);
      lasting += buffer.bytes;
    }
    if (buffer.outside || moment < lifetime.first || moment > lifetime.last) continue;
    const Use use = use_in_arena(recording, index, lifetime);
    count(use, buffer.bytes);
    if (use == Use::Activations) by_layer[recording.launches[lifetime.first].record.layer] += buffer.bytes;
  }

  MemoryReport report;
  report.peak_bytes = arena_bytes + (is_pooled ? ceil_div(lasting, kPoolGranule) * kPoolGranule : lasting);
  count(Use::Other, report.peak_bytes - std::accumulate(bytes.begin(), bytes.end(), int64_t{0}));
  for (std::size_t use = 0; use < bytes.size(); ++use) report.categories.push_back({kCategories[use], bytes[use]});
  for (const auto& [layer, size] : by_layer) report.layers.push_back({layer, size});
  std::stable_sort(report.layers.begin(), report.layers.end(),
                   [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  return report;
}

}  // namespace detail

std::string to_string(const MemoryReport& report) {
  constexpr std::size_t kMostLayers = 5;
  const auto line = [](const std::string& name, std::int64_t bytes) {
    return fmt::format("{:<36}{:>11.1f} MiB\n", name, detail::in_mib(bytes));
  };
  std::string text = line("peak", report.peak_bytes);
  for (const auto& [name, bytes] : report.categories) {
    text += line("  " + name, bytes);
    for (std::size_t i = 0; name == "activations" && i < std::min(report.layers.size(), kMostLayers); ++i) {
      const MemoryReport::Part& layer = report.layers[i];
      text += line("    " + (layer.name.empty() ? "(outside the layers)" : layer.name), layer.bytes);
    }
  }
  return text;
}

}  // namespace halftone
