// The libraries that move the bytes, and where their ranks meet.
#pragma once

#include <memory>
#include <span>

#include "core/base/placement.h"
#include "core/comm/collective.h"

namespace halftone::detail {

class Transport {
 public:
  Transport() = default;
  virtual ~Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;

  /// MPI waits for the end, and NCCL queues on `stream`.
  virtual void run(const Collective& call, const void* input, void* output, GpuStream stream) = 0;
  /// The ranks that give the same `group`, in their order here.
  virtual std::unique_ptr<Transport> split(int group) = 0;
  /// After the last collective. It may never return.
  virtual void close() = 0;

  // Other threads call these two.
  /// What the library has found wrong meanwhile; empty if nothing.
  virtual std::string trouble() { return {}; }
  /// Cuts the running collective short, and all later ones. It may never return.
  virtual void abort() = 0;
};

// Only a build with that library defines these.
std::unique_ptr<Transport> connect_mpi(const Placement& placement);
std::unique_ptr<Transport> connect_nccl(const Placement& placement);
/// Starts MPI, gives every rank the bytes of rank 0, and ends MPI.
void broadcast_once_through_mpi(std::span<char> bytes);

/// "HOST:PORT" where rank 0 will wait for the others, as the launcher's environment gives it. Empty if it does not.
std::string rendezvous_address(const Placement& placement);

}  // namespace halftone::detail
