#include "tests/support/emulated_gpu.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>

namespace halftone::test {
namespace {

constexpr int kLanes = 32;

struct Rendezvous {
  int arrived = 0;
  int generation = 0;
};

struct Fiber {
  ucontext_t context{};
  std::function<bool()> may_go_on;  ///< Null when it does not wait.
  bool has_ended = false;
};

struct Warp {
  Rendezvous lanes;
  // Two sets take turns, so that one rendezvous is enough for a product.
  float a[2][16][16];
  float b[2][16][8];
  int words[2][kLanes];
};

struct AsyncCopy {
  int target;
  std::array<char, 16> bytes;
};

struct Block {
  std::vector<char> shared;
  Rendezvous threads;
  Rendezvous cluster;  ///< Used in the cluster's first block.
  int ended = 0;
  double speed = 1;  ///< The chance that one of its warps runs when it could.
};

struct Mbarrier {
  int phase = 0;
  bool has_arrival = false;
  int missing_bytes = 0;

  void settle() {
    if (!has_arrival || missing_bytes != 0) return;
    has_arrival = false;
    ++phase;
  }
};

struct Copy {
  int from;
  int to;
  std::ptrdiff_t offset;
  int bytes;
  std::ptrdiff_t box;
};

class Emulation {
 public:
  static inline Emulation* active = nullptr;

  Emulation(const EmulatedLaunch& given, const std::function<void()>& kernel)
      : launch(given),
        blocks(given.blocks),
        kernel_(kernel),
        fibers_(given.blocks * given.threads),
        random_(given.seed) {
    warps.resize(fibers_.size() / kLanes);
    for (Block& each : blocks) {
      each.shared.assign(launch.shared_bytes, static_cast<char>(0xFF));
      each.speed = chance(0.5) ? 0.9 : 0.15;
    }
    stacks_ = std::make_unique_for_overwrite<char[]>(fibers_.size() * launch.stack_bytes);
    for (std::size_t index = 0; index < fibers_.size(); ++index) prepare(index);
  }

  void run() {
    while (error_.empty() && !all_have_ended()) {
      bool could_move = !copies.empty();
      for (std::size_t warp = 0; warp < warps.size(); ++warp) could_move |= run_warp(static_cast<int>(warp));
      std::erase_if(copies, [this](const Copy& copy) { return chance(0.3) && deliver(copy); });
      if (!could_move) fail("deadlock");
    }
    if (!copies.empty()) fail("a copy outlived the kernel");
    if (!error_.empty()) throw std::runtime_error(error_);
  }

  void fail(const std::string& what) {
    if (error_.empty()) error_ = what + " (thread " + std::to_string(current) + " of the grid ran last)";
  }

  void wait_until(std::function<bool()> condition) {
    fibers_[current].may_go_on = std::move(condition);
    swapcontext(&fibers_[current].context, &scheduler_);
  }

  void meet(Rendezvous& place, int members) {
    const int generation = place.generation;
    if (++place.arrived == members) place = {0, generation + 1};
    wait_until([&place, generation] { return place.generation != generation; });
  }

  Mbarrier& mbarrier(const char* address) {
    if (!mbarriers.contains(address)) fail("an mbarrier was used before it was initialised");
    return mbarriers[address];
  }

  const EmulatedLaunch& launch;
  std::vector<Block> blocks;
  std::vector<Warp> warps;
  std::map<const char*, Mbarrier> mbarriers;
  std::vector<Copy> copies;
  std::map<int, std::vector<AsyncCopy>> async_copies;  ///< By thread.
  int current = 0;

 private:
  static void start() {
    Emulation& self = *active;
    self.kernel_();
    self.fibers_[self.current].has_ended = true;
    ++self.blocks[EmulatedGpu::block()].ended;
  }

  void prepare(std::size_t index) {
    ucontext_t& context = fibers_[index].context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks_.get() + index * launch.stack_bytes;
    context.uc_stack.ss_size = launch.stack_bytes;
    context.uc_link = &scheduler_;
    makecontext(&context, start, 0);
  }

  bool chance(double probability) { return std::bernoulli_distribution(probability)(random_); }

  bool all_have_ended() const {
    return std::all_of(blocks.begin(), blocks.end(), [&](const Block& each) { return each.ended == launch.threads; });
  }

  /// Returns whether it could run. If it does, it goes as far as it can without other warps.
  bool run_warp(int warp) {
    bool could_run = false;
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (int index = warp * kLanes; index < (warp + 1) * kLanes; ++index) {
        Fiber& fiber = fibers_[index];
        if (fiber.has_ended || (fiber.may_go_on && !fiber.may_go_on())) continue;
        if (!std::exchange(could_run, true) && !chance(blocks[index / launch.threads].speed)) return true;
        fiber.may_go_on = nullptr;
        current = index;
        swapcontext(&scheduler_, &fiber.context);
        has_moved = true;
      }
    }
    return could_run;
  }

  bool deliver(const Copy& copy) {
    Block& from = blocks[copy.from];
    Block& to = blocks[copy.to];
    if (from.ended == launch.threads || to.ended == launch.threads) fail("a copy outlived its block");
    std::memcpy(to.shared.data() + copy.offset, from.shared.data() + copy.offset, copy.bytes);
    Mbarrier& box = mbarrier(to.shared.data() + copy.box);
    box.missing_bytes -= copy.bytes;
    box.settle();
    return true;
  }

  const std::function<void()>& kernel_;
  std::vector<Fiber> fibers_;
  std::unique_ptr<char[]> stacks_;
  ucontext_t scheduler_{};
  std::mt19937 random_;
  std::string error_;
};

Emulation& gpu() { return *Emulation::active; }
int first_of_cluster() { return EmulatedGpu::block() / gpu().launch.cluster_blocks * gpu().launch.cluster_blocks; }

/// Gives every lane of the warp all their words.
const int* share_in_warp(int word) {
  Warp& warp = gpu().warps[gpu().current / kLanes];
  int* words = warp.words[warp.lanes.generation % 2];
  words[gpu().current % kLanes] = word;
  EmulatedGpu::sync_warp();
  return words;
}

}  // namespace

void EmulatedGpu::run(const EmulatedLaunch& launch, const std::function<void()>& kernel) {
  Emulation emulation(launch, kernel);
  Emulation::active = &emulation;
  emulation.run();
}

int EmulatedGpu::thread() { return gpu().current % gpu().launch.threads; }
int EmulatedGpu::warp() { return thread() / kLanes; }
int EmulatedGpu::block() { return gpu().current / gpu().launch.threads; }
char* EmulatedGpu::shared_memory() { return gpu().blocks[block()].shared.data(); }

bool EmulatedGpu::may_access(const void* address, std::size_t bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(address);
  const auto holds = [&](std::span<const char> memory) {
    const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
    return first >= start && first + bytes <= start + memory.size();
  };
  const auto& global = gpu().launch.global_memory;
  const bool is_inside = holds(gpu().blocks[block()].shared) || std::any_of(global.begin(), global.end(), holds);
  if (!is_inside) gpu().fail("an access is out of bounds");
  if (first % bytes != 0) gpu().fail("an access is misaligned");
  return is_inside;
}

// The fragments are those of mma.m16n8k16 in the PTX manual.
void EmulatedGpu::multiply_fragments(float (&accum)[4], const float* a, const float* b) {
  Warp& warp = gpu().warps[gpu().current / kLanes];
  const int turn = warp.lanes.generation % 2;
  const int group = thread() % kLanes / 4;
  const int pair = thread() % 4 * 2;
  for (int i = 0; i < 8; ++i) warp.a[turn][group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = a[i];
  for (int i = 0; i < 4; ++i) warp.b[turn][pair + i % 2 + i / 2 * 8][group] = b[i];
  sync_warp();
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 16; ++k) accum[i] += warp.a[turn][group + i / 2 * 8][k] * warp.b[turn][k][pair + i % 2];
  }
}

float EmulatedGpu::shuffle_xor(float value, int bits) {
  return detail::same_bits<float>(share_in_warp(detail::same_bits<int>(value))[thread() % kLanes ^ bits]);
}

// Lanes 8 * i to 8 * i + 7 give the rows of matrix i. A lane gets two adjacent elements of row lane / 4 of each.
void EmulatedGpu::gather_matrices(unsigned (&words)[4], int row, bool is_transposed) {
  may_access(shared_memory() + row, 16);
  const int* rows = share_in_warp(row);
  const int lane = thread() % kLanes;
  for (int matrix = 0; matrix < 4; ++matrix) {
    words[matrix] = 0;
    for (int i = 0; i < 2; ++i) {
      const int across = lane % 4 * 2 + i;
      const int offset =
          is_transposed ? rows[matrix * 8 + across] + lane / 4 * 2 : rows[matrix * 8 + lane / 4] + across * 2;
      words[matrix] |= unsigned{load<std::uint16_t>(shared_memory() + offset)} << 16 * i;
    }
  }
}

void EmulatedGpu::copy_async(int target, const void* source, bool exists) {
  using Bytes = decltype(AsyncCopy::bytes);
  gpu().async_copies[gpu().current].push_back({target, exists ? load<Bytes>(source) : Bytes{}});
  Bytes spoilt;
  spoilt.fill(static_cast<char>(0xFF));
  store(shared_memory() + target, spoilt);
}

void EmulatedGpu::await_copies() {
  for (const AsyncCopy& copy : std::exchange(gpu().async_copies[gpu().current], {}))
    store(shared_memory() + copy.target, copy.bytes);
}

void EmulatedGpu::sync_warp() { gpu().meet(gpu().warps[gpu().current / kLanes].lanes, kLanes); }
void EmulatedGpu::sync_block() { gpu().meet(gpu().blocks[block()].threads, gpu().launch.threads); }
void EmulatedGpu::sync_cluster() {
  gpu().meet(gpu().blocks[first_of_cluster()].cluster, gpu().launch.cluster_blocks * gpu().launch.threads);
}

void EmulatedGpu::init_mbarrier(char* box) {
  if (may_access(box, 8)) gpu().mbarriers[box] = {};
}

void EmulatedGpu::expect_bytes(char* box, int bytes) {
  Mbarrier& own = gpu().mbarrier(box);
  if (std::exchange(own.has_arrival, true)) gpu().fail("an mbarrier had two arrivals in a phase");
  own.missing_bytes += bytes;
  own.settle();
}

void EmulatedGpu::await(char* box, int parity) {
  gpu().wait_until([&own = gpu().mbarrier(box), parity] { return own.phase % 2 != parity; });
}

void EmulatedGpu::send(int peer, const char* data, int bytes, char* box) {
  constexpr int kGrain = 16;
  if (peer >= gpu().launch.cluster_blocks) return gpu().fail("a copy leaves the cluster");
  if (!may_access(data, kGrain) || !may_access(data + bytes - kGrain, kGrain)) return;
  gpu().copies.push_back({block(), first_of_cluster() + peer, data - shared_memory(), bytes, box - shared_memory()});
}

void EmulatedGpu::count_in(unsigned* counter) { store(counter, load<unsigned>(counter) + 1); }

void EmulatedGpu::await_count(const unsigned* counter, unsigned count) {
  if (may_access(counter, sizeof(count))) gpu().wait_until([=] { return *counter >= count; });
}

}  // namespace halftone::test
