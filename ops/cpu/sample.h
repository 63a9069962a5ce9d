// The CPU sampler: one pass sums each tile of a row, and a search then reads a single tile again.
#pragma once

#include "weights.h"

namespace kiln::cpu {

constexpr int64_t kTile = 1024;

inline int64_t tiles_per_row(const Weights& weights) { return (weights.categories + kTile - 1) / kTile; }

// Fills sums[first, last), where tiles are numbered row after row. A bad weight makes its sum NaN or
// infinite.
void sum_tiles(const Weights& weights, int64_t first, int64_t last, double* sums);

// The category at fraction `uniform` of the row's total, or -1 if the row is no distribution.
int64_t search_row(const Weights& weights, int64_t row, const double* sums, float uniform);

}  // namespace kiln::cpu
