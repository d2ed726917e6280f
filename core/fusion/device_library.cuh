// What generated kernels are compiled with. The build embeds this file as text, followed by the scalar formulas that
// core/CMakeLists.txt lists. It includes nothing: CUDA's own headers would take longer to compile than a kernel does.

// The part of core/base/portable.h that those formulas use.
#define HT_PORTABLE __device__ __forceinline__
#define HT_UNROLL _Pragma("unroll")
#if __CUDA_ARCH__ < 700
#define HT_GRID_CONSTANT
#else
#define HT_GRID_CONSTANT __grid_constant__
#endif
namespace std {
using uint32_t = unsigned;
using uint64_t = unsigned long long;
}  // namespace std
using int64_t = long long;

template <class T>
HT_PORTABLE bool is_nan(T value) {
  return value != value;
}
HT_PORTABLE float infinity() { return __uint_as_float(0x7F800000); }
HT_PORTABLE bool is_finite(float value) { return fabsf(value) < infinity(); }

/// See core/kernels/start.cuh.
HT_PORTABLE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;\ngriddepcontrol.wait;" ::: "memory");
#endif
}

#define EACH_BY(index, count, step) HT_UNROLL for (int index = 0; index < (count); index += (step))
#define EACH(index, count) EACH_BY(index, count, 1)

// A 16-bit type converts two elements at a time, the first in the low half of a word.

struct Float16 {
  unsigned short bits;

  static HT_PORTABLE unsigned pack(float low, float high) {
    unsigned word;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
#else
    asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
        : "=r"(word)
        : "f"(low), "f"(high));
#endif
    return word;
  }
  static HT_PORTABLE void unpack(unsigned word, float& low, float& high) {
    asm("{.reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
        : "=f"(low), "=f"(high)
        : "r"(word));
  }
};

struct BFloat16 {
  unsigned short bits;

  static HT_PORTABLE unsigned pack(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
    return word;
#else
    const auto round = [](float value) {
      const unsigned bits = __float_as_uint(value);
      return is_nan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    };
    return round(low) | round(high) << 16;
#endif
  }
  static HT_PORTABLE void unpack(unsigned word, float& low, float& high) {
    low = __uint_as_float(word << 16);
    high = __uint_as_float(word & 0xFFFF0000);
  }
};

/// Rounds `count` values to a 16-bit type.
template <class Half, int kCount>
HT_PORTABLE void round_all(float* values) {
  float spare;
  EACH(i, kCount / 2) Half::unpack(Half::pack(values[2 * i], values[2 * i + 1]), values[2 * i], values[2 * i + 1]);
  if (kCount % 2 == 1) Half::unpack(Half::pack(values[kCount - 1], 0), values[kCount - 1], spare);
}

enum class DType { Float16, BFloat16 };
HT_PORTABLE float rounded_to(DType dtype, float value) {
  dtype == DType::Float16 ? round_all<Float16, 1>(&value) : round_all<BFloat16, 1>(&value);
  return value;
}

/// Up to 16 aligned bytes, which one instruction moves.
template <int kBytes>
struct Words {
  unsigned word[(kBytes + 3) / 4];

  /// A constant operand is one that the kernel never stores to. The compiler may then move its loads past stores.
  template <bool kIsConstant>
  HT_PORTABLE void load(const void* source) {
    const auto read = [](const auto* address) { return kIsConstant ? __ldg(address) : *address; };
    if constexpr (kBytes == 16) {
      const uint4 all = read(static_cast<const uint4*>(source));
      word[0] = all.x, word[1] = all.y, word[2] = all.z, word[3] = all.w;
    } else if constexpr (kBytes == 8) {
      const uint2 all = read(static_cast<const uint2*>(source));
      word[0] = all.x, word[1] = all.y;
    } else if constexpr (kBytes == 4) {
      word[0] = read(static_cast<const unsigned*>(source));
    } else if constexpr (kBytes == 2) {
      word[0] = read(static_cast<const unsigned short*>(source));
    } else {
      word[0] = read(static_cast<const unsigned char*>(source));
    }
  }

  HT_PORTABLE void store(void* target) const {
    if constexpr (kBytes == 16) {
      __stwb(static_cast<uint4*>(target), uint4{word[0], word[1], word[2], word[3]});
    } else if constexpr (kBytes == 8) {
      __stwb(static_cast<uint2*>(target), uint2{word[0], word[1]});
    } else if constexpr (kBytes == 4) {
      *static_cast<unsigned*>(target) = word[0];
    } else if constexpr (kBytes == 2) {
      *static_cast<unsigned short*>(target) = static_cast<unsigned short>(word[0]);
    } else {
      *static_cast<unsigned char*>(target) = static_cast<unsigned char>(word[0]);
    }
  }
};

// These move kWidth adjacent elements in memory, and values that are kStep apart in a thread's array. The size of T
// tells its kind: float or a 16-bit type for floats, and int64_t, int or unsigned char for integers.

template <int kWidth, int kStep, bool kIsConstant, class T>
HT_PORTABLE void load(const T* source, float* values) {
  Words<kWidth * sizeof(T)> words;
  words.template load<kIsConstant>(source);
  if constexpr (sizeof(T) == 4) {
    EACH(i, kWidth) values[i * kStep] = __uint_as_float(words.word[i]);
  } else if constexpr (kWidth == 1) {
    float spare;
    T::unpack(words.word[0], values[0], spare);
  } else {
    EACH(i, kWidth / 2) T::unpack(words.word[i], values[2 * i * kStep], values[(2 * i + 1) * kStep]);
  }
}

template <int kWidth, int kStep, bool kIsConstant, class T>
HT_PORTABLE void load(const T* source, int64_t* values) {
  Words<kWidth * sizeof(T)> words;
  words.template load<kIsConstant>(source);
  EACH(i, kWidth) {
    if constexpr (sizeof(T) == 8) {
      values[i * kStep] = static_cast<int64_t>(std::uint64_t{words.word[2 * i + 1]} << 32 | words.word[2 * i]);
    } else if constexpr (sizeof(T) == 4) {
      values[i * kStep] = static_cast<int>(words.word[i]);
    } else {
      values[i * kStep] = words.word[i / 4] >> i % 4 * 8 & 0xFF;
    }
  }
}

template <int kWidth, int kStep, class T>
HT_PORTABLE void store(T* target, const float* values) {
  Words<kWidth * sizeof(T)> words;
  if constexpr (sizeof(T) == 4) {
    EACH(i, kWidth) words.word[i] = __float_as_uint(values[i * kStep]);
  } else if constexpr (kWidth == 1) {
    words.word[0] = T::pack(values[0], 0);
  } else {
    EACH(i, kWidth / 2) words.word[i] = T::pack(values[2 * i * kStep], values[(2 * i + 1) * kStep]);
  }
  words.store(target);
}

template <int kWidth, int kStep, class T>
HT_PORTABLE void store(T* target, const int64_t* values) {
  Words<kWidth * sizeof(T)> words{};
  EACH(i, kWidth) {
    const auto low = static_cast<unsigned>(values[i * kStep]);
    if constexpr (sizeof(T) == 8) {
      words.word[2 * i] = low;
      words.word[2 * i + 1] = static_cast<unsigned>(values[i * kStep] >> 32);
    } else if constexpr (sizeof(T) == 4) {
      words.word[i] = low;
    } else {
      words.word[i / 4] |= low << i % 4 * 8;
    }
  }
  words.store(target);
}

/// Combines a value over a team of kLanes threads, a power of two, and gives each of them the result. Every thread of
/// the block must call it. A team wider than a warp needs a word of shared memory for each of the block's warps.
template <int kLanes, class T, class Combine>
HT_PORTABLE T reduce_team(T value, void* shared, Combine combine) {
  HT_UNROLL
  for (int distance = (kLanes < 32 ? kLanes : 32) / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  }
  if constexpr (kLanes > 32) {
    T* of_warps = static_cast<T*>(shared);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    const T* of_team = of_warps + threadIdx.x / kLanes * (kLanes / 32);
    value = of_team[0];
    EACH(warp, kLanes / 32 - 1) value = combine(value, of_team[warp + 1]);
    __syncthreads();
  }
  return value;
}

/// Combines each of the kLanes * kWidth columns of one pass over the block's teams, and calls finish(column, result)
/// on one thread. Every thread of the block must call it. It needs kWidth words of shared memory for each thread.
template <int kLanes, int kWidth, int kThreads, class T, class Combine, class Finish>
HT_PORTABLE void reduce_teams(const T* values, void* shared, Combine combine, Finish finish) {
  T* of_threads = static_cast<T*>(shared);
  EACH(i, kWidth) of_threads[threadIdx.x * kWidth + i] = values[i];
  __syncthreads();
  for (unsigned column = threadIdx.x; column < kLanes * kWidth; column += kThreads) {
    T result = of_threads[column];
#pragma unroll 8
    for (int team = 1; team < kThreads / kLanes; ++team)
      result = combine(result, of_threads[team * kLanes * kWidth + column]);
    finish(column, result);
  }
  __syncthreads();
}
