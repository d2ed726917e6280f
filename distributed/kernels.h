// The kernels around collectives: those that let the host follow them, and those that fill and empty their buffers.
#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/tensor_list.h"

namespace halftone::detail {

/// How far a rank's device has come, in one word so that the host never reads half of it.
struct ProgressWord {
  static constexpr int kCallBits = 20;
  std::uint64_t bits = 0;

  HT_PORTABLE static ProgressWord of(int64_t calls, int call, bool is_busy) {
    return {(static_cast<std::uint64_t>(calls) << kCallBits | call) << 1 | (is_busy ? 1 : 0)};
  }
  int64_t calls() const { return static_cast<int64_t>(bits >> (kCallBits + 1)); }
  /// The latest one's number with the watchdog.
  int call() const { return static_cast<int>(bits >> 1 & ((1 << kCallBits) - 1)); }
  /// In a collective, or between two of a plan.
  bool is_busy() const { return (bits & 1) != 0; }
};

struct MarkProgress {
  int64_t count = 1;
  int call = 0;
  bool begins = false;  ///< Otherwise the call has ended, and none follows.
  int64_t* calls = nullptr;
  volatile std::uint64_t* word = nullptr;  ///< In host memory.

  HT_PORTABLE void operator()(int64_t /*index*/) const {
    *calls += begins ? 1 : 0;
    *word = ProgressWord::of(*calls, call, begins).bits;
  }
};

/// An Agenda as it travels.
struct PostedAgenda {
  std::uint64_t hash = 0;
  std::int32_t rank = 0;  ///< In the whole job.
  char text[244] = {};
};

struct PostAgenda {
  int64_t count = 1;
  PostedAgenda agenda;
  PostedAgenda* target = nullptr;

  HT_PORTABLE void operator()(int64_t /*index*/) const { *target = agenda; }
};

/// In host memory. It keeps the first.
struct Disagreement {
  PostedAgenda sides[2];
  volatile int is_found = 0;
};

struct CompareAgendas {
  int64_t count = 1;
  int ranks = 0;
  const PostedAgenda* agendas = nullptr;
  Disagreement* disagreement = nullptr;

  HT_PORTABLE void operator()(int64_t /*index*/) const {
    for (int rank = 1; rank < ranks; ++rank) {
      if (agendas[rank].hash == agendas[0].hash || disagreement->is_found != 0) continue;
      disagreement->sides[0] = agendas[0];
      disagreement->sides[1] = agendas[rank];
#ifdef __CUDA_ARCH__
      __threadfence_system();
#endif
      disagreement->is_found = 1;
    }
  }
};

struct PackedTensor {
  Input values;
  int64_t elements = 0;  ///< The rest of the entry's packs is zeros.
};

/// Lays the tensors end to end.
struct PackTensors : TensorList<PackedTensor> {
  float factor = 1;
  Output buffer;

  HT_PORTABLE void operator()(int64_t index) const {
    int64_t pack = index;
    const PackedTensor& tensor = locate(pack);
    const auto width = static_cast<int>(lesser<int64_t>(kPack, tensor.elements - pack * kPack));
    float values[kPack] = {};
    if (width > 0) tensor.values.get_pack(pack * kPack, 1, width, values);
    HT_UNROLL
    for (float& value : values) value *= factor;
    buffer.set_pack(index * kPack, 1, kPack, values);
  }
};

struct UnpackedTensor {
  Output values;
  int64_t elements = 0;
  int64_t part = 0;    ///< The elements that come from each row: whole packs.
  int64_t offset = 0;  ///< Within a row.
};

/// Puts tensors together from the rows that the ranks have packed.
struct UnpackTensors : TensorList<UnpackedTensor> {
  Input rows;
  int64_t row_length = 0;

  HT_PORTABLE void operator()(int64_t pack) const {
    const UnpackedTensor& tensor = locate(pack);
    const int64_t first = pack * kPack;
    float values[kPack];
    rows.get_pack(first / tensor.part * row_length + tensor.offset + first % tensor.part, 1, kPack, values);
    tensor.values.set_pack(first, 1, static_cast<int>(lesser<int64_t>(kPack, tensor.elements - first)), values);
  }
};

}  // namespace halftone::detail
