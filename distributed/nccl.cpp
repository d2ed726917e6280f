// Collectives between GPUs.
#include <nccl.h>

#include <cstdlib>
#include <mutex>

#include "core/base/check.h"
#include "core/build_config.h"
#include "core/device/gpu.h"
#include "distributed/transport.h"

namespace halftone::detail {
namespace {

void check(ncclResult_t status) {
  if (status != ncclSuccess) fail("NCCL", "{}. {}", ncclGetErrorString(status), ncclGetLastError(nullptr));
}

void set_unless_given(const char* name, const std::string& value) { setenv(name, value.c_str(), 0); }

/// A launcher that shows every rank all GPUs tells whether there are too few. Elsewhere each may see only its own.
bool shares_a_gpu(const Placement& placement) {
  const bool sees_all = !environment_variable("HALFTONE_LAUNCHER").empty() ||
                        (placement.launcher != Launcher::Srun && environment_variable("CUDA_VISIBLE_DEVICES").empty());
  return sees_all && placement.local_size > gpu::device_count();
}

void configure(const Placement& placement) {
  // A rank records its step again whenever its own shapes change, while the others replay theirs. So queueing or
  // capturing a collective must need nothing of the other ranks, as connecting on first use and registering a graph's
  // buffers would.
  set_unless_given("NCCL_RUNTIME_CONNECT", "0");
  set_unless_given("NCCL_GRAPH_REGISTER", "0");
  if (!shares_a_gpu(placement)) return;
  // NCCL refuses two ranks on one GPU, unless it takes them for two machines.
  set_unless_given("NCCL_HOSTID", fmt::format("halftone-rank-{}", placement.rank));
  set_unless_given("NCCL_IB_DISABLE", "1");
  if (placement.is_on_one_machine()) set_unless_given("NCCL_SOCKET_IFNAME", "lo");
  if (placement.rank == 0) {
    warn("join_job", fmt::format("{} ranks share {} GPU(s), which makes every collective take milliseconds",
                                 placement.local_size, gpu::device_count()));
  }
}

ncclUniqueId agree_on_id(const Placement& placement) {
  ncclUniqueId id{};
  if constexpr (kMpiBuilt) {
    if (placement.launcher == Launcher::Mpirun) {
      if (placement.rank == 0) check(ncclGetUniqueId(&id));
      broadcast_once_through_mpi(id.internal);
      return id;
    }
  }
  // With this variable every rank derives the same identifier by itself.
  const std::string address = rendezvous_address(placement);
  if (address.empty()) {
    fail("join_job", "the ranks do not know where to meet. Set MASTER_ADDR to rank 0's machine, and MASTER_PORT");
  }
  setenv("NCCL_COMM_ID", address.c_str(), 1);
  check(ncclGetUniqueId(&id));
  return id;
}

class NcclTransport : public Transport {
 public:
  explicit NcclTransport(ncclComm_t ranks) : ranks_(ranks) {}

  void run(const Collective& call, const void* input, void* output, GpuStream stream) override {
    const std::lock_guard lock(mutex_);
    if (ranks_ == nullptr) return;
    const int64_t bytes = call.count * size_of(call.dtype);
    const ncclDataType_t floating = call.dtype == DType::Float32 ? ncclFloat32 : ncclBfloat16;
    switch (call.exchange) {
      case Exchange::Sum:
        return check(ncclAllReduce(input, output, call.count, is_floating(call.dtype) ? floating : ncclInt64, ncclSum,
                                   ranks_, stream));
      case Exchange::Gather: return check(ncclAllGather(input, output, bytes, ncclUint8, ranks_, stream));
      case Exchange::Broadcast: return check(ncclBroadcast(input, output, bytes, ncclUint8, call.root, ranks_, stream));
    }
  }

  std::unique_ptr<Transport> split(int group) override {
    // Nothing may be outstanding on a communicator that is split.
    gpu::synchronize();
    const std::lock_guard lock(mutex_);
    ncclComm_t part = nullptr;
    if (ranks_ != nullptr) check(ncclCommSplit(ranks_, group, 0, &part, nullptr));
    return std::make_unique<NcclTransport>(part);
  }

  // Both of these wait until no graph holds one of the communicator's collectives.
  void close() override { ncclCommDestroy(release()); }
  void abort() override { ncclCommAbort(release()); }

  std::string trouble() override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    ncclResult_t status = ncclSuccess;
    if (lock && ranks_ != nullptr) ncclCommGetAsyncError(ranks_, &status);
    return status == ncclSuccess ? "" : fmt::format("NCCL reports: {}", ncclGetErrorString(status));
  }

 private:
  ncclComm_t release() {
    const std::lock_guard lock(mutex_);
    return std::exchange(ranks_, nullptr);
  }

  std::mutex mutex_;
  ncclComm_t ranks_;  ///< Null once it is closed or aborted.
};

}  // namespace

std::unique_ptr<Transport> connect_nccl(const Placement& placement) {
  // NCCL takes the thread's current GPU, which this selects.
  gpu::stream();
  configure(placement);
  ncclComm_t ranks = nullptr;
  check(ncclCommInitRank(&ranks, placement.size, agree_on_id(placement), placement.rank));
  return std::make_unique<NcclTransport>(ranks);
}

}  // namespace halftone::detail
