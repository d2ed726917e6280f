// Access to elements whose type is known only at run time. The branch on the type is uniform and cheap beside a
// memory access, and it spares a kernel one compiled variant for each combination of types.
#pragma once

#include <type_traits>

#include "core/base/dtype.h"
#include "core/kernels/half.h"

namespace halftone::detail {

/// A pack is eight adjacent elements: one 16-byte vector access of a half type (FP16 or BF16), or two of FP32.
constexpr int kPack = 8;

template <class T>
struct alignas(16) Pack {
  std::uint32_t word[kPack * sizeof(T) / 4];
};

template <>
struct alignas(16) Pack<float> {
  float value[kPack];
};

/// `source` must be aligned to 16 bytes.
template <class T>
HT_PORTABLE Pack<T> load_pack(const T* source) {
  Pack<T> pack;
#ifdef __CUDA_ARCH__
  HT_UNROLL
  for (unsigned part = 0; part < sizeof(pack) / 16; ++part) {
    const uint4 bits = reinterpret_cast<const uint4*>(source)[part];
    memcpy(reinterpret_cast<char*>(&pack) + 16 * part, &bits, 16);
  }
#else
  memcpy(&pack, source, sizeof(pack));
#endif
  return pack;
}

template <class T>
HT_PORTABLE void unpack(const Pack<T>& pack, float (&values)[kPack]) {
#ifdef __CUDA_ARCH__
  if constexpr (!std::is_same_v<T, float>) {
    // By pairs, or the compiler keeps a register for each element.
    HT_UNROLL
    for (int i = 0; i < kPack / 2; ++i) {
      const unsigned word = pack.word[i];
      const float2 pair = kIsFp16<T> ? __half22float2(same_bits<__half2>(word))
                                     : float2{__uint_as_float(word << 16), __uint_as_float(word & ~0xFFFFU)};
      values[2 * i] = pair.x;
      values[2 * i + 1] = pair.y;
    }
  } else
#endif
  {
    T elements[kPack];
    memcpy(elements, &pack, sizeof(pack));
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) values[i] = to_float(elements[i]);
  }
}

/// Rounds `values` to T.
template <class T>
HT_PORTABLE Pack<T> pack_of(const float (&values)[kPack]) {
  Pack<T> pack;
#ifdef __CUDA_ARCH__
  if constexpr (!std::is_same_v<T, float>) {
    HT_UNROLL
    for (int i = 0; i < kPack / 2; ++i) pack.word[i] = pair_of<T>(values[2 * i], values[2 * i + 1]);
  } else
#endif
  {
    T elements[kPack];
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) elements[i] = from_float<T>(values[i]);
    memcpy(&pack, elements, sizeof(pack));
  }
  return pack;
}

/// `target` must be aligned to 16 bytes.
template <class T>
HT_PORTABLE void store_pack(T* target, const Pack<T>& pack) {
#ifdef __CUDA_ARCH__
  HT_UNROLL
  for (unsigned part = 0; part < sizeof(pack) / 16; ++part) {
    uint4 bits;
    memcpy(&bits, reinterpret_cast<const char*>(&pack) + 16 * part, 16);
    reinterpret_cast<uint4*>(target)[part] = bits;
  }
#else
  memcpy(target, &pack, sizeof(pack));
#endif
}

template <class T>
HT_PORTABLE void store_pack(T* target, const float (&values)[kPack]) {
  store_pack(target, pack_of<T>(values));
}

template <class T>
HT_PORTABLE Pack<T> add_packs(const Pack<T>& a, const Pack<T>& b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (!std::is_same_v<T, float>) {
    using Pair = std::conditional_t<kIsFp16<T>, __half2, __nv_bfloat162>;
    Pack<T> total;
    HT_UNROLL
    for (int i = 0; i < kPack / 2; ++i) {
      total.word[i] = same_bits<unsigned>(__hadd2(same_bits<Pair>(a.word[i]), same_bits<Pair>(b.word[i])));
    }
    return total;
  } else
#endif
  {
    float first[kPack];
    float second[kPack];
    unpack(a, first);
    unpack(b, second);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) first[i] += second[i];
    return pack_of<T>(first);
  }
}

HT_PORTABLE bool is_pack_aligned(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer) % 16 == 0; }

/// Calls `visit` with a null pointer to the C++ type of a 16-bit `dtype`.
template <class Visit>
void visit_half(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Float16: return visit(static_cast<Float16*>(nullptr));
    case DType::BFloat16: return visit(static_cast<BFloat16*>(nullptr));
    case DType::Float32:
    case HT_INTEGRAL_DTYPES: fail_to_dispatch(dtype);
  }
}

/// The same for any floating `dtype`.
template <class Visit>
void visit_floating(DType dtype, const Visit& visit) {
  dtype == DType::Float32 ? visit(static_cast<float*>(nullptr)) : visit_half(dtype, visit);
}

/// The oldest compute capability whose tensor cores the project's kernels use for `dtype`: 80 for sm_80.
constexpr int tensor_core_capability(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 75;
    case DType::BFloat16: return 80;
    case DType::Float32:
    case HT_INTEGRAL_DTYPES: break;
  }
  return INT32_MAX;
}

struct Input {
  const void* data = nullptr;
  DType dtype = DType::Float32;

  HT_PORTABLE explicit operator bool() const { return data != nullptr; }

  template <class T>
  HT_PORTABLE const T* as() const {
    return static_cast<const T*>(data);
  }

  /// Value is float or int64_t.
  template <class Value = float>
  HT_PORTABLE Value get(int64_t index) const {
    switch (dtype) {
      case DType::Float32: return static_cast<Value>(as<float>()[index]);
      case DType::Float16: return static_cast<Value>(to_float(as<Float16>()[index]));
      case DType::BFloat16: return static_cast<Value>(to_float(as<BFloat16>()[index]));
      case DType::Int64: return static_cast<Value>(as<int64_t>()[index]);
      case DType::Int32: return static_cast<Value>(as<std::int32_t>()[index]);
      case DType::UInt8:
      case DType::Bool: break;
    }
    return static_cast<Value>(as<std::uint8_t>()[index]);
  }

  /// Reads `count` elements, `stride` apart, in one access where it can. The other values become 0.
  template <class Value>
  HT_PORTABLE void get_pack(int64_t index, int64_t stride, int count, Value (&values)[kPack]) const {
    if constexpr (std::is_same_v<Value, float>) {
      if (stride == 1 && count == kPack &&
          (try_pack<Float16>(DType::Float16, index, values) || try_pack<float>(DType::Float32, index, values) ||
           try_pack<BFloat16>(DType::BFloat16, index, values))) {
        return;
      }
    }
    Value scattered[kPack] = {};
    HT_ROLLED
    for (int i = 0; i < count; ++i) scattered[i] = get<Value>(index + i * stride);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) values[i] = scattered[i];
  }

  /// get_pack() for adjacent elements of a floating type. It has no dynamically indexed array, so no local memory.
  HT_PORTABLE void get_floats(int64_t index, int count, float (&values)[kPack]) const {
    static_assert(kFloatingDTypes == 3, "add a branch for the new type");
    if (dtype == DType::Float32) return get_floats_as<float>(index, count, values);
    dtype == DType::Float16 ? get_floats_as<Float16>(index, count, values)
                            : get_floats_as<BFloat16>(index, count, values);
  }

 private:
  template <class T>
  HT_PORTABLE void get_floats_as(int64_t index, int count, float (&values)[kPack]) const {
    if (count == kPack && is_pack_aligned(as<T>() + index)) return unpack(load_pack(as<T>() + index), values);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) values[i] = i < count ? to_float(as<T>()[index + i]) : 0;
  }
  template <class T>
  HT_PORTABLE bool try_pack(DType wanted, int64_t index, float (&values)[kPack]) const {
    if (dtype != wanted || !is_pack_aligned(as<T>() + index)) return false;
    unpack(load_pack(as<T>() + index), values);
    return true;
  }
};

struct Output {
  void* data = nullptr;
  DType dtype = DType::Float32;

  HT_PORTABLE explicit operator bool() const { return data != nullptr; }
  HT_PORTABLE Input input() const { return {data, dtype}; }

  template <class T>
  HT_PORTABLE T* as() const {
    return static_cast<T*>(data);
  }

  template <class Value>
  HT_PORTABLE void set(int64_t index, Value value) const {
    switch (dtype) {
      case DType::Float32: as<float>()[index] = static_cast<float>(value); break;
      case DType::Float16: as<Float16>()[index] = from_float<Float16>(static_cast<float>(value)); break;
      case DType::BFloat16: as<BFloat16>()[index] = from_float<BFloat16>(static_cast<float>(value)); break;
      case DType::Int64: as<int64_t>()[index] = static_cast<int64_t>(value); break;
      case DType::Int32: as<std::int32_t>()[index] = static_cast<std::int32_t>(static_cast<int64_t>(value)); break;
      case DType::UInt8: as<std::uint8_t>()[index] = static_cast<std::uint8_t>(static_cast<int64_t>(value)); break;
      case DType::Bool: as<std::uint8_t>()[index] = value != 0 ? 1 : 0; break;
    }
  }

  template <class Value>
  HT_PORTABLE void set_pack(int64_t index, int64_t stride, int count, const Value (&values)[kPack]) const {
    if constexpr (std::is_same_v<Value, float>) {
      if (stride == 1 && count == kPack &&
          (try_pack<Float16>(DType::Float16, index, values) || try_pack<float>(DType::Float32, index, values) ||
           try_pack<BFloat16>(DType::BFloat16, index, values))) {
        return;
      }
    }
    // The loop indexes a copy: on the GPU that one lives in local memory, and `values` stays in registers.
    Value scattered[kPack];
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) scattered[i] = values[i];
    for (int i = 0; i < count; ++i) set(index + i * stride, scattered[i]);
  }

 private:
  template <class T>
  HT_PORTABLE bool try_pack(DType wanted, int64_t index, const float (&values)[kPack]) const {
    if (dtype != wanted || !is_pack_aligned(as<T>() + index)) return false;
    store_pack(as<T>() + index, values);
    return true;
  }
};

// A channels-last tensor, or a slice of one's channels: a pixel's row starts `pitch` elements after the last one's.
struct InputRows : Input {
  int pitch = 0;
};

struct OutputRows : Output {
  int pitch = 0;
};

/// `value` as it reads after being stored as a floating `dtype`.
HT_PORTABLE float rounded_to(DType dtype, float value) {
  switch (dtype) {
    case DType::Float16: return rounded_to<Float16>(value);
    case DType::BFloat16: return rounded_to<BFloat16>(value);
    case DType::Float32:
    case HT_INTEGRAL_DTYPES: break;
  }
  return value;
}

}  // namespace halftone::detail
