// All that the kernels know of MUSA.
#pragma once

#include <musa_bf16.h>
#include <musa_fp16.h>
#include <musa_runtime.h>

#include <cstdio>

#define KILN_KERNEL_INLINE __device__ __forceinline__

namespace kiln::gpu {

using Stream = musaStream_t;
using Float16 = __half;
using BFloat16 = __mt_bfloat16;

// A trap, because torch_musa compiles device-side assertions away.
KILN_KERNEL_INLINE void fail(const char* message) {
  printf("%s\n", message);
  __trap();
}

inline const char* launch_error() {
  const musaError_t error = musaGetLastError();
  return error == musaSuccess ? nullptr : musaGetErrorString(error);
}

}  // namespace kiln::gpu
