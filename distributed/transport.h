// The libraries that move the bytes.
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

  /// The messages travel together. MPI waits for the end, and NCCL queues on `stream`.
  virtual void run(const Collective& call, std::span<const Message> messages, GpuStream stream) = 0;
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
/// Starts MPI, gives every rank the bytes of rank 0, and ends MPI.
void broadcast_once_through_mpi(std::span<char> bytes);

/// Sets NCCL's environment, which it reads only once, so this comes first.
void configure_nccl(const Placement& placement);
/// A new id on rank 0, and as many zeros on the others. Needs no GPU.
std::string new_nccl_id(const Placement& placement);
/// With rank 0's id.
std::unique_ptr<Transport> connect_nccl(const Placement& placement, const std::string& id);

/// The likely cause if ranks that have met cannot connect through NCCL.
std::string advice_on_connecting(const Placement& placement, int visible_gpus);

}  // namespace halftone::detail
