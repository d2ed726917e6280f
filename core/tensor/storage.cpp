#include "core/tensor/storage.h"

#include <algorithm>

#include "core/device/gpu.h"
#include "core/device/memory.h"

namespace halftone::detail {
namespace {

std::uint64_t write_clock = 0;

}  // namespace

bool Region::overlaps(const Region& other) const {
  if (std::max(begin, other.begin) >= std::min(end, other.end)) return false;
  if (pitch == 0 || pitch != other.pitch) return true;
  const std::int64_t column = ((other.begin - begin) % pitch + pitch) % pitch;
  return column < width || column + other.width > pitch;
}

bool Region::covers(const Region& other) const {
  if (other.begin < begin || other.end > end) return false;
  return pitch == 0 || (pitch == other.pitch && (other.begin - begin) % pitch + other.width <= width);
}

std::uint64_t& current_segment() {
  static std::uint64_t number = 0;
  return number;
}

Storage::~Storage() {
  if (!release_) {
    free_bytes(device_, data_, bytes_, Pool::Cached);
    return;
  }
  // The owner knows nothing of the work that is queued on these bytes.
  if (device_ == Device::CUDA) gpu::drain();
  release_();
}

void Storage::allocate(std::string_view op) {
  if (data_ == nullptr) data_ = allocate_bytes(op, device_, bytes_, Pool::Cached);
}

std::uint64_t Storage::now() { return write_clock; }

void Storage::note_write(const Region& region) {
  holds_probabilities = false;
  // Filling a tensor row by row would grow the list without bound. Merging can only report too many writes.
  constexpr std::size_t kMostWrites = 1024;
  if (writes_.size() >= kMostWrites) writes_ = {{{0, bytes_}, writes_.back().time}};
  std::erase_if(writes_, [&](const Write& write) { return region.covers(write.region); });
  writes_.push_back({region, ++write_clock});
}

bool Storage::written_since(std::uint64_t time, const Region& region) const {
  return std::any_of(writes_.begin(), writes_.end(),
                     [&](const Write& write) { return write.time > time && write.region.overlaps(region); });
}

}  // namespace halftone::detail
