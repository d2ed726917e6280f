// A Machine (layers/rnn/team_block.h, core/attention/flash_tiles.h) that runs a kernel on the CPU, with a fiber for
// each thread. Warps and copies between blocks proceed in a random order and at very different speeds, so that a
// missing barrier changes the result. It knows nothing of caches and fences: only a GPU can show that those are right.
#pragma once

#include <cstring>
#include <functional>
#include <span>
#include <vector>

#include "core/kernels/half.h"

namespace halftone::test {

struct EmulatedLaunch {
  int blocks = 0;
  int threads = 0;
  int cluster_blocks = 1;
  int shared_bytes = 0;
  std::vector<std::span<const char>> global_memory;  ///< All that load() and store() may touch besides.
  unsigned seed = 0;
  std::size_t stack_bytes = 64 << 10;  ///< Of each thread. Nothing guards its end.
};

struct EmulatedGpu {
  /// Throws for a deadlock, and for an access that is misaligned or out of bounds. Shared memory starts as NaN.
  static void run(const EmulatedLaunch& launch, const std::function<void()>& kernel);

  static int thread();
  static int warp();
  static int block();
  static char* shared_memory();

  template <class V>
  static V load(const void* address) {
    V value{};
    if (may_access(address, sizeof(V))) std::memcpy(&value, address, sizeof(V));
    return value;
  }
  template <class V>
  static void store(void* address, const V& value) {
    if (may_access(address, sizeof(V))) std::memcpy(address, &value, sizeof(V));
  }

  template <class T>
  static void mma_sync(float (&accum)[4], const unsigned (&a)[4], const unsigned* b) {
    T halves[12];
    std::memcpy(halves, a, sizeof(a));
    std::memcpy(halves + 8, b, sizeof(a) / 2);
    float values[12];
    for (int i = 0; i < 12; ++i) values[i] = detail::to_float(halves[i]);
    multiply_fragments(accum, values, values + 8);
  }

  template <class T>
  static unsigned pair_of(float first, float second) {
    return detail::from_float<T>(first).bits | unsigned{detail::from_float<T>(second).bits} << 16;
  }
  static float exp2(float exponent) { return std::exp2(exponent); }
  static float shuffle_xor(float value, int bits);
  /// ldmatrix.x4, where each lane gives a row's offset in shared memory.
  template <bool kTransposed>
  static void load_matrices(unsigned (&words)[4], int row) {
    gather_matrices(words, row, kTransposed);
  }

  /// cp.async at its worst: the target is spoilt at once, and filled only when the thread waits for it.
  static void copy_async(int target, const void* source, bool exists);
  static void await_copies();

  static void sync_warp();
  static void sync_block();
  static void sync_cluster();

  static void init_mbarrier(char* box);
  static void expect_bytes(char* box, int bytes);
  static void await(char* box, int parity);
  static void fence_proxy_async() {}
  static void send(int peer, const char* data, int bytes, char* box);

  static void count_in(unsigned* counter);
  static void await_count(const unsigned* counter, unsigned count);

 private:
  static bool may_access(const void* address, std::size_t bytes);
  static void gather_matrices(unsigned (&words)[4], int row, bool is_transposed);
  static void multiply_fragments(float (&accum)[4], const float* a, const float* b);
};

}  // namespace halftone::test
