// Collectives between GPUs.
#include <nccl.h>

#include <cstdlib>
#include <mutex>

#include "core/base/check.h"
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

ncclResult_t queue(const Collective& call, const Message& message, ncclComm_t ranks, GpuStream stream) {
  const auto& [input, output, count] = message;
  const int64_t bytes = count * size_of(call.dtype);
  const ncclDataType_t floating = call.dtype == DType::Float32 ? ncclFloat32 : ncclBfloat16;
  switch (call.exchange) {
    case Exchange::Sum:
      return ncclAllReduce(input, output, count, is_floating(call.dtype) ? floating : ncclInt64, ncclSum, ranks,
                           stream);
    case Exchange::Gather: return ncclAllGather(input, output, bytes, ncclUint8, ranks, stream);
    case Exchange::Broadcast: return ncclBroadcast(input, output, bytes, ncclUint8, call.root, ranks, stream);
  }
  __builtin_unreachable();
}

class NcclTransport : public Transport {
 public:
  explicit NcclTransport(ncclComm_t ranks) : ranks_(ranks) {}

  void run(const Collective& call, std::span<const Message> messages, GpuStream stream) override {
    const std::lock_guard lock(mutex_);
    if (ranks_ == nullptr) return;
    // A group is launched as one kernel. It must be ended even after an error.
    check(ncclGroupStart());
    ncclResult_t status = ncclSuccess;
    for (const Message& message : messages) {
      if (status == ncclSuccess) status = queue(call, message, ranks_, stream);
    }
    const ncclResult_t ended = ncclGroupEnd();
    check(status != ncclSuccess ? status : ended);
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

void configure_nccl(const Placement& placement) {
  // NCCL takes the thread's current GPU, which this selects.
  gpu::stream();
  // A rank records its step again whenever its own shapes change, while the others replay theirs. So queueing or
  // capturing a collective must need nothing of the other ranks, as connecting on first use and registering buffers
  // would. On NVSwitch, NCCL 2.19 to 2.23 ask the other ranks even about buffers that nobody has registered.
  set_unless_given("NCCL_RUNTIME_CONNECT", "0");
  set_unless_given("NCCL_GRAPH_REGISTER", "0");
  set_unless_given("NCCL_LOCAL_REGISTER", "0");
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

std::string new_nccl_id(const Placement& placement) {
  // If NCCL saw this variable, it would ignore NCCL_SOCKET_IFNAME, and want an interface in that address's subnet.
  unsetenv("NCCL_COMM_ID");
  ncclUniqueId id{};
  if (placement.rank == 0) check(ncclGetUniqueId(&id));
  return {id.internal, sizeof(id.internal)};
}

std::unique_ptr<Transport> connect_nccl(const Placement& placement, const std::string& id) {
  ncclUniqueId given{};
  id.copy(given.internal, sizeof(given.internal));
  ncclComm_t ranks = nullptr;
  if (const ncclResult_t status = ncclCommInitRank(&ranks, placement.size, given, placement.rank)) {
    fail("NCCL", "{}. {}. {}", ncclGetErrorString(status), ncclGetLastError(nullptr),
         advice_on_connecting(placement, gpu::device_count()));
  }
  return std::make_unique<NcclTransport>(ranks);
}

std::string advice_on_connecting(const Placement& placement, int visible_gpus) {
  std::string advice;
  if (placement.launcher == Launcher::Srun && placement.local_size > visible_gpus) {
    advice = fmt::format(
        "This machine has {0} ranks, and each sees {1} GPU(s). With --gpus-per-task or --gpu-bind, Slurm hides the "
        "other "
        "ranks' GPUs, which NCCL must reach: give srun --gpus-per-node={0} --gpu-bind=none instead. ",
        placement.local_size, visible_gpus);
  }
  if (!placement.is_on_one_machine()) {
    advice += "NCCL may have chosen a network that does not join the machines: name one in NCCL_SOCKET_IFNAME. ";
  }
  return advice + "NCCL_DEBUG=INFO shows what NCCL tried";
}

}  // namespace halftone::detail
