// Collectives, as launches. The folder `distributed` supplies the communicators that run them.
//
// A rank runs its collectives one after another, whatever their streams and communicators, and every rank runs them in
// the same order. That is NCCL's condition for being free of deadlock, and the ranks check it: before a collective in
// eager mode, and before the first one of a plan, they compare their agendas.
#pragma once

#include <halftone/core/tensor.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/portable.h"
#include "core/base/threads.h"

namespace halftone::detail {

struct Binding;
class Communicator;

enum class Exchange : std::uint8_t { Sum, Gather, Broadcast };

/// What a rank is about to do on one communicator.
struct Agenda {
  std::uint64_t hash = 0;
  std::string text;  ///< For messages.
};

struct Collective {
  Communicator* ranks = nullptr;
  Exchange exchange = Exchange::Sum;
  DType dtype = DType::Float32;  ///< A sum's is FP32, BF16 or Int64.
  int64_t count = 0;             ///< The elements that each rank gives.
  int root = 0;
  std::string text;  ///< All that the ranks must agree on, as in "all_reduce of 4 fp32 (gradient bucket 2)".

  std::optional<Agenda> agenda{};  ///< To be compared first.
  bool is_last = true;             ///< No other follows without the host's doing.

  /// Norms with the same number, other than 0, do not depend on each other, so a plan may merge their collectives.
  std::uint64_t siblings = 0;
  /// A merged collective has several messages, which make up `count`. These are the counts of all but the last.
  std::vector<int64_t> earlier_counts{};

  int64_t last_count() const;
};

/// Sums and broadcasts may be in place.
struct Message {
  const void* input = nullptr;
  void* output = nullptr;
  int64_t count = 0;
};

/// The launch declares each message's input, unless that is its output, and then its output.
std::function<void(const Binding&)> launch_function_of(std::shared_ptr<const Collective> call);

/// Some or all of a job's ranks, numbered from 0. It lasts as long as the process.
class Communicator {
 public:
  Communicator(int own_rank, int rank_count, Device on) : rank(own_rank), size(rank_count), device(on) {}
  virtual ~Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  /// For use inside a launch.
  virtual void run(const Collective& call, std::span<const Message> messages, GpuStream stream) = 0;
  /// Once the job has failed, what the device computes is worthless. Does not wait for it.
  virtual void throw_if_failed() = 0;

  const int rank;
  const int size;
  const Device device;
};

/// All ranks; null until the process has joined a job.
Atomic<Communicator*>& world();
inline int joined_rank() { return world() != nullptr ? world()->rank : 0; }
inline int joined_size() { return world() != nullptr ? world()->size : 1; }

/// A rank's part of `count` things, as [first, end). The parts are in the ranks' order, and differ by at most one.
inline std::pair<int64_t, int64_t> share_of(int64_t count, int rank = joined_rank(), int size = joined_size()) {
  return {count * rank / size, count * (rank + 1) / size};
}

/// Goes on in `hash`, which is FNV-1a: std::hash may differ between two machines' libraries.
Agenda agenda_of(std::string_view text, std::uint64_t hash = 0xCBF29CE484222325);

// Tensors are dense, and on the communicator's device. `purpose` must be the same on all ranks, and may be empty.
/// `total` may be `part` itself.
void sum_over(Communicator& ranks, std::string_view purpose, const Tensor& part, const Tensor& total);
Tensor sum_over(Communicator& ranks, std::string_view purpose, const Tensor& part, std::uint64_t siblings = 0);
/// [ranks, elements], each row in `part`'s order in memory.
Tensor gather_over(Communicator& ranks, std::string_view purpose, const Tensor& part, std::uint64_t siblings = 0);
void broadcast_over(Communicator& ranks, std::string_view purpose, const Tensor& tensor, int root);
/// Waits for the device.
std::vector<std::string> gather_texts(Communicator& ranks, std::string_view purpose, const std::string& text);

}  // namespace halftone::detail
