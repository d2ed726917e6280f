#include "core/plan/memory_account.h"

#include <algorithm>
#include <map>

#include "core/device/card.h"
#include "core/device/memory.h"

namespace halftone {
namespace detail {
namespace {

/// The report's name for a category. Null for a value past the last.
const char* category_name(Use use) {
  switch (use) {
    case Use::Weights: return "weights";
    case Use::HalfCopies: return "half_copies";
    case Use::Masters: return "masters";
    case Use::Gradients: return "gradients";
    case Use::OptimizerState: return "optimizer_state";
    case Use::Inputs: return "inputs";
    case Use::Activations: return "activations";
    case Use::ActivationGradients: return "activation_gradients";
    case Use::Workspace: return "workspace";
    case Use::Other: return "other";
  }
  return nullptr;
}

/// The CUDA driver grows a memory pool in steps of this size.
constexpr int64_t kPoolGranule = int64_t{32} << 20;

/// Few arena buffers are marked with their use. For the rest, it is inferred from the launch that first writes them.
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
  // A launch that only reads weights, and writes a buffer for each, casts them.
  const auto weights = std::ranges::count_if(maker.uses, reads_weights);
  const auto results = std::ranges::count(maker.uses, Access::Write, &BufferUse::access);
  if (weights == results && weights + results == std::ssize(maker.uses)) return Use::HalfCopies;
  const bool is_recomputed = maker.record.repeat == Repeat::Activation;
  return maker.record.in_backward && !is_recomputed ? Use::ActivationGradients : Use::Activations;
}

/// A buffer that is not FP8 is taken to be FP16. What only one launch uses is no activation, and neither is what no
/// launch reads.
double fp8_share_of(const Recording& recording, const std::vector<Lifetime>& lifetimes) {
  double codes = 0;
  double halves = 0;
  for (std::size_t index = 0; index < lifetimes.size(); ++index) {
    const Buffer& buffer = recording.buffers[index];
    const Lifetime& lifetime = lifetimes[index];
    if (buffer.outside || lifetime.first > lifetime.last ||
        use_in_arena(recording, index, lifetime) != Use::Activations ||
        recording.launches[lifetime.first].record.in_backward) {
      continue;
    }
    (buffer.holds_fp8 ? codes : halves) += static_cast<double>(buffer.bytes) / (buffer.holds_fp8 ? 1 : 2);
  }
  return codes > 0 ? codes / (codes + halves) : 0;
}

}  // namespace

MemoryReport account_memory(const Recording& recording, const std::vector<Lifetime>& lifetimes, int64_t arena_bytes) {
  const int64_t moment = peak_launch(lifetimes);
  std::map<Use, int64_t> bytes;
  int64_t counted = 0;
  const auto count = [&](Use use, int64_t more) {
    bytes[use] += more;
    counted += more;
  };
  std::map<std::string, int64_t> by_layer;
  int64_t lasting = 0;  // The bytes outside the arena.
  bool is_pooled = false;
  for (std::size_t index = 0; index < lifetimes.size(); ++index) {
    const Buffer& buffer = recording.buffers[index];
    const Lifetime& lifetime = lifetimes[index];
    is_pooled |= target_card(buffer.device) != nullptr;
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
  report.fp8_share = fp8_share_of(recording, lifetimes);
  // What remains is alignment, gaps in the arena and the pool's rounding.
  count(Use::Other, report.peak_bytes - counted);
  for (int number = 0; const char* name = category_name(static_cast<Use>(number)); ++number) {
    report.categories.push_back({name, bytes[static_cast<Use>(number)]});
  }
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
