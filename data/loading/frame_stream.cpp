#include "data/loading/frame_stream.h"

#include <halftone/core/launch.h>
#include <halftone/core/ops.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/parallel.h"

namespace halftone::detail {
namespace {

/// A buffer rests for so many fetches. Its upload is then over, unless the host is several steps ahead of the device.
constexpr std::size_t kRestingBuffers = 2;

/// More would only hold pinned memory: so many decode frames faster than a GPU trains on them.
constexpr int kMostThreads = 32;

int decoding_threads() { return std::min(thread_count(), kMostThreads); }

/// Sizes may vary from batch to batch, and allocating pinned memory stalls the device.
int64_t with_headroom(int64_t bytes) { return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(bytes))); }

}  // namespace

FrameStream::FrameStream(std::shared_ptr<const Frames> source, std::optional<int64_t> cache_bytes, Device device)
    : cache_(std::move(source), cache_bytes), device_(device) {}

FrameStream::~FrameStream() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  work_added_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::vector<FrameStream::Samples> FrameStream::upcoming(int64_t index, int64_t batches, int64_t batch_size,
                                                        bool is_shuffled,
                                                        const std::function<Samples(int64_t)>& samples_of) {
  const int64_t ahead =
      std::max<int64_t>(ceil_div<int64_t>(2 * decoding_threads(), std::max<int64_t>(batch_size, 1)), 2);
  // A loader that does not shuffle is for scoring, and its next epoch is far off if it comes at all.
  const int64_t end = std::min(index + 1 + ahead, (is_shuffled ? 2 : 1) * batches);
  std::vector<Samples> all;
  for (int64_t next = index; next < end; ++next) all.push_back(samples_of(next));
  return all;
}

Tensor FrameStream::fetch(const std::vector<Samples>& batches) {
  while (std::ssize(threads_) < decoding_threads()) threads_.emplace_back([this] { work(); });
  // Only this thread adds and removes jobs, so it may read the list without the lock.
  while (!jobs_.empty() && jobs_.front()->samples != batches.front()) {
    spare_.push_front(std::move(take_first_job(false)->buffer));
  }
  for (std::size_t next = jobs_.size(); next < batches.size(); ++next) add_job(batches[next]);

  const std::unique_ptr<Job> job = take_first_job(true);
  spare_.push_back(std::move(job->buffer));
  for (const std::exception_ptr& error : job->errors) {
    if (error) std::rethrow_exception(error);
  }
  return upload(spare_.back(), job->offsets.back());
}

void FrameStream::work() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const auto open =
        std::find_if(jobs_.begin(), jobs_.end(), [](const auto& job) { return job->started < job->samples.size(); });
    if (open == jobs_.end()) {
      work_added_.wait(lock);
      continue;
    }
    Job& job = **open;
    const std::size_t frame = job.started++;
    lock.unlock();
    try {
      cache_.read_frame(job.samples[frame], job.buffer.bytes.get() + job.offsets[frame]);
    } catch (...) {
      job.errors[frame] = std::current_exception();
    }
    lock.lock();
    ++job.finished;
    frame_finished_.notify_one();
  }
}

void FrameStream::add_job(const Samples& samples) {
  auto job = std::make_unique<Job>();
  job->samples = samples;
  job->errors.resize(samples.size());
  job->offsets = {0};
  for (const int64_t sample : samples)
    job->offsets.push_back(job->offsets.back() + cache_.source().frame_bytes(sample));
  job->buffer = take_buffer(job->offsets.back());
  const std::scoped_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  work_added_.notify_all();
}

std::unique_ptr<FrameStream::Job> FrameStream::take_first_job(bool needed) {
  std::unique_lock lock(mutex_);
  Job& job = *jobs_.front();
  if (!needed) job.finished += job.samples.size() - std::exchange(job.started, job.samples.size());
  frame_finished_.wait(lock, [&job] { return job.finished == job.samples.size(); });
  std::unique_ptr<Job> taken = std::move(jobs_.front());
  jobs_.pop_front();
  return taken;
}

FrameStream::HostBuffer FrameStream::take_buffer(int64_t bytes) {
  HostBuffer buffer;
  if (spare_.size() >= kRestingBuffers) {
    buffer = std::move(spare_.front());
    spare_.pop_front();
    if (buffer.uploaded) buffer.uploaded->wait();
  }
  if (!buffer.bytes || buffer.capacity < bytes) {
    buffer.capacity = with_headroom(bytes);
    buffer.bytes = device_ == Device::CUDA ? gpu::allocate_pinned(buffer.capacity)
                                           : std::shared_ptr<std::uint8_t[]>(new std::uint8_t[buffer.capacity]);
  }
  return buffer;
}

Tensor FrameStream::upload(HostBuffer& buffer, int64_t bytes) {
  Tensor& target = targets_[uploads_++ % targets_.size()];
  const bool is_new = !target.defined() || target.numel() < bytes;
  if (is_new) target = empty({with_headroom(bytes)}, {.dtype = DType::UInt8, .device = device_});
  // This runs at once, since a loader refuses to be captured.
  launch("upload_frames", {}, {target}, [&](const LaunchContext& context) {
    if (device_ == Device::CPU) return copy_bytes(context.writes[0], buffer.bytes.get(), bytes, nullptr);
    auto* main = static_cast<GpuStream>(context.stream);
    // The target's last readers were queued before the previous fetch, so the copy need not wait for the step that
    // came after that. New memory is ours only from this point of the main stream on, and so is memory that
    // another thread read last.
    if (std::exchange(previous_stream_, main) != main) fetches_on_stream_ = 0;
    const bool was_read_here = !is_new && fetches_on_stream_++ >= targets_.size();
    const gpu::Event now(main);
    (was_read_here ? previous_fetch_.value_or(now) : now).hold_back(gpu::upload_stream());
    previous_fetch_ = now;
    gpu::copy(context.writes[0], buffer.bytes.get(), bytes, gpu::upload_stream());
    buffer.uploaded.emplace(gpu::upload_stream()).hold_back(main);
  });
  return target;
}

}  // namespace halftone::detail
