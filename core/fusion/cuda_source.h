// Writes the CUDA source of a kernel that runs one or more programs.
#pragma once

#include <span>
#include <string>

#include "core/fusion/schedule.h"

namespace halftone::detail::fusion {

struct Scheduled {
  Program program;
  Schedule schedule;
};

constexpr const char* kKernelName = "halftone_fused";

/// The kernel's one parameter is an array of 64-bit arguments: for each program in turn, the pointers to its operands
/// and then its constants. Sizes and strides are compiled in, but most constants are not, so that layers which differ
/// only in those share a kernel.
struct KernelSource {
  std::string text;  ///< To be compiled after device_library().
  int64_t blocks = 0;
  bool may_start_early = false;  ///< As a dependent launch: see core/kernels/start.cuh.
  /// With the constants filled in.
  std::vector<int64_t> arguments;
  std::vector<std::size_t> pointer_arguments;
};

/// The programs must be independent of each other. Each gets a range of the blocks.
KernelSource cuda_source(std::span<const Scheduled> programs);

std::string_view device_library();

}  // namespace halftone::detail::fusion
