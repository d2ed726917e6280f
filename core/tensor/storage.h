#pragma once

#include <halftone/core/dtype.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace halftone::detail {

class Pending;
struct JoinedSeries;

/// Every allocation starts on such a boundary, in the arena too.
constexpr std::int64_t kStorageAlignment = 256;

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

/// Numbers the running forward pass of the outermost checkpointed module; 0 outside any.
std::uint64_t& current_segment();

/// The bytes behind a tensor and its views. Memory comes with the first launch that declares it. A storage that is
/// born and dies inside a recording never gets any: the plan gives it a place in the arena.
class Storage {
 public:
  Storage(Device device, std::int64_t bytes) : device_(device), bytes_(bytes) {}
  /// Over another library's memory, which `release` gives back.
  Storage(Device device, char* data, std::int64_t bytes, std::function<void()> release)
      : is_shared(true), device_(device), bytes_(bytes), data_(data), release_(std::move(release)) {}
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

  /// A clock that every write advances.
  static std::uint64_t now();
  void note_write(const Region& region);
  bool written_since(std::uint64_t time, const Region& region) const;
  void forget_writes() { writes_.clear(); }

  Use use = Use::Other;
  /// Another library can reach these bytes unseen, so no value may wait to read them.
  bool is_shared = false;
  /// It holds a softmax's result.
  bool holds_probabilities = false;
  /// The concatenations whose last part this has been.
  std::shared_ptr<JoinedSeries> ends_series;
  /// What will compute these bytes, if that has not happened yet.
  std::shared_ptr<Pending> pending;
  /// The pending values that must be computed before these bytes change.
  std::vector<std::weak_ptr<Pending>> readers;

 private:
  struct Write {
    Region region;
    std::uint64_t time;
  };

  Device device_;
  std::int64_t bytes_;
  std::uint64_t segment_ = current_segment();
  char* data_ = nullptr;
  std::function<void()> release_;
  std::vector<Write> writes_;
};

}  // namespace halftone::detail
