// Decodes batches of frames ahead of their use, and uploads them beside the running step.
#pragma once

#include <halftone/core/tensor.h>

#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "core/device/gpu.h"
#include "data/loading/frame_cache.h"

namespace halftone::detail {

/// Its threads only fill host memory. Tensors and the GPU are left to the thread that calls it.
class FrameStream {
 public:
  using Samples = std::vector<int64_t>;

  FrameStream(std::shared_ptr<const Frames> source, std::optional<int64_t> cache_bytes, Device device);
  ~FrameStream();
  FrameStream(const FrameStream&) = delete;
  FrameStream& operator=(const FrameStream&) = delete;

  /// The batch `index` of an epoch of `batches`, and as many after it as keep all threads busy. `samples_of` takes an
  /// index that may reach into the next epoch.
  static std::vector<Samples> upcoming(int64_t index, int64_t batches, int64_t batch_size, bool is_shuffled,
                                       const std::function<Samples(int64_t)>& samples_of);

  /// The frames of the first batch, one after another, on the device. Launches that read them must be queued before
  /// the next call. The other batches are those expected next; a wrong guess costs only time.
  Tensor fetch(const std::vector<Samples>& batches);

 private:
  struct HostBuffer {
    std::shared_ptr<std::uint8_t[]> bytes;
    int64_t capacity = 0;
    std::optional<gpu::Event> uploaded;
  };
  struct Job {
    Samples samples;
    std::vector<int64_t> offsets;  ///< Of each frame, and of the end.
    HostBuffer buffer;
    std::vector<std::exception_ptr> errors;
    std::size_t started = 0;
    std::size_t finished = 0;
  };

  void work();
  void add_job(const Samples& samples);
  /// Waits until no thread writes to it. Unless it is `needed`, the frames that none has begun are left out.
  std::unique_ptr<Job> take_first_job(bool needed);
  HostBuffer take_buffer(int64_t bytes);
  Tensor upload(HostBuffer& buffer, int64_t bytes);

  FrameCache cache_;
  Device device_;
  std::deque<HostBuffer> spare_;   ///< The longest unused first.
  std::array<Tensor, 2> targets_;  ///< One is filled while the other is read.
  std::size_t uploads_ = 0;
  std::optional<gpu::Event> previous_fetch_;  ///< In the main stream.
  GpuStream previous_stream_ = nullptr;
  std::size_t fetches_on_stream_ = 0;  ///< In a row. The loader may be handed to another thread.

  std::mutex mutex_;  ///< For the two members below, and the jobs' counts.
  std::deque<std::unique_ptr<Job>> jobs_;
  bool stopping_ = false;
  std::condition_variable work_added_;
  std::condition_variable frame_finished_;
  std::vector<std::thread> threads_;
};

}  // namespace halftone::detail
