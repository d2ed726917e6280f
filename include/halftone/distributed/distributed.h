// Data-parallel training, with a process for each rank: NCCL between GPUs, and MPI between CPUs. `halftone launch`,
// mpirun, `torchrun --no-python` or srun starts the ranks. A program that none of them started is one rank, for which
// all of this does nothing.
//
// Every rank must make the same calls in the same order. If they differ, or a rank dies or is stuck, the job has
// failed: the other ranks' next step or read throws an Error that names it, and their processes end within 5 seconds.
#pragma once

#include <halftone/core/module.h>

namespace halftone {

struct JobOptions {
  /// How long a rank waits for the others, at any collective and at the program's end.
  double timeout_seconds = 600;
};

/// Connects the ranks, on the default device. The functions below do so themselves, with the default options, if that
/// has not happened yet.
void join_job(const JobOptions& options = {});

// These two only read what the launcher says.
int rank();
int world_size();

struct DistributeOptions {
  bool sync_batch_norm = false;  ///< See convert_sync_batch_norm().
  /// Sends the gradients as BF16: half of the bytes, with FP32's range.
  bool half_reduction = false;
  /// Each rank keeps only its share of the moments and master weights. The state_dict() of the model and of its
  /// optimizer still give the whole, so all ranks must call them.
  bool shard_optimizer = false;
  /// A captured step reduces each bucket of gradients during backward. Turn it off if ranks with synchronised norms run
  /// different layers, and are told that their steps differ.
  bool overlap = true;
  std::int64_t bucket_bytes = std::int64_t{16} << 20;
};

/// Checks that all ranks hold the same model, and gives them rank 0's values. From then on an optimizer's step reduces
/// the gradients first, all ranks skip or step together, and loaders that shuffle give each rank a part of every batch.
///
/// Through Amp::backward, a loss function's mean is weighted by each rank's targets and its sum is added, so both give
/// the gradient of the whole batch. Any other loss is averaged over the ranks.
void distribute(Module& model, const DistributeOptions& options = {});

/// Has the batch norms here and below train on the statistics of all ranks' batches, or of each `group_size`
/// consecutive ranks. They stay the same modules: optimizers, modes and freezing are untouched.
void convert_sync_batch_norm(Module& model, int group_size = 0);

// These return new tensors, are not differentiable, and can be captured.
/// The ranks' sum, in FP32 or Int64.
Tensor all_reduce(const Tensor& tensor);
/// The ranks' tensors, of one shape, stacked along a new first dimension.
Tensor all_gather(const Tensor& tensor);
Tensor broadcast(const Tensor& tensor, int root = 0);
/// Waits for the device, and for every other rank to have done so.
void barrier();

}  // namespace halftone
