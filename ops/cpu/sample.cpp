#include "cpu/sample.h"

#include <algorithm>
#include <cmath>
#include <cstring>

// The loader picks the widest copy that the host can run. Every copy adds in the same order, so a seed gives
// the same index on every host.
#if defined(__x86_64__)
#define KILN_FOR_EACH_ISA __attribute__((target_clones("avx2", "default"), flatten))
#else
#define KILN_FOR_EACH_ISA
#endif

namespace kiln::cpu {
namespace {

constexpr int kLanes = 32;  // enough independent sums to hide the latency of an addition

float from_bits(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

struct Float32 {
  using Stored = float;
  static float widen(float value) { return value; }
};

struct BFloat16 {
  using Stored = uint16_t;
  static float widen(uint16_t bits) { return from_bits(uint32_t{bits} << 16); }
};

struct Float16 {
  using Stored = uint16_t;
  // Branch-free, so that it vectorises. Most fp16 probabilities are subnormal; they are converted as
  // integers because arithmetic on subnormal floats is slow on many CPUs.
  static float widen(uint16_t bits) {
    const int32_t magnitude = bits & 0x7fff;
    const int32_t rebias = magnitude >= 0x7c00 ? (255 - 31) << 23 : (127 - 15) << 23;
    const float value = magnitude < 0x0400 ? magnitude * 0x1p-24f : from_bits((magnitude << 13) + rebias);
    return bits & 0x8000 ? -value : value;
  }
};

template <typename Function>
auto with_format(Dtype dtype, Function function) {
  if (dtype == Dtype::float32) return function(Float32{});
  return dtype == Dtype::float16 ? function(Float16{}) : function(BFloat16{});
}

template <typename Format>
struct Tile {
  const typename Format::Stored* data;
  int64_t size;

  Tile(Format, const Weights& weights, int64_t row, int64_t tile)
      : data(static_cast<const typename Format::Stored*>(weights.data) + row * weights.row_stride + tile * kTile),
        size(std::min(kTile, weights.categories - tile * kTile)) {}

  float operator()(int64_t i) const { return Format::widen(data[i]); }

  double exact_sum(int64_t from) const {
    double sum = 0;
    for (int64_t i = from; i < size; ++i) sum += (*this)(i) < 0 ? NAN : (*this)(i);
    return sum;
  }

  double sum() const {
    const int64_t whole = size - size % kLanes;
    if (whole == 0) return exact_sum(0);
    float sums[kLanes] = {};
    for (int64_t i = 0; i < whole; i += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) {
        const float weight = (*this)(i + lane);
        sums[lane] += weight < 0 ? NAN : weight;
      }
    }
    double sum = exact_sum(whole);
    for (const float lane : sums) sum += lane;
    return std::isinf(sum) ? exact_sum(0) : sum;  // finite weights can overflow a float, but not a double
  }
};

KILN_FOR_EACH_ISA double sum_tile(const Weights& weights, int64_t row, int64_t tile) {
  return with_format(weights.dtype, [&](auto format) { return Tile(format, weights, row, tile).sum(); });
}

}  // namespace

void sum_tiles(const Weights& weights, int64_t first, int64_t last, double* sums) {
  const int64_t tiles = tiles_per_row(weights);
  for (int64_t i = first; i < last; ++i) sums[i] = sum_tile(weights, i / tiles, i % tiles);
}

int64_t search_row(const Weights& weights, int64_t row, const double* sums, float uniform) {
  const int64_t tiles = tiles_per_row(weights);
  sums += row * tiles;
  double total = 0;
  for (int64_t i = 0; i < tiles; ++i) total += sums[i];
  if (!(total > 0 && std::isfinite(total))) return -1;

  double target = std::fmax(uniform, 0.0) * total;
  const int64_t chosen = descend(tiles, [&](int64_t i) { return sums[i]; }, target);
  return chosen * kTile + with_format(weights.dtype, [&](auto format) {
           const Tile tile(format, weights, row, chosen);
           return descend(tile.size, tile, target);
         });
}

}  // namespace kiln::cpu
