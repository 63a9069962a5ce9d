// All that the kernels know of CUDA.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cassert>

#define KILN_KERNEL_INLINE __device__ __forceinline__

namespace kiln::gpu {

using Stream = cudaStream_t;
using Float16 = __half;
using BFloat16 = __nv_bfloat16;

// Prints the message and fails the stream, as torch's own device-side assertions do.
KILN_KERNEL_INLINE void fail(const char* message) { __assert_fail(message, "kiln_compat", 0, "device check"); }

inline const char* launch_error() {
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace kiln::gpu
