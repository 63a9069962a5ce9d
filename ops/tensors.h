// From torch's tensors to the kernels' plain arguments. The schemas are in kiln_compat/_ops/kernels.py.
#pragma once

#include <ATen/core/Tensor.h>

#include "weights.h"

namespace kiln {

inline Dtype dtype_of(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  TORCH_CHECK(type == at::kFloat || type == at::kHalf || type == at::kBFloat16,
              "kiln's kernels take float32, float16 or bfloat16, not ", type);
  return type == at::kFloat ? Dtype::float32 : type == at::kHalf ? Dtype::float16 : Dtype::bfloat16;
}

// The arguments of kiln::sample, checked, and copied only where their layout demands it.
struct SampleArguments {
  at::Tensor probs;
  at::Tensor uniform;

  SampleArguments(const at::Tensor& any_probs, const at::Tensor& any_uniform) {
    TORCH_CHECK(any_probs.dim() == 2 && any_probs.size(1) > 0,
                "kiln::sample: probs must be (rows, categories) with at least one category");
    TORCH_CHECK(any_uniform.dim() == 1 && any_uniform.size(0) == any_probs.size(0) &&
                    any_uniform.scalar_type() == at::kFloat && any_uniform.device() == any_probs.device(),
                "kiln::sample: uniform must hold one float32 for each row, on the device of probs");
    probs = any_probs.stride(1) == 1 ? any_probs : any_probs.contiguous();
    uniform = any_uniform.contiguous();
  }

  Weights weights() const {
    return {probs.const_data_ptr(), dtype_of(probs), probs.size(0), probs.size(1), probs.stride(0)};
  }
};

}  // namespace kiln
