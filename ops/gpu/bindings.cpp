// Registers the GPU kernels with torch's dispatcher. The vendor's toolchain.cmake names the dispatch key and
// the function that gives the current stream.
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <limits>

#include "gpu/launch.h"
#include "tensors.h"

// Part of AOTInductor's C interface, which both vendors export. Unlike their C++ headers, it is stable.
extern "C" int32_t KILN_CURRENT_STREAM(int32_t device_index, void** stream);

namespace kiln::gpu {
namespace {

// Calls `launch` with the caller's current stream on the tensor's device.
template <typename Launch>
void enqueue(const at::Tensor& tensor, Launch launch) {
  const c10::DeviceGuard guard(tensor.device());
  void* stream = nullptr;
  TORCH_CHECK(KILN_CURRENT_STREAM(tensor.get_device(), &stream) == 0, "no stream on ", tensor.device());
  const char* error = launch(stream);
  TORCH_CHECK(error == nullptr, "a kiln kernel could not be launched: ", error,
              ". If the image was built for another chip, build it for this one.");
}

at::Tensor sample(const at::Tensor& probs, const at::Tensor& uniform) {
  const SampleArguments arguments(probs, uniform);
  const Weights weights = arguments.weights();
  const int64_t tiles = weights.rows * tiles_per_row(weights);
  TORCH_CHECK(tiles <= std::numeric_limits<int32_t>::max(), "kiln::sample: too many rows for one launch");
  at::Tensor indices = at::empty({weights.rows}, probs.options().dtype(at::kLong));
  if (weights.rows == 0) return indices;
  const at::Tensor sums = at::empty({tiles}, probs.options().dtype(at::kFloat));
  enqueue(probs, [&](void* stream) {
    return launch_sample(weights, arguments.uniform.const_data_ptr<float>(), sums.mutable_data_ptr<float>(),
                         indices.mutable_data_ptr<int64_t>(), stream);
  });
  return indices;
}

// Both tensors have the same strides, with no gaps.
void log_dense(const at::Tensor& input, const at::Tensor& output) {
  const Dtype dtype = dtype_of(input);
  if (input.numel() == 0) return;
  enqueue(input, [&](void* stream) {
    return launch_log(input.const_data_ptr(), output.mutable_data_ptr(), dtype, input.numel(), stream);
  });
}

at::Tensor log(const at::Tensor& input) {
  at::Tensor output = at::empty_like(input);
  log_dense(input.is_non_overlapping_and_dense() ? input : output.copy_(input), output);
  return output;
}

void log_in_place(const at::Tensor& self) {
  if (self.is_non_overlapping_and_dense()) {
    log_dense(self, self);
  } else {
    self.copy_(log(self));  // which refuses a tensor that overlaps itself, as torch's log_ does
  }
}

void require(const at::Tensor& condition, const std::string& text) {
  TORCH_CHECK(condition.numel() == 1, "kiln::require takes a single bool");
  Message message{};
  text.copy(message.text, sizeof message.text - 1);
  enqueue(condition, [&](void* stream) { return launch_require(condition.const_data_ptr<bool>(), message, stream); });
}

at::Tensor checked_offsets(const at::Tensor& of_queries, const at::Tensor& of_keys, int64_t query_tokens,
                           int64_t key_tokens, int64_t max_query_length, int64_t max_key_length, bool equal_lengths) {
  TORCH_CHECK(of_queries.dim() == 1 && of_queries.numel() > 0 && of_queries.sizes() == of_keys.sizes() &&
                  of_queries.device() == of_keys.device() && of_queries.is_contiguous() && of_keys.is_contiguous(),
              "kiln::checked_offsets takes two contiguous vectors of one length, on one device");
  at::Tensor copy = at::empty(of_queries.sizes(), of_queries.options());
  enqueue(copy, [&](void* stream) {
    return launch_check_offsets({of_queries.const_data_ptr<int32_t>(), query_tokens, max_query_length},
                                {of_keys.const_data_ptr<int32_t>(), key_tokens, max_key_length}, copy.numel() - 1,
                                equal_lengths, copy.mutable_data_ptr<int32_t>(), stream);
  });
  return copy;
}

}  // namespace

// One more level, so that the key is expanded before torch's macro pastes it into names.
#define KILN_LIBRARY_IMPL(key, library) TORCH_LIBRARY_IMPL(kiln, key, library)

KILN_LIBRARY_IMPL(KILN_DISPATCH_KEY, library) {
  library.impl("sample", sample);
  library.impl("log", log);
  library.impl("log_", log_in_place);
  library.impl("require", require);
  library.impl("checked_offsets", checked_offsets);
}

}  // namespace kiln::gpu
