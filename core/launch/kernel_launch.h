// Launching the project's own kernels. A kernel is a plain struct of arguments, of one of three kinds:
//
//   ElementKernel  has `count` and a portable operator()(index). A .cu file names it in HT_GPU_ELEMENT_KERNEL.
//   RowKernel      has `count`, `length` and a portable row(index, team), where a team of threads shares each row.
//                  A .cu file names it in HT_GPU_ROW_KERNEL.
//   any other      has cpu() and gpu(stream), defined in a .cpp and a .cu file.
//
//     Launch<Scale> launch("scale");
//     launch->count = x.numel();
//     launch.read(launch->input, x);
//     launch.write(launch->output, y);
//     launch.run();
#pragma once

#include <algorithm>
#include <cstring>

#include "core/base/parallel.h"
#include "core/build_config.h"
#include "core/device/fault.h"
#include "core/kernels/elements.h"
#include "core/kernels/generic.h"
#include "core/launch/launch_record.h"
#include "core/tensor/layout.h"

namespace halftone::detail {

template <class Kernel>
concept ElementKernel = requires(const Kernel& kernel) {
  kernel(int64_t{});
};

template <class Kernel>
concept RowKernel = requires(const Kernel& kernel) {
  kernel.row(int64_t{}, SoloTeam{});
};

template <class Kernel>
void run_on_cpu(const Kernel& kernel) {
  if constexpr (ElementKernel<Kernel> || RowKernel<Kernel>) {
    constexpr int64_t kGrain = 256;
    parallel_for(kernel.count, kGrain, [&kernel](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        if constexpr (RowKernel<Kernel>) {
          kernel.row(index, SoloTeam{});
        } else {
          kernel(index);
        }
      }
    });
  } else {
    kernel.cpu();
  }
}

template <class Kernel>
void run_on_gpu([[maybe_unused]] const Kernel& kernel, [[maybe_unused]] GpuStream stream) {
  if constexpr (!kCudaBuilt) {
    // No tensor can be on the GPU, and the kernel's GPU half is not linked.
  } else if constexpr (ElementKernel<Kernel>) {
    run_elements_on_gpu(kernel, stream);
  } else if constexpr (RowKernel<Kernel>) {
    run_rows_on_gpu(kernel, stream);
  } else {
    kernel.gpu(stream);
  }
}

/// Binds tensors to a kernel's pointer fields, which are filled in when it runs. An undefined tensor leaves its
/// field null.
template <class Kernel>
class Launch {
 public:
  explicit Launch(std::string_view name, const Kernel& kernel = {}) : builder_(name), kernel_(kernel) {}

  Kernel* operator->() { return &kernel_; }
  Kernel& operator*() { return kernel_; }

  template <class T>
  void read(const T*& field, const Tensor& tensor) {
    bind(&field, tensor, Access::Read);
  }
  template <class T>
  void write(T*& field, const Tensor& tensor) {
    bind(&field, tensor, Access::Write);
  }
  void read(Input& field, const Tensor& tensor) {
    if (tensor.defined()) field.dtype = tensor.dtype();
    read(field.data, tensor);
  }
  void write(Output& field, const Tensor& tensor) {
    if (tensor.defined()) field.dtype = tensor.dtype();
    write(field.data, tensor);
  }
  void read(InputRows& field, const Tensor& tensor) {
    if (tensor.defined()) field.pitch = static_cast<int>(row_pitch(tensor));
    read(static_cast<Input&>(field), tensor);
  }
  void write(OutputRows& field, const Tensor& tensor) {
    if (tensor.defined()) field.pitch = static_cast<int>(row_pitch(tensor));
    write(static_cast<Output&>(field), tensor);
  }

  /// For a tensor that the kernel reads as well as writes.
  template <class Field>
  void update(Field& field, const Tensor& tensor) {
    const int64_t before = builder_.record().bytes;
    write(field, tensor);
    builder_.record().bytes += builder_.record().bytes - before;
  }
  /// See LaunchRecord::overwrite. Both fields must be bound already.
  void allow_overwrite(const Input& input, const Output& result) {
    builder_.record().overwrite = {position_of(&input.data), position_of(&result.data)};
  }

  /// Lets the kernel raise an error. `message` must be a string literal. It is thrown on whichever thread runs the
  /// launch.
  void report(Fault& field, const char* message) {
    field.message = message;
    fault_offsets_.push_back(offset_of(&field));
  }

  /// For the profile's floor.
  void set_flops(double flops) { builder_.record().flops = flops; }
  void set_fp8_flops(double flops) {
    set_flops(flops / 2);
    builder_.record().arithmetic = DType::Float16;
  }
  void set_route(std::string_view route) { builder_.record().route = route; }
  void set_needs_all_blocks_running() { builder_.record().needs_all_blocks_running = true; }
  void set_repeat(Repeat repeat) { builder_.record().repeat = repeat; }

  void run() {
    builder_.submit([kernel = kernel_, offsets = offsets_, fault_offsets = fault_offsets_](const Binding& binding) {
      Kernel bound = kernel;
      for (std::size_t i = 0; i < offsets.size(); ++i) {
        std::memcpy(reinterpret_cast<char*>(&bound) + offsets[i], &binding.pointers[i], sizeof(void*));
      }
      for (const std::ptrdiff_t offset : fault_offsets) {
        reinterpret_cast<Fault*>(reinterpret_cast<char*>(&bound) + offset)->slot = fault_slot(binding.device);
      }
      if (binding.device == Device::CUDA) {
        run_on_gpu(bound, binding.stream);
      } else {
        run_on_cpu(bound);
      }
    });
  }

 private:
  std::ptrdiff_t offset_of(const void* field) const {
    return static_cast<const char*>(field) - reinterpret_cast<const char*>(&kernel_);
  }
  std::size_t position_of(const void* field) const {
    return std::ranges::find(offsets_, offset_of(field)) - offsets_.begin();
  }
  void bind(const void* field, const Tensor& tensor, Access access) {
    if (!tensor.defined()) return;
    offsets_.push_back(offset_of(field));
    builder_.declare(tensor, access);
  }

  LaunchBuilder builder_;
  Kernel kernel_;
  std::vector<std::ptrdiff_t> offsets_;
  std::vector<std::ptrdiff_t> fault_offsets_;
};

}  // namespace halftone::detail
