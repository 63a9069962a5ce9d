// Inverse-CDF sampling in two launches: one reads every weight once and sums each tile; the other searches a
// row's tile sums and then a single tile.
//
// Threads meet only in shared memory, at barriers, so nothing depends on the size of a warp. Nothing uses
// float64, which some MUSA builds disable.
#include <cfloat>
#include <cmath>

#include "gpu/packs.cuh"

namespace kiln::gpu {

constexpr int kFanOut = 16;
constexpr int kThreads = kFanOut * kFanOut;
constexpr int kShare = kTile / kThreads;  // weights that a thread holds in registers

// A two-level tree over one value from each thread. Lives in shared memory.
struct SumTree {
  float leaves[kFanOut][kFanOut + 1];  // padded against bank conflicts
  float branches[kFanOut];

  // Every thread calls this, with a barrier since the tree was last read.
  KILN_KERNEL_INLINE void fill(float value) {
    leaves[threadIdx.x / kFanOut][threadIdx.x % kFanOut] = value;
    __syncthreads();
    if (threadIdx.x < kFanOut) branches[threadIdx.x] = sum(leaves[threadIdx.x]);
    __syncthreads();
  }

  KILN_KERNEL_INLINE float total() const { return sum(branches); }

  // The thread whose value `target` falls in.
  KILN_KERNEL_INLINE int owner(float& target) const {
    const int branch = descend(kFanOut, [&](int i) { return branches[i]; }, target);
    return branch * kFanOut + descend(kFanOut, [&](int i) { return leaves[branch][i]; }, target);
  }

  static KILN_KERNEL_INLINE float sum(const float* values) {
    float result = 0;
    for (int i = 0; i < kFanOut; ++i) result += values[i];
    return result;
  }
};

// How a tile is dealt out: in turns, which coalesces best, or in runs, which keeps the categories' order.
enum class Deal { turns, runs };

// One thread's part of a tile. Past the end of the row it holds zeros.
struct Share {
  float weights[kShare];

  template <Deal deal, typename T>
  static KILN_KERNEL_INLINE Share load(const T* row, int64_t categories, int64_t tile, float scale) {
    constexpr int kPack = Pack<T>::kSize;
    constexpr int kStep = deal == Deal::turns ? kThreads * kPack : kPack;
    const int first = threadIdx.x * (deal == Deal::turns ? kPack : kShare);
    const T* data = row + tile * kTile;
    const int size = categories - tile * kTile < kTile ? categories - tile * kTile : kTile;

    Share share;
    if (size == kTile && starts_a_pack(data)) {
#pragma unroll
      for (int p = 0; p < kShare / kPack; ++p) {
        const Pack<T> pack = *reinterpret_cast<const Pack<T>*>(data + first + p * kStep);
#pragma unroll
        for (int i = 0; i < kPack; ++i) share.weights[p * kPack + i] = widen(pack.values[i]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kShare; ++i) {
        const int at = first + i / kPack * kStep + i % kPack;
        share.weights[i] = at < size ? widen(data[at]) : 0;
      }
    }
#pragma unroll
    for (float& weight : share.weights) weight = weight < 0 ? NAN : weight * scale;
    return share;
  }

  KILN_KERNEL_INLINE float sum() const {
    float result = 0;
#pragma unroll
    for (const float weight : weights) result += weight;
    return result;
  }
};

template <typename T>
__global__ void __launch_bounds__(kThreads) sum_tiles(Weights weights, unsigned tiles, float* tile_sums) {
  __shared__ SumTree tree;
  const T* row = static_cast<const T*>(weights.data) + blockIdx.x / tiles * weights.row_stride;
  tree.fill(Share::load<Deal::turns>(row, weights.categories, blockIdx.x % tiles, 1).sum());
  if (threadIdx.x == 0) tile_sums[blockIdx.x] = tree.total();
}

// The consecutive tiles that one thread answers for. Up to a million categories, that is one tile.
struct TileRun {
  int first;
  int count;

  KILN_KERNEL_INLINE TileRun(int thread, int tiles) {
    const int each = (tiles + kThreads - 1) / kThreads;
    first = thread * each;
    count = tiles - first < each ? tiles - first : each;
  }

  KILN_KERNEL_INLINE float sum(const float* sums) const {
    float result = 0;
    for (int i = 0; i < count; ++i) result += sums[first + i];
    return result;
  }

  KILN_KERNEL_INLINE int find(const float* sums, float& target) const {
    return count == 1 ? first : first + descend(count, [&](int i) { return sums[first + i]; }, target);
  }
};

template <typename T>
__global__ void __launch_bounds__(kThreads)
    search_rows(Weights weights, unsigned tiles, const float* uniform, float* tile_sums, int64_t* indices) {
  __shared__ SumTree of_row, of_tile;
  const T* row = static_cast<const T*>(weights.data) + blockIdx.x * weights.row_stride;
  float* sums = tile_sums + blockIdx.x * tiles;
  const float fraction = fmaxf(uniform[blockIdx.x], 0);
  const TileRun mine(threadIdx.x, tiles);

  of_row.fill(mine.sum(sums));
  float total = of_row.total();
  float scale = 1;
  if (!(total >= 0x1p-64f && total <= FLT_MAX)) {
    // Rare: the row is invalid, or its total overflows or is too small to divide finely. A power of two
    // brings the last two into range without changing any proportion.
    scale = total < 1 ? 0x1p64f : 0x1p-64f;
    for (unsigned tile = 0; tile < tiles; ++tile) {
      of_tile.fill(Share::load<Deal::turns>(row, weights.categories, tile, scale).sum());
      if (threadIdx.x == 0) sums[tile] = of_tile.total();
      __syncthreads();
    }
    of_row.fill(mine.sum(sums));
    total = of_row.total();
    if (!(total > 0 && total <= FLT_MAX)) {
      if (threadIdx.x == 0) fail(KILN_INVALID_WEIGHTS);
      return;
    }
  }

  float target = fraction * total;
  const int64_t tile = TileRun(of_row.owner(target), tiles).find(sums, target);
  const Share share = Share::load<Deal::runs>(row, weights.categories, tile, scale);
  of_tile.fill(share.sum());
  if (of_tile.owner(target) == static_cast<int>(threadIdx.x)) {
    const int within = descend(kShare, [&](int i) { return share.weights[i]; }, target);
    indices[blockIdx.x] = tile * kTile + threadIdx.x * kShare + within;
  }
}

template <typename T>
void enqueue_sample(const Weights& weights, const float* uniform, float* sums, int64_t* indices, Stream stream) {
  const unsigned rows = weights.rows;
  const unsigned tiles = tiles_per_row(weights);
  sum_tiles<T><<<rows * tiles, kThreads, 0, stream>>>(weights, tiles, sums);
  search_rows<T><<<rows, kThreads, 0, stream>>>(weights, tiles, uniform, sums, indices);
}

const char* launch_sample(const Weights& weights, const float* uniform, float* tile_sums, int64_t* indices,
                          void* stream) {
  const auto enqueue = weights.dtype == Dtype::float32   ? enqueue_sample<float>
                       : weights.dtype == Dtype::float16 ? enqueue_sample<Float16>
                                                         : enqueue_sample<BFloat16>;
  enqueue(weights, uniform, tile_sums, indices, static_cast<Stream>(stream));
  return launch_error();
}

}  // namespace kiln::gpu
