#include "core/tensor/storage.h"

#include <algorithm>

#include "core/base/check.h"
#include "core/device/gpu.h"
#include "core/device/memory.h"

namespace halftone::detail {
namespace {

std::atomic<std::uint64_t> write_clock = 0;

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
  thread_local std::uint64_t number = 0;
  return number;
}

Storage::~Storage() {
  if (has_unused_edit && !is_exported) {
    warn_without_throwing("state_dict",
                          "one of its tensors was written and then dropped. They are copies, so the write changed "
                          "nothing. Pass the dict to load_state_dict(), or write into named_parameters() under NoGrad");
  }
  if (!release_) {
    free_bytes(device_, data_, bytes_, Pool::Cached, uses_);
    return;
  }
  // The owner knows nothing of the work that is queued on these bytes.
  if (device_ == Device::CUDA) gpu::drain();
  release_();
}

void Storage::allocate(std::string_view op) {
  if (data_ != nullptr) return;
  const std::scoped_lock lock(mutex_);
  if (data_ != nullptr) return;
  char* data = allocate_bytes(op, device_, bytes_, Pool::Cached);
  // The pool gives the memory to this thread's stream, from this point of it on.
  if (device_ == Device::CUDA) uses_.begin(Access::Write, false);
  data_ = data;
}

void Storage::order_after_other_threads(Access access) {
  if (has_unused_edit) has_unused_edit = false;
  if (device_ != Device::CUDA) return;
  const std::scoped_lock lock(mutex_);
  uses_.begin(access, !takes_turns);
}

std::uint64_t Storage::now() { return write_clock; }

void Storage::note_write(const Region& region) {
  const std::scoped_lock lock(mutex_);
  // Filling a tensor row by row would grow the list without bound. Merging can only report too many writes.
  constexpr std::size_t kMostWrites = 1024;
  if (writes_.size() >= kMostWrites) writes_ = {{{0, bytes_}, writes_.back().time}};
  std::erase_if(writes_, [&](const Write& write) { return region.covers(write.region); });
  writes_.push_back({region, ++write_clock});
}

bool Storage::written_since(std::uint64_t time, const Region& region) const {
  const std::scoped_lock lock(mutex_);
  return std::any_of(writes_.begin(), writes_.end(),
                     [&](const Write& write) { return write.time > time && write.region.overlaps(region); });
}

void Storage::forget_writes() {
  const std::scoped_lock lock(mutex_);
  writes_.clear();
}

std::shared_ptr<Pending> Storage::pending() const {
  const std::scoped_lock lock(mutex_);
  return pending_;
}

void Storage::set_pending(std::shared_ptr<Pending> pending) {
  const std::scoped_lock lock(mutex_);
  pending_.swap(pending);
}

void Storage::add_reader(const std::shared_ptr<Pending>& reader) {
  const std::scoped_lock lock(mutex_);
  // Dead entries go whenever the list is full. It then has room for as many again, so the cost stays linear.
  if (readers_.size() == readers_.capacity()) {
    std::erase_if(readers_, [](const auto& entry) { return entry.expired(); });
    readers_.reserve(2 * readers_.size());
  }
  readers_.push_back(reader);
}

std::shared_ptr<Pending> Storage::take_reader() {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Pending> reader;
  for (; !reader && !readers_.empty(); readers_.pop_back()) reader = readers_.back().lock();
  return reader;
}

}  // namespace halftone::detail
