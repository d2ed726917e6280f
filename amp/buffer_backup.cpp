#include "amp/buffer_backup.h"

#include "amp/kernels.h"
#include "core/launch/list_launch.h"
#include "core/launch/recorder.h"
#include "core/module/module_impl.h"

namespace halftone::detail {

BufferBackup::BufferBackup(const Models& models) {
  models.visit([this](const ModuleImpl& module) {
    for (const auto& [name, buffer] : module.buffers) {
      buffers_.push_back(buffer);
      bytes_ += byte_count(buffer);
      if (module.is_norm && is_floating(buffer.dtype())) running_statistics_.push_back(buffer);
    }
  });
  if (!buffers_.empty()) copy_ = new_contiguous({bytes_}, DType::UInt8, buffers_.front().device());
}

void BufferBackup::copy(const Tensor& restore_if_skipped) const {
  const bool restores = restore_if_skipped.defined();
  int64_t offset = 0;
  launch_over<CopyBuffers>(
      restores ? "restore_buffers" : "back_up_buffers", buffers_,
      [&](auto& launch) { launch.read(launch->only_if_skipped, restore_if_skipped); },
      [&](auto& launch, const Tensor& buffer) {
        const int64_t bytes = byte_count(buffer);
        const Tensor kept = copy_.slice(0, offset, offset + bytes);
        offset += bytes;
        CopiedBytes& entry = launch->append(ceil_div(bytes, CopyBuffers::kBytesPerIndex));
        entry.bytes = bytes;
        launch.read(entry.source, restores ? kept : buffer);
        launch.write(entry.target, restores ? buffer : kept);
      });
}

void BufferBackup::take() {
  if (buffers_.empty() || observe(shared_from_this(), has_copy_)) return;
  assign(shared_from_this(), has_copy_, true);
  copy({});
}

void BufferBackup::settle(const Tensor& decision) {
  if (observe(shared_from_this(), has_copy_)) copy(decision);
  drop();
}

void BufferBackup::drop() { assign(shared_from_this(), has_copy_, false); }

}  // namespace halftone::detail
