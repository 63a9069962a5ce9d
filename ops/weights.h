// What the CPU and GPU samplers share. Free of torch, so that any vendor's compiler can read it.
#pragma once

#include <cstdint>

#ifndef KILN_KERNEL_INLINE
#define KILN_KERNEL_INLINE inline
#endif

namespace kiln {

enum class Dtype { float32, float16, bfloat16 };

// A matrix with one distribution in each row. Rows may overlap or lie apart; a row has no gaps.
struct Weights {
  const void* data;
  Dtype dtype;
  int64_t rows;
  int64_t categories;
  int64_t row_stride;
};

#define KILN_INVALID_WEIGHTS "kiln_compat.ops.sample: every row needs finite, non-negative weights, not all zero"

// One step of inverse-CDF search: lay `count` weights end to end, return the one that `target` falls in, and
// leave in `target` how far into it. Searching tile sums and then one tile takes a step each.
//
// A sum and its parts round differently, so a target may lie just past the last part. Taking the last
// *positive* weight that starts at or before the target can then neither run off the end nor land on a zero.
template <typename Real, typename Index, typename WeightAt>
KILN_KERNEL_INLINE Index descend(Index count, WeightAt weight_at, Real& target) {
  Index chosen = 0;
  Real chosen_start = 0;
  Real start = 0;
  for (Index i = 0; i < count; ++i) {
    const Real weight = weight_at(i);
    if (weight > 0 && start <= target) {
      chosen = i;
      chosen_start = start;
    }
    start += weight;
  }
  target -= chosen_start;
  return chosen;
}

}  // namespace kiln
