// The line between the two GPU compilers' worlds: kernels see no torch header, bindings no vendor header.
// Each function enqueues work on `stream`, never waits, and returns the runtime's error text or null.
#pragma once

#include "weights.h"

namespace kiln::gpu {

constexpr int kTile = 4096;

inline int64_t tiles_per_row(const Weights& weights) { return (weights.categories + kTile - 1) / kTile; }

// `tile_sums` is scratch space for rows * tiles_per_row floats.
const char* launch_sample(const Weights& weights, const float* uniform, float* tile_sums, int64_t* indices,
                          void* stream);

// `output` may be `input`.
const char* launch_log(const void* input, void* output, Dtype dtype, int64_t count, void* stream);

struct Message {
  char text[256];
};

const char* launch_require(const bool* condition, const Message& message, void* stream);

// Where each packed sequence starts, with the end of the last.
struct Offsets {
  const int32_t* data;
  int64_t tokens;
  int64_t max_length;
};

// Checks both lists of offsets and copies the queries' to `copy`.
const char* launch_check_offsets(Offsets queries, Offsets keys, int64_t sequences, bool equal_lengths, int32_t* copy,
                                 void* stream);

}  // namespace kiln::gpu
