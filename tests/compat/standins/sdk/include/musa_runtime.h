// Stands in for the MUSA runtime. It has no warps, so a kernel that assumes any does not compile.
#pragma once

#include <functional>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // blocks run one after another

using musaStream_t = struct Stream*;
enum musaError_t { musaSuccess, musaErrorInvalidConfiguration };

struct Index {
  unsigned x;
};
extern Index threadIdx, blockIdx;

void __syncthreads();
[[noreturn]] void __trap();
musaError_t musaGetLastError();
const char* musaGetErrorString(musaError_t error);

void standInLaunch(unsigned blocks, unsigned threads, int, musaStream_t stream, const std::function<void()>& kernel);

extern "C" bool stand_in_take_trap();
extern "C" musaStream_t stand_in_last_stream();
