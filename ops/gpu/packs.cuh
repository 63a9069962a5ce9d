// Sixteen-byte memory accesses for every supported dtype.
#pragma once

#include <vendor.cuh>

#include "gpu/launch.h"

namespace kiln::gpu {

template <typename T>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(T);
  T values[kSize];
};

template <typename T>
KILN_KERNEL_INLINE bool starts_a_pack(const T* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(Pack<T>) == 0;
}

KILN_KERNEL_INLINE float widen(float value) { return value; }
KILN_KERNEL_INLINE float widen(Float16 value) { return __half2float(value); }
KILN_KERNEL_INLINE float widen(BFloat16 value) { return __bfloat162float(value); }

KILN_KERNEL_INLINE void narrow(float value, float& result) { result = value; }
KILN_KERNEL_INLINE void narrow(float value, Float16& result) { result = __float2half(value); }
KILN_KERNEL_INLINE void narrow(float value, BFloat16& result) { result = __float2bfloat16(value); }

}  // namespace kiln::gpu
