#include "core/fp8/layers.h"

#include <halftone/core/ops.h>

#include "core/launch/recorder.h"

namespace halftone::detail {
namespace {

constexpr int64_t kFloatsOfScale = sizeof(Fp8Scale) / sizeof(float);
constexpr int64_t kFloatsOfComparison = sizeof(Fp8Comparison) / sizeof(float);

/// TMA needs rows of whole 16 bytes, and narrower layers, such as stems, are the most delicate and have least to gain.
bool may_be_fp8_weight(const Tensor& weight) {
  const auto suits = [&](int dim) { return weight.size(dim) >= 32 && weight.size(dim) % 16 == 0; };
  return (weight.dim() == 2 || weight.dim() == 4) && suits(0) && suits(1);
}

}  // namespace

Fp8Site Fp8Layer::site(Fp8Role role) const {
  const Tensor& framing = choice == Fp8Choice::Fp8 ? frame : next_frame;
  return {view_of(scales, {kFloatsOfScale}, {1}, static_cast<int>(role) * kFloatsOfScale),
          role == Fp8Role::Output ? framing : Tensor(), format_of(role)};
}

Fp8Site Fp8Layer::storing_site(Fp8Role role) const {
  return choice == Fp8Choice::Fp8 && roles[static_cast<int>(role)] ? site(role) : Fp8Site{};
}

std::vector<float> identity_frame(int64_t channels) {
  std::vector<float> frame(kFrameRows * channels);
  std::fill_n(frame.begin() + kFrameSpread * channels, channels, 1);
  return frame;
}

Fp8Layers::Fp8Layers(const std::vector<NamedTensor>& parameters, Device device) {
  std::vector<float> identities;
  for (const auto& [name, weight] : parameters) {
    if (!may_be_fp8_weight(weight) || !index_of_.emplace(&TensorImpl::of(weight), all.size()).second) continue;
    all.push_back({name, weight});
    const std::vector<float> frame = identity_frame(weight.size(0));
    identities.insert(identities.end(), frame.begin(), frame.end());
  }
  const int64_t count = std::ssize(all);
  const std::vector<Fp8Scale> fresh(count * kFp8Roles);
  scales = from_memory(fresh.data(), DType::Float32, {count * kFp8Roles * kFloatsOfScale}, {.device = device});
  frames = from_memory(identities.data(), DType::Float32, {std::ssize(identities)}, {.device = device});
  next_frames = frames.clone();
  comparisons = zeros({count * kFloatsOfComparison}, {.device = device});
  times.resize(count);
  int64_t first = 0;
  for (int64_t index = 0; index < count; ++index) {
    Fp8Layer& layer = all[index];
    const int64_t length = kFrameRows * layer.weight.size(0);
    layer.scales = view_of(scales, {kFp8Roles * kFloatsOfScale}, {1}, index * kFp8Roles * kFloatsOfScale);
    layer.frame = view_of(frames, {length}, {1}, first);
    layer.next_frame = view_of(next_frames, {length}, {1}, first);
    layer.comparison = view_of(comparisons, {kFloatsOfComparison}, {1}, index * kFloatsOfComparison);
    first += length;
  }
}

const Fp8Layers*& Fp8Layers::being_trained() {
  thread_local const Fp8Layers* layers = nullptr;
  return layers;
}

void Fp8Layers::guard_recording() {
  if (Recorder* recorder = Recorder::active(); recorder != nullptr && !recorder->knows(this)) {
    recorder->note_read(this, shared_from_this(), [this, seen = generation_.load()] {
      return generation_ == seen ? Guard::Holds : Guard::Expired;
    });
  }
}

void Fp8Layers::note_new_choices(bool has_calibrated) {
  has_calibrated_ = has_calibrated;
  ++generation_;
}

bool Fp8Layers::is_to_be_calibrated(const Fp8Layer& layer) {
  guard_recording();
  return layer.choice == Fp8Choice::Undecided && (!has_calibrated_ || layer.weight.requires_grad());
}

std::optional<std::size_t> Fp8Layers::find(const Tensor& weight) {
  guard_recording();
  const auto found = index_of_.find(&TensorImpl::of(weight));
  return found != index_of_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace halftone::detail
