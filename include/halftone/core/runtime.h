// Settings, which hold for all threads, and random numbers.
#pragma once

#include <halftone/core/dtype.h>

#include <cstdint>
#include <functional>
#include <string>

namespace halftone {

/// False in a CPU-only build, and on a machine without a GPU or its driver.
bool cuda_available();

/// Where new tensors and modules go: the GPU if there is one, until it is set.
Device default_device();
void set_default_device(Device device);

/// Waits for the work that all threads have queued, then throws any error that a kernel found (a label out of
/// range, say). An error in the work of another thread that still runs is left to that thread.
void synchronize();

/// Restarts the random numbers of both devices. The same seed gives the same numbers on either. Once a
/// process has joined a job, each rank draws numbers of its own from that seed.
void manual_seed(std::uint64_t seed);

/// Gives the calling thread a generator of its own, so that its random numbers do not depend on what other threads
/// draw. They are those that manual_seed(seed) would give. From then on, manual_seed() and random_state_dict() in this
/// thread mean that generator. Threads that do not call this share one.
void seed_this_thread(std::uint64_t seed);

/// Lets FP32 convolutions and matrix products round their inputs to TF32 and use tensor cores. Off at first.
void set_tf32(bool enabled);

/// With fusion off every op runs at once and alone. Results differ only by rounding, and in that attention which is
/// written out stores its scores, where FP16 may overflow. On at first.
void set_fusion(bool enabled);

/// Receives each distinct warning once. Without a handler they go to standard error.
void set_warning_handler(std::function<void(const std::string&)> handler);

/// Whose kernels run convolutions on the GPU. FP32 ones and a few shapes are cuDNN's under every setting.
enum class ConvKernels : std::uint8_t {
  Auto,  ///< The faster for each shape, fusions included. The setting at first.
  Own,
  Cudnn,
};
void set_conv_kernels(ConvKernels kernels);

/// How much a captured step computes twice in order to keep less. Results are the same, bit for bit.
enum class MemoryMode : std::uint8_t {
  Fast,  ///< Cheap activations. The setting at first.
  Lean,  ///< Cheap convolutions too, for up to about a fifth more time.
};
void set_memory_mode(MemoryMode mode);

/// Makes runs from the same seed agree bit for bit on one kind of card with the same libraries: kernels are chosen by
/// rule and not by timing, and none adds in a varying order. Off at first.
void set_deterministic(bool enabled);

}  // namespace halftone
