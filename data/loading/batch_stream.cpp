#include "data/loading/batch_stream.h"

#include <halftone/core/launch.h>
#include <halftone/core/ops.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "core/base/check.h"
#include "core/base/parallel.h"
#include "core/launch/recorder.h"

namespace halftone::detail {

struct BatchJob {
  /// What one sample's thread leaves outside the buffer.
  struct Outcome {
    std::exception_ptr error;
    std::optional<EncodedImage> encoded;
    // A payload that ends past the buffer's capacity. Only the fetching thread may allocate pinned memory.
    int64_t overflow_offset = 0;
    std::vector<std::uint8_t> overflow;
  };

  int64_t epoch = 0;
  int64_t index = 0;
  std::vector<int64_t> samples;
  int64_t record_bytes = 0;
  std::vector<Outcome> outcomes;
  std::atomic<int64_t> block_bytes = 0;
  std::atomic<int64_t> decoded_bytes = 0;
  std::size_t started = 0;
  std::size_t finished = 0;

  // The device reads these until `uploaded`.
  std::vector<EncodedImage> encoded;
  std::shared_ptr<std::uint8_t[]> buffer;
  int64_t capacity = 0;
  std::optional<gpu::Event> uploaded;

  Uploaded target;
  /// Valid from send() to receive(). It comes last, since destroying it waits for the thread that uses the rest.
  std::future<std::exception_ptr> sending;
};

namespace {

/// A buffer rests for so many fetches. Its upload is then over, unless the host is several steps ahead of the device.
constexpr std::size_t kRestingBuffers = 2;

/// More would only hold pinned memory: so many decode images faster than a GPU trains on them.
constexpr int kMostThreads = 32;

int reading_threads() { return std::min(thread_count(), kMostThreads); }

/// Sizes vary from batch to batch, and allocating pinned memory stalls the device.
int64_t with_headroom(int64_t bytes) { return bytes + bytes / 4 + 1; }

int64_t aligned(int64_t bytes, int64_t alignment = 16) { return ceil_div(bytes, alignment) * alignment; }

std::exception_ptr first_error(const BatchJob& job) {
  for (const BatchJob::Outcome& outcome : job.outcomes) {
    if (outcome.error) return outcome.error;
  }
  return nullptr;
}

}  // namespace

int64_t SampleSlot::sample() const { return job_.samples[place_]; }
int64_t SampleSlot::epoch() const { return job_.epoch; }

std::span<std::uint8_t> SampleSlot::record() const {
  return {job_.buffer.get() + place_ * job_.record_bytes, static_cast<std::size_t>(job_.record_bytes)};
}

SampleSlot::Payload SampleSlot::claim(int64_t bytes) const {
  const int64_t offset = job_.block_bytes.fetch_add(aligned(bytes));
  if (offset + aligned(bytes) <= job_.capacity) return {offset, std::span(job_.buffer.get() + offset, bytes)};
  BatchJob::Outcome& outcome = job_.outcomes[place_];
  outcome.overflow_offset = offset;
  outcome.overflow.resize(bytes);
  return {offset, outcome.overflow};
}

int64_t SampleSlot::decode_on_device(EncodedImage image) const {
  image.offset = job_.decoded_bytes.fetch_add(aligned(image.shape.bytes(), 256));
  return job_.outcomes[place_].encoded.emplace(std::move(image)).offset;
}

BatchStream::BatchStream(SampleReader reader, Device device, std::unique_ptr<DeviceJpegDecoder> decoder)
    : reader_(std::move(reader)), device_(device), decoder_(std::move(decoder)) {}

BatchStream::~BatchStream() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  work_added_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  // Freeing a pinned buffer waits for the uploads, which the decoder and the targets must outlive.
  jobs_.clear();
  spare_.clear();
}

Uploaded BatchStream::fetch(BatchOrder& order, int64_t epoch, int64_t index) {
  if (Recorder::active() != nullptr)
    fail(order.loader(), "a captured step would repeat one batch for ever. Give it the batch as its arguments");
  while (std::ssize(threads_) < reading_threads()) threads_.emplace_back([this] { work(); });
  // Only this thread adds and removes jobs, so it may read the list without the lock.
  while (!jobs_.empty() && (jobs_.front()->epoch != epoch || jobs_.front()->index != index)) {
    BatchJob& skipped = *spare_.emplace_front(take_first_job(false));
    if (skipped.sending.valid()) receive(skipped);
  }
  if (jobs_.empty()) add_job(epoch, index, order.samples(epoch, index));

  const int64_t batch_size = std::max<int64_t>(std::ssize(jobs_.front()->samples), 1);
  const int64_t ahead = std::max<int64_t>(ceil_div<int64_t>(2 * reading_threads(), batch_size), 2);
  const int64_t batches = order.batches();
  // A loader that does not shuffle is for scoring, and its next epoch is far off if it comes at all.
  const int64_t end = std::min(index + 1 + ahead, (order.shuffles() ? 2 : 1) * batches);
  for (int64_t next = index + std::ssize(jobs_); next < end; ++next)
    add_job(epoch + next / batches, next % batches, order.samples(epoch + next / batches, next % batches));

  BatchJob& job = *spare_.emplace_back(take_first_job(true));
  if (const std::exception_ptr error = first_error(job)) std::rethrow_exception(error);
  if (!job.sending.valid()) send(job, std::launch::deferred);
  if (const std::exception_ptr error = receive(job)) std::rethrow_exception(error);
  // A decoder keeps its caller for a third of a step. On this thread that would leave the GPU idle in a loop that
  // reads each step's loss.
  if (decoder_ && is_next_job_read() && !first_error(*jobs_.front())) send(*jobs_.front(), std::launch::async);
  return std::exchange(job.target, {});
}

bool BatchStream::is_next_job_read() {
  const std::scoped_lock lock(mutex_);
  return !jobs_.empty() && jobs_.front()->finished == jobs_.front()->samples.size();
}

void BatchStream::work() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const auto open =
        std::find_if(jobs_.begin(), jobs_.end(), [](const auto& job) { return job->started < job->samples.size(); });
    if (open == jobs_.end()) {
      work_added_.wait(lock);
      continue;
    }
    BatchJob& job = **open;
    // A large batch is usually of small samples, for which taking the lock would be most of the work.
    const std::size_t count = std::min(job.samples.size() / 64 + 1, job.samples.size() - job.started);
    const std::size_t first = std::exchange(job.started, job.started + count);
    lock.unlock();
    for (std::size_t place = first; place < first + count; ++place) {
      try {
        reader_.read({job, place});
      } catch (...) {
        job.outcomes[place].error = std::current_exception();
      }
    }
    lock.lock();
    job.finished += count;
    if (job.finished == job.samples.size()) job_finished_.notify_one();
  }
}

void BatchStream::add_job(int64_t epoch, int64_t index, std::vector<int64_t> samples) {
  auto job = std::make_unique<BatchJob>();
  if (spare_.size() >= kRestingBuffers) {
    BatchJob& old = *spare_.front();
    if (old.uploaded) old.uploaded->wait();
    job->buffer = std::move(old.buffer);
    job->capacity = old.capacity;
    spare_.pop_front();
  }
  job->epoch = epoch;
  job->index = index;
  job->record_bytes = reader_.record_bytes;
  job->outcomes.resize(samples.size());
  job->block_bytes = aligned(std::ssize(samples) * reader_.record_bytes);
  job->samples = std::move(samples);
  make_room(*job, std::max<int64_t>(job->block_bytes, largest_block_));
  const std::scoped_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  work_added_.notify_all();
}

std::unique_ptr<BatchJob> BatchStream::take_first_job(bool needed) {
  std::unique_lock lock(mutex_);
  BatchJob& job = *jobs_.front();
  if (!needed) job.finished += job.samples.size() - std::exchange(job.started, job.samples.size());
  job_finished_.wait(lock, [&job] { return job.finished == job.samples.size(); });
  std::unique_ptr<BatchJob> taken = std::move(jobs_.front());
  jobs_.pop_front();
  return taken;
}

void BatchStream::make_room(BatchJob& job, int64_t bytes) const {
  if (job.buffer && job.capacity >= bytes) return;
  const int64_t capacity = with_headroom(bytes);
  job.buffer = device_ == Device::CUDA ? gpu::allocate_pinned(capacity)
                                       : std::shared_ptr<std::uint8_t[]>(new std::uint8_t[capacity]);
  job.capacity = capacity;
}

void BatchStream::gather_overflow(BatchJob& job) {
  largest_block_ = std::max<int64_t>(largest_block_, job.block_bytes);
  if (const int64_t filled = job.capacity; job.block_bytes > filled) {
    const std::shared_ptr<std::uint8_t[]> small = job.buffer;
    make_room(job, largest_block_);
    std::copy_n(small.get(), filled, job.buffer.get());
    for (const BatchJob::Outcome& outcome : job.outcomes)
      std::ranges::copy(outcome.overflow, job.buffer.get() + outcome.overflow_offset);
  }
}

void BatchStream::send(BatchJob& job, std::launch policy) {
  gather_overflow(job);
  for (BatchJob::Outcome& outcome : std::exchange(job.outcomes, {})) {
    if (outcome.encoded) job.encoded.push_back(std::move(*outcome.encoded));
  }
  Uploaded& target = targets_[uploads_++ % targets_.size()];
  target.count = std::ssize(job.samples);
  bool is_new = false;
  const auto reserve = [&](Tensor& tensor, int64_t bytes) {
    if (tensor.defined() && tensor.numel() >= bytes) return;
    tensor = empty({with_headroom(bytes)}, {.dtype = DType::UInt8, .device = device_});
    is_new = true;
  };
  reserve(target.block, job.block_bytes);
  reserve(target.decoded, job.decoded_bytes);
  job.target = target;
  // This runs at once, since fetch() refuses to be captured.
  launch("upload_batch", {}, {target.block, target.decoded}, [&](const LaunchContext& context) {
    std::optional<gpu::Event> is_free;
    if (device_ == Device::CUDA) is_free = end_of_reads(static_cast<GpuStream>(context.stream), is_new);
    job.sending = std::async(policy, [this, &job, is_free, block = context.writes[0], pixels = context.writes[1]] {
      GpuStream stream = is_free ? gpu::upload_stream() : nullptr;
      if (is_free) is_free->hold_back(stream);
      copy_bytes(block, job.buffer.get(), job.block_bytes, stream);
      std::exception_ptr error;
      try {
        if (decoder_) decoder_->decode(job.encoded, static_cast<std::uint8_t*>(pixels), stream);
      } catch (const Error&) {
        // What is queued already must still be waited for.
        error = std::current_exception();
      }
      if (is_free) job.uploaded.emplace(stream);
      return error;
    });
  });
}

gpu::Event BatchStream::end_of_reads(GpuStream main, bool is_new) {
  // The target's last readers were queued before the previous fetch, so the copy need not wait for the step that
  // came after that. New memory is ours only from this point of the main stream on, and so is memory that another
  // thread read last. With a decoder, a batch is sent one fetch early, and those readers may be the latest.
  if (std::exchange(previous_stream_, main) != main) fetches_on_stream_ = 0;
  const bool was_read_earlier = !decoder_ && !is_new && fetches_on_stream_++ >= targets_.size();
  const gpu::Event now(main);
  const std::optional<gpu::Event> previous = std::exchange(previous_fetch_, now);
  return was_read_earlier ? previous.value_or(now) : now;
}

std::exception_ptr BatchStream::receive(BatchJob& job) {
  const std::exception_ptr error = job.sending.get();
  if (job.uploaded) job.uploaded->hold_back(gpu::stream(StreamId::Main));
  return error;
}

}  // namespace halftone::detail
