#pragma once

#include <halftone/core/dtype.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "core/device/memory.h"
#include "core/tensor/attachments.h"

namespace halftone::detail {

class Pending;

/// The bytes that a tensor may touch: [begin, end), and of those only the first `width` of every `pitch`, if the
/// pitch is not 0. That keeps channel slices of one channels-last buffer apart.
struct Region {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t pitch = 0;
  std::int64_t width = 0;

  bool overlaps(const Region& other) const;
  bool covers(const Region& other) const;
};

/// What a storage is for, as the memory report tells them apart. Only some are marked; it infers the rest.
enum class Use : std::uint8_t {
  Weights,
  HalfCopies,
  Masters,
  Gradients,
  OptimizerState,
  Inputs,
  Activations,
  ActivationGradients,
  Workspace,
  Other,
};

/// What a storage's values were computed from, as bits. A launch passes those of what it reads on to what it writes.
enum Origin : std::uint8_t {
  kFromParameters = 1,
  kFromMixedPrecision = 2,  ///< A model whose cast table takes exponentials in FP32.
  kFromGradient = 4,        ///< A gradient that the user has read.
};

/// A segment is one forward pass of a module whose activations are recomputed (Module::set_checkpointed). This numbers
/// the outermost one that the thread is in, and is 0 outside any.
std::uint64_t& current_segment();

/// The bytes behind a tensor and its views. Memory comes with the first launch that declares it. A storage that is
/// born and dies inside a recording never gets any: the plan gives it a place in the arena.
///
/// Any thread may call the methods. The bytes themselves are guarded by a Claim.
class Storage {
 public:
  Storage(Device device, std::int64_t bytes) : device_(device), bytes_(bytes) {}
  /// Over another library's memory, which `release` gives back.
  Storage(Device device, char* data, std::int64_t bytes, std::function<void()> release)
      : is_exported(true), device_(device), bytes_(bytes), data_(data), release_(std::move(release)) {}
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  Device device() const { return device_; }
  std::int64_t bytes() const { return bytes_; }
  /// What current_segment() was when this storage was made.
  std::uint64_t segment() const { return segment_; }
  char* data() const { return data_; }
  /// Allocates, unless that is done. `op` is named if memory runs out.
  void allocate(std::string_view op);
  /// Call this before queueing work on the bytes. See StreamUses::begin().
  void order_after_other_threads(Access access);

  /// A clock that every write advances.
  static std::uint64_t now();
  void note_write(const Region& region);
  bool written_since(std::uint64_t time, const Region& region) const;
  void forget_writes();

  /// What will compute these bytes, if that has not finished yet.
  std::shared_ptr<Pending> pending() const;
  void set_pending(std::shared_ptr<Pending> pending);
  // The readers are the pending values that must be computed before these bytes change.
  void add_reader(const std::shared_ptr<Pending>& reader);
  /// Removes and returns the newest that is still alive, or null.
  std::shared_ptr<Pending> take_reader();

  Atomic<Use> use = Use::Other;
  std::atomic<std::uint8_t> origins = 0;
  /// Another library can reach these bytes unseen, so no value may wait to read them.
  Atomic<bool> is_exported = false;
  /// The tensors that are a view which the user has made of these bytes, or the base of one. See note_view().
  std::atomic<int> aliases = 0;
  Atomic<bool> is_state_copy = false;  ///< A state_dict() returned it.
  /// It is a state copy that the user has written, and nothing has used since. If it ends so, they meant the original.
  Atomic<bool> has_unused_edit = false;
  // These three are set before any other thread can see the storage.
  /// Writes only fill bytes that nothing reads yet, so the readers can stay pending.
  bool is_append_only = false;
  /// Threads that write it at the same time wait for each other, where they would otherwise be refused.
  bool takes_turns = false;
  bool holds_fp8 = false;  ///< For the memory report.
  Attachments attachments;

 private:
  struct Write {
    Region region;
    std::uint64_t time;
  };

  Device device_;
  std::int64_t bytes_;
  std::uint64_t segment_ = current_segment();
  Atomic<char*> data_;
  std::function<void()> release_;

  mutable std::mutex mutex_;  ///< For all that follows.
  std::vector<Write> writes_;
  std::shared_ptr<Pending> pending_;
  std::vector<std::weak_ptr<Pending>> readers_;
  StreamUses uses_;
};

}  // namespace halftone::detail
