// The pipeline behind every loader: threads read the coming batches' samples into host memory, and each batch is
// uploaded, and its JPEGs are decoded, beside the step before it.
//
// A batch is one block of bytes. It starts with a record of fixed size for each sample, in order. Payloads of any size
// follow in whatever order the threads claim them, so a record says where its payload is.
#pragma once

#include <halftone/core/tensor.h>

#include <array>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <thread>

#include "core/device/gpu.h"
#include "data/codecs/device_jpeg.h"
#include "data/loading/sampler.h"

namespace halftone::detail {

struct BatchJob;

/// Where one sample is read to.
class SampleSlot {
 public:
  struct Payload {
    int64_t offset;  ///< In the batch's block. A multiple of 16.
    std::span<std::uint8_t> bytes;
  };

  SampleSlot(BatchJob& job, std::size_t place) : job_(job), place_(place) {}

  int64_t sample() const;
  int64_t epoch() const;
  std::span<std::uint8_t> record() const;
  template <class Record>
  void store(const Record& value) const {
    std::memcpy(record().data(), &value, sizeof(value));
  }
  // At most one of these, once.
  Payload claim(int64_t bytes) const;
  /// For a stream with a decoder. Returns the offset of the image's pixels in Uploaded::decoded.
  int64_t decode_on_device(EncodedImage image) const;

 private:
  BatchJob& job_;
  std::size_t place_;
};

struct SampleReader {
  int64_t record_bytes = 0;
  /// Several threads call it at once. What it throws reaches whoever fetches the batch.
  std::function<void(const SampleSlot&)> read;
};

/// A batch on the device. The tensors are UInt8, and may be longer than what they hold. Launches that read them must be
/// queued before the next fetch.
struct Uploaded {
  int64_t count = 0;  ///< Of samples.
  Tensor block{};
  Tensor decoded{};
};

/// Its threads fill host memory, and drive the decoder. Tensors are left to the thread that calls it.
class BatchStream {
 public:
  BatchStream(SampleReader reader, Device device, std::unique_ptr<DeviceJpegDecoder> decoder = nullptr);
  ~BatchStream();
  BatchStream(const BatchStream&) = delete;
  BatchStream& operator=(const BatchStream&) = delete;

  /// It starts on the batches that follow this one. If another is fetched next, that costs only time.
  Uploaded fetch(BatchOrder& order, int64_t epoch, int64_t index);

 private:
  void work();
  void add_job(int64_t epoch, int64_t index, std::vector<int64_t> samples);
  /// Waits until no thread writes to it. Unless it is `needed`, the samples that none has begun are left out.
  std::unique_ptr<BatchJob> take_first_job(bool needed);
  void make_room(BatchJob& job, int64_t bytes) const;
  /// Moves the payloads that did not fit into a larger buffer.
  void gather_overflow(BatchJob& job);
  bool is_next_job_read();
  /// Gives a job that has been read its target, which it fills on another thread or in receive().
  void send(BatchJob& job, std::launch policy);
  /// Makes the main stream wait for the job's target. Returns the decoder's error.
  static std::exception_ptr receive(BatchJob& job);
  /// When the next target may be overwritten.
  gpu::Event end_of_reads(GpuStream main, bool is_new);

  SampleReader reader_;
  Device device_;
  int64_t largest_block_ = 0;
  std::deque<std::unique_ptr<BatchJob>> spare_;  ///< For their buffers. The longest unused first.
  std::unique_ptr<DeviceJpegDecoder> decoder_;
  std::array<Uploaded, 2> targets_;  ///< One is filled while the other is read.
  std::size_t uploads_ = 0;
  std::optional<gpu::Event> previous_fetch_;  ///< In the main stream.
  GpuStream previous_stream_ = nullptr;
  std::size_t fetches_on_stream_ = 0;  ///< In a row. The loader may be handed to another thread.

  std::mutex mutex_;  ///< For the two members below, and the jobs' counts.
  std::deque<std::unique_ptr<BatchJob>> jobs_;
  bool stopping_ = false;
  std::condition_variable work_added_;
  std::condition_variable job_finished_;
  std::vector<std::thread> threads_;
};

}  // namespace halftone::detail
