#include "distributed/buckets.h"

#include <halftone/core/ops.h>

#include <set>

#include "core/autograd/tape.h"
#include "core/launch/list_launch.h"
#include "core/launch/recorder.h"
#include "core/tensor/layout.h"
#include "distributed/kernels.h"

namespace halftone::detail {
namespace {

/// A dense tensor's place in a buffer.
struct Slot {
  Tensor values;  ///< Undefined for zeros.
  int64_t offset = 0;
  int64_t length = 0;  ///< Whole packs.
};

struct Layout {
  std::vector<Slot> slots;
  int64_t length = 0;

  void add(const Tensor& values, int64_t elements) {
    slots.push_back({values, length, ceil_div<int64_t>(elements, kPack) * kPack});
    length += slots.back().length;
  }
};

Tensor pack(std::string_view name, const Layout& layout, float factor, DType dtype, Device device) {
  Tensor buffer = new_contiguous({layout.length}, dtype, device);
  int64_t done = 0;
  launch_over<PackTensors>(
      name, layout.slots,
      [&](auto& launch) {
        launch->factor = factor;
        launch.write(launch->buffer, buffer.slice(0, done, layout.length));
      },
      [&](auto& launch, const Slot& slot) {
        PackedTensor& entry = launch->append(slot.length / kPack);
        entry.elements = slot.values.defined() ? slot.values.numel() : 0;
        launch.read(entry.values, slot.values);
        done += slot.length;
      });
  return buffer;
}

/// Each slot's tensor is filled from that slot in as many of the rows as it takes.
void unpack(std::string_view name, const Tensor& rows, int64_t row_length, const std::vector<Slot>& slots) {
  launch_over<UnpackTensors>(
      name, slots,
      [&](auto& launch) {
        launch->row_length = row_length;
        launch.read(launch->rows, rows);
      },
      [](auto& launch, const Slot& slot) {
        UnpackedTensor& entry = launch->append(ceil_div<int64_t>(slot.values.numel(), kPack));
        entry = {{}, slot.values.numel(), slot.length, slot.offset};
        launch.write(entry.values, slot.values);
      });
}

/// Divides first, so that no sum is larger than its largest term.
Tensor average(Communicator& ranks, std::string_view purpose, const Layout& layout, DType dtype, bool overlaps) {
  const ScopedValue early(launching_early(), overlaps);
  Tensor buffer = pack("pack_bucket", layout, 1.0F / static_cast<float>(ranks.size), dtype, ranks.device);
  mark_use(buffer, Use::Gradients);
  const ScopedValue beside(current_stream(), StreamId::Network);
  sum_over(ranks, purpose, buffer, buffer);
  return buffer;
}

Tensor use_flags(const std::vector<Tensor>& parameters, Device device) {
  std::vector<float> flags;
  for (const Tensor& parameter : parameters) flags.push_back(leaf_gradient(parameter).defined() ? 1 : 0);
  const RunNow constant;
  return tensor(flags, {.device = device});
}

}  // namespace

void Buckets::list_running_statistics(std::vector<Tensor>& statistics) const {
  const auto model = model_.lock();
  if (!model) return;
  model->visit([&](ModuleImpl& module, const std::string& /*prefix*/) {
    if (!module.is_norm) return;
    const auto owner = module.shared_from_this();
    const bool trains = observe(owner, module.training) && !observe(owner, module.frozen);
    if (!trains || observe(owner, module.norm_ranks) == &ranks) return;
    for (const auto& [name, buffer] : module.buffers) {
      if (is_floating(buffer.dtype())) statistics.push_back(buffer);
    }
  });
}

void Buckets::reduce_bucket(const std::vector<Tensor>& parameters, int number) const {
  Layout layout;
  for (const Tensor& parameter : parameters) layout.add(leaf_gradient(parameter), parameter.numel());
  const Tensor bucket = average(ranks, fmt::format("gradient bucket {}", number), layout,
                                options_.half_reduction ? DType::BFloat16 : DType::Float32, options_.overlap);
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Tensor& parameter = parameters[index];
    set_leaf_gradient(parameter,
                      view_of(bucket, parameter.shape(), dense_strides_like(parameter.shape(), parameter.strides()),
                              layout.slots[index].offset));
  }
}

Tensor Buckets::average_gradients(const std::vector<Tensor>& parameters) {
  std::vector<Tensor> statistics;
  std::set<const Replicas*> seen{nullptr};
  for (const Tensor& parameter : parameters) {
    if (!parameter.requires_grad()) parameter.clear_grad();
    const Replicas* replicas = replicas_of(parameter);
    if (seen.insert(replicas).second) static_cast<const Buckets*>(replicas)->list_running_statistics(statistics);
  }
  // With their statistics averaged, the ranks score alike, and rank 0's checkpoint is everyone's.
  Layout extras;
  extras.add(use_flags(parameters, ranks.device), std::ssize(parameters));
  for (const Tensor& statistic : statistics) extras.add(statistic, statistic.numel());
  const Tensor means =
      average(ranks, "parameters in use, and running statistics", extras, DType::Float32, options_.overlap);

  const int64_t capacity = options_.bucket_bytes / (options_.half_reduction ? 2 : 4);
  std::vector<Tensor> bucket;
  int64_t elements = 0;
  int number = 0;
  for (auto parameter = parameters.rbegin(); parameter != parameters.rend(); ++parameter) {
    if (!parameter->requires_grad()) continue;
    bucket.push_back(*parameter);
    elements += parameter->numel();
    if (elements < capacity) continue;
    reduce_bucket(std::exchange(bucket, {}), ++number);
    elements = 0;
  }
  if (!bucket.empty()) reduce_bucket(bucket, ++number);

  unpack("unpack_statistics", means, extras.length, {extras.slots.begin() + 1, extras.slots.end()});
  return means.slice(0, 0, std::ssize(parameters));
}

void Buckets::share_updates(const std::vector<Tensor>& parameters) {
  for (const DType dtype : {DType::Float32, DType::Float16, DType::BFloat16}) {
    Layout parts;
    std::vector<Slot> wholes;
    for (const Tensor& parameter : parameters) {
      if (parameter.dtype() != dtype || !is_sharded(parameter)) continue;
      parts.add(own_part(parameter, parameter), part_size(parameter));
      wholes.push_back({parameter, parts.slots.back().offset, parts.slots.back().length});
    }
    if (wholes.empty()) continue;
    const Tensor rows = gather_over(ranks, "updated weights", pack("pack_weights", parts, 1, dtype, ranks.device));
    unpack("unpack_weights", rows, parts.length, wholes);
  }
}

}  // namespace halftone::detail
