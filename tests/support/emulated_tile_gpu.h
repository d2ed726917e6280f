// What the depthwise kernels need of a Machine (layers/conv/depthwise/machine.cuh) beyond EmulatedGpu: asynchronous
// copies and ldmatrix. It has no TMA, so the threads copy the boxes.
#pragma once

#include <array>
#include <deque>

#include "tests/support/emulated_gpu.h"

namespace halftone::test {

class EmulatedTileGpu : public EmulatedGpu {
 public:
  struct Map {};
  static constexpr bool kHasTma = false;

  static void run(EmulatedLaunch launch, const std::function<void()>& kernel) {
    // The kernels are inlined whole, and AddressSanitizer pads each of their many variables.
    launch.stack_bytes = 512 << 10;
    threads_in_block = launch.threads;
    threads.assign(static_cast<std::size_t>(launch.blocks) * launch.threads, {});
    EmulatedGpu::run(launch, kernel);
  }

  /// The target turns to NaN at once, and gets its value as late as the kernel allows.
  static void copy_async(char* target, const void* source) {
    store(target, Row{0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF, 0xFFFF});
    own().groups.back().emplace_back(target, load<Row>(source));
  }
  static void commit_copies() { own().groups.emplace_back(); }
  template <int kPending>
  static void await_copies() {
    for (auto& groups = own().groups; groups.size() > kPending + 1; groups.pop_front()) {
      for (const auto& [target, row] : groups.front()) store(target, row);
    }
  }

  template <bool kTransposed, int kMatrices>
  static void load_matrices(unsigned (&words)[kMatrices], const char* address) {
    const int lane = thread() % 32;
    // Two sets take turns, so that one rendezvous is enough.
    const int set = own().loads++ % 2;
    own().rows[set] = load<Row>(address);
    sync_warp();
    const Thread* warp = &own() - lane;
    for (int matrix = 0; matrix < kMatrices; ++matrix) {
      const auto element = [&](int i) -> unsigned {
        const int along = lane % 4 * 2 + i;
        return kTransposed ? warp[8 * matrix + along].rows[set][lane / 4]
                           : warp[8 * matrix + lane / 4].rows[set][along];
      };
      words[matrix] = element(0) | element(1) << 16;
    }
  }

  static unsigned permute_bytes(unsigned word, unsigned selector) {
    unsigned result = 0;
    for (int i = 0; i < 4; ++i) result |= (std::uint64_t{word} >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
    return result;
  }
  template <class T>
  static unsigned pair_of(float first, float second) {
    return detail::from_float<T>(first).bits | unsigned{detail::from_float<T>(second).bits} << 16;
  }

 private:
  using Row = std::array<std::uint16_t, 8>;
  struct Thread {
    std::deque<std::vector<std::pair<char*, Row>>> groups;  ///< The last is still open.
    Row rows[2];
    int loads;

    Thread() : groups(1), rows{}, loads(0) {}
  };

  static Thread& own() { return threads[block() * threads_in_block + thread()]; }

  static inline int threads_in_block = 0;
  static inline std::vector<Thread> threads;
};

}  // namespace halftone::test
