// Checks of values that live on the device. A failure stops the stream; the host hears of it when it next
// waits.
#include <vendor.cuh>

#include "gpu/launch.h"

namespace kiln::gpu {

constexpr int kCheckThreads = 256;

__global__ void require(const bool* condition, Message message) {
  if (!*condition) fail(message.text);
}

const char* launch_require(const bool* condition, const Message& message, void* stream) {
  require<<<1, 1, 0, static_cast<Stream>(stream)>>>(condition, message);
  return launch_error();
}

KILN_KERNEL_INLINE bool well_formed(const Offsets& offsets, int64_t sequence, int64_t sequences) {
  const int64_t start = offsets.data[sequence];
  const int64_t end = offsets.data[sequence + 1];
  return (sequence > 0 || start == 0) && start <= end && end - start <= offsets.max_length &&
         (sequence + 1 < sequences || end == offsets.tokens);
}

__global__ void check_offsets(Offsets queries, Offsets keys, int64_t sequences, bool equal_lengths, int32_t* copy) {
  const int64_t i = int64_t{blockIdx.x} * kCheckThreads + threadIdx.x;
  if (i > sequences) return;
  const int32_t query_offset = queries.data[i];
  const int32_t key_offset = keys.data[i];
  if (i < sequences && !(well_formed(queries, i, sequences) & well_formed(keys, i, sequences))) {
    fail(
        "flash_attn_varlen_func: cu_seqlens must rise from 0 to the number of tokens, "
        "in steps of at most max_seqlen");
  }
  if (equal_lengths && query_offset != key_offset) {
    fail("flash_attn_varlen_func: causal attention on this device needs equal query and key lengths");
  }
  copy[i] = query_offset;
}

const char* launch_check_offsets(Offsets queries, Offsets keys, int64_t sequences, bool equal_lengths, int32_t* copy,
                                 void* stream) {
  const unsigned blocks = sequences / kCheckThreads + 1;
  check_offsets<<<blocks, kCheckThreads, 0, static_cast<Stream>(stream)>>>(queries, keys, sequences, equal_lengths,
                                                                           copy);
  return launch_error();
}

}  // namespace kiln::gpu
