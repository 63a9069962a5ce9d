// The natural logarithm as one launch that allocates nothing, and so can be captured in a graph.
#include <cmath>

#include "gpu/packs.cuh"

namespace kiln::gpu {

constexpr int kLogThreads = 128;
constexpr int kEach = 8;
constexpr int kLogBlock = kLogThreads * kEach;

template <typename T>
__global__ void __launch_bounds__(kLogThreads) log_elements(const T* input, T* output, int64_t count) {
  const int64_t first = int64_t{blockIdx.x} * kLogBlock;
  input += first;
  output += first;
  const int size = count - first < kLogBlock ? count - first : kLogBlock;

  // Both ways load everything before the first store: the output may be the input, so the compiler cannot.
  if (size == kLogBlock && starts_a_pack(input) && starts_a_pack(output)) {
    constexpr int kPacksPerThread = kEach / Pack<T>::kSize;
    Pack<T> packs[kPacksPerThread];
#pragma unroll
    for (int p = 0; p < kPacksPerThread; ++p) {
      packs[p] = reinterpret_cast<const Pack<T>*>(input)[p * kLogThreads + threadIdx.x];
    }
#pragma unroll
    for (int p = 0; p < kPacksPerThread; ++p) {
#pragma unroll
      for (T& value : packs[p].values) narrow(logf(widen(value)), value);
      reinterpret_cast<Pack<T>*>(output)[p * kLogThreads + threadIdx.x] = packs[p];
    }
  } else {
    float values[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int at = i * kLogThreads + threadIdx.x;
      values[i] = at < size ? widen(input[at]) : 1;
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int at = i * kLogThreads + threadIdx.x;
      if (at < size) narrow(logf(values[i]), output[at]);
    }
  }
}

template <typename T>
void enqueue_log(const void* input, void* output, int64_t count, Stream stream) {
  const unsigned blocks = (count + kLogBlock - 1) / kLogBlock;
  log_elements<T><<<blocks, kLogThreads, 0, stream>>>(static_cast<const T*>(input), static_cast<T*>(output), count);
}

const char* launch_log(const void* input, void* output, Dtype dtype, int64_t count, void* stream) {
  const auto enqueue = dtype == Dtype::float32   ? enqueue_log<float>
                       : dtype == Dtype::float16 ? enqueue_log<Float16>
                                                 : enqueue_log<BFloat16>;
  enqueue(input, output, count, static_cast<Stream>(stream));
  return launch_error();
}

}  // namespace kiln::gpu
