// The one door to a device: every kernel, library call and copy is declared here, then run or recorded.
#pragma once

#include <halftone/core/tensor.h>

#include <optional>
#include <span>

#include "core/base/portable.h"
#include "core/tensor/claim.h"

namespace halftone::detail {

// This file's variables are the calling thread's own.

StreamId& current_stream();

/// While this is set, a plan runs the launches as soon as their inputs are ready, and not where they were recorded.
bool& launching_early();

/// Whether a plan may run a launch again in place of keeping its result, the cheapest kind first.
enum class Repeat : std::uint8_t { Activation, Convolution, OnlyInSegment };

/// True while the tape is being walked.
bool& in_backward();

struct Binding {
  std::span<void* const> pointers;  ///< In the order declared.
  Device device;
  GpuStream stream;
};

struct Collective;
namespace fusion {
struct Description;
}  // namespace fusion

struct LaunchRecord {
  std::string name;
  std::string layer;
  std::string route;  ///< What autotuning chose for it, for the profile.
  StreamId stream = StreamId::Main;
  Repeat repeat = Repeat::OnlyInSegment;
  bool in_backward = false;
  bool early = false;
  /// Its blocks wait for each other, as a collective's do for other ranks. Side by side, each kernel could hold the
  /// multiprocessors that the other needs, so a plan keeps them apart.
  bool needs_all_blocks_running = false;
  std::shared_ptr<Collective> collective;  ///< Null for other launches.
  /// What it computes, if it can be fused. Launches that compute it together share it.
  std::shared_ptr<const fusion::Description> description;
  /// Two of the declared tensors, by position, that may share their memory: they have one type and layout, and no
  /// element of the input is read after the result's has been written.
  struct Overwrite {
    std::size_t input;
    std::size_t result;
  };
  std::optional<Overwrite> overwrite;
  Device device = Device::CPU;
  double flops = 0;                   ///< Those of FP8 operands count half, as FP16 ones.
  DType arithmetic = DType::Float32;  ///< That of the FLOPs: half if any operand is.
  int64_t bytes = 0;                  ///< That it reads and writes.
  std::function<void(const Binding&)> function;
};

struct Declared {
  std::shared_ptr<Storage> storage;
  Region region;
  Access access;
  Tensor tensor;
};

/// While one is active, launches are handed to it. They neither run nor are recorded, and nothing pending is computed.
class LaunchCollector {
 public:
  static LaunchCollector*& active();
  virtual ~LaunchCollector() = default;
  virtual void add(LaunchRecord record, const std::vector<Declared>& declared) = 0;
};

/// Every rank must run its collectives in the same order, so only one thread at a time may queue them.
inline Claim::Item claim_on_collectives() {
  static const char job = 0;
  return {&job, Access::Write, "the job's collectives"};
}

class LaunchBuilder {
 public:
  explicit LaunchBuilder(std::string_view name) { record_.name = name; }

  /// Throws if the tensor is on another device than those before it.
  void declare(const Tensor& tensor, Access access);
  /// The CPU end of a transfer to or from the GPU.
  void declare_host_side(const Tensor& tensor, Access access);
  LaunchRecord& record() { return record_; }
  /// Computes the pending values that the launch depends on or would disturb, then runs or records it.
  void submit(std::function<void(const Binding&)> function);

 private:
  LaunchRecord record_;
  std::vector<Declared> declared_;
  bool has_device_ = false;
};

/// Runs a launch's function, and names it in any error that the device reports.
void execute(const LaunchRecord& record, std::span<void* const> pointers, StreamId stream = StreamId::Main);

}  // namespace halftone::detail
