// Registers the CPU sampler with torch's dispatcher, and spreads it over torch's threads.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>
#include <vector>

#include "cpu/sample.h"
#include "tensors.h"

namespace kiln::cpu {
namespace {

// Waking a thread costs about as much as summing this many weights.
constexpr int64_t kWeightsPerTask = 256 * 1024;

at::Tensor sample(const at::Tensor& probs, const at::Tensor& uniform) {
  const SampleArguments arguments(probs, uniform);
  const Weights weights = arguments.weights();
  const float* fractions = arguments.uniform.const_data_ptr<float>();
  at::Tensor result = at::empty({weights.rows}, probs.options().dtype(at::kLong));
  int64_t* indices = result.mutable_data_ptr<int64_t>();

  const int64_t tiles = tiles_per_row(weights);
  std::vector<double> sums(weights.rows * tiles);
  const auto sum = [&](int64_t first, int64_t last) { sum_tiles(weights, first, last, sums.data()); };
  const auto search = [&](int64_t row) { indices[row] = search_row(weights, row, sums.data(), fractions[row]); };

  // One parallel region either way: on a busy host, each costs a turn of the scheduler.
  if (weights.rows < at::get_num_threads()) {
    at::parallel_for(0, weights.rows * tiles, kWeightsPerTask / kTile, sum);
    for (int64_t row = 0; row < weights.rows; ++row) search(row);
  } else {
    at::parallel_for(0, weights.rows, kWeightsPerTask / weights.categories + 1, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        sum(row * tiles, (row + 1) * tiles);
        search(row);
      }
    });
  }

  const int64_t invalid = std::find(indices, indices + weights.rows, -1) - indices;
  TORCH_CHECK(invalid == weights.rows, KILN_INVALID_WEIGHTS, "; row ", invalid, " does not have them");
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(kiln, CPU, library) { library.impl("sample", sample); }

}  // namespace kiln::cpu
