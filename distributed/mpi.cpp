// Collectives between CPU ranks.
#include <mpi.h>

#include <atomic>
#include <climits>
#include <thread>

#include "core/base/check.h"
#include "core/kernels/half.h"
#include "distributed/transport.h"

namespace halftone::detail {
namespace {

void check(int status) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail("MPI", "{}", text);
}

void start_mpi() {
  // The watchdog's thread never calls MPI.
  int provided = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
  check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI's signature.
void add_bfloat16(void* addends, void* sums, int* count, MPI_Datatype* /*type*/) {
  for (int i = 0; i < *count; ++i) {
    BFloat16& sum = static_cast<BFloat16*>(sums)[i];
    sum = from_float<BFloat16>(to_float(sum) + to_float(static_cast<const BFloat16*>(addends)[i]));
  }
}

MPI_Op sum_of(DType dtype) {
  if (dtype != DType::BFloat16) return MPI_SUM;
  static MPI_Op made = MPI_OP_NULL;
  if (made == MPI_OP_NULL) check(MPI_Op_create(add_bfloat16, 1, &made));
  return made;
}

MPI_Datatype type_of(DType dtype) {
  if (dtype == DType::Float32) return MPI_FLOAT;
  if (dtype == DType::Int64) return MPI_INT64_T;
  if (dtype == DType::Int32) return MPI_INT32_T;
  return is_half(dtype) ? MPI_UINT16_T : MPI_UINT8_T;
}

class MpiTransport : public Transport {
 public:
  explicit MpiTransport(MPI_Comm ranks) : ranks_(ranks) {}

  void run(const Collective& call, std::span<const Message> messages, GpuStream /*stream*/) override {
    if (call.count > INT_MAX) fail(call.text, "MPI takes at most {} elements", INT_MAX);
    // Without blocking, since nothing could interrupt that.
    std::vector<MPI_Request> requests;
    for (const Message& message : messages) start(call, message, requests.emplace_back(MPI_REQUEST_NULL));
    for (MPI_Request& request : requests) wait_for(request);
  }

  std::unique_ptr<Transport> split(int group) override {
    MPI_Comm part = MPI_COMM_NULL;
    check(MPI_Comm_split(ranks_, group, 0, &part));
    return std::make_unique<MpiTransport>(part);
  }

  void close() override {
    if (ranks_ == MPI_COMM_WORLD) MPI_Finalize();
  }

  void abort() override { aborted_ = true; }

 private:
  void start(const Collective& call, const Message& message, MPI_Request& request) const {
    const auto& [input, output, elements] = message;
    const auto count = static_cast<int>(elements);
    MPI_Datatype type = type_of(call.dtype);
    switch (call.exchange) {
      case Exchange::Sum:
        return check(MPI_Iallreduce(input == output ? MPI_IN_PLACE : input, output, count, type, sum_of(call.dtype),
                                    ranks_, &request));
      case Exchange::Gather: return check(MPI_Iallgather(input, count, type, output, count, type, ranks_, &request));
      case Exchange::Broadcast: return check(MPI_Ibcast(output, count, type, call.root, ranks_, &request));
    }
  }

  void wait_for(MPI_Request& request) const {
    // Ranks may outnumber the cores, and then the one that is late needs this one's.
    constexpr int64_t kTriesBeforeSleeping = 2000;
    for (int64_t tries = 0; !aborted_; ++tries) {
      int is_done = 0;
      check(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE));
      if (is_done != 0) return;
      tries < kTriesBeforeSleeping ? std::this_thread::yield()
                                   : std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

  MPI_Comm ranks_;
  std::atomic<bool> aborted_ = false;
};

}  // namespace

std::unique_ptr<Transport> connect_mpi(const Placement& placement) {
  start_mpi();
  int size = 0;
  check(MPI_Comm_size(MPI_COMM_WORLD, &size));
  if (size != placement.size) {
    fail("MPI", "the launcher started {} ranks, but MPI sees {}. Under Slurm, use srun --mpi=pmix", placement.size,
         size);
  }
  return std::make_unique<MpiTransport>(MPI_COMM_WORLD);
}

void broadcast_once_through_mpi(std::span<char> bytes) {
  start_mpi();
  check(MPI_Bcast(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, 0, MPI_COMM_WORLD));
  check(MPI_Finalize());
}

}  // namespace halftone::detail
