// Runs a GPU kernel on one CPU thread. Each thread of a block is a fibre that runs from barrier to barrier.
#undef _FORTIFY_SOURCE  // which refuses a jump between stacks
#include <musa_runtime.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <utility>

Index threadIdx, blockIdx;

namespace {

constexpr unsigned kMaxThreads = 256;

struct Fibre {
  jmp_buf resume;
  bool started, finished;
  alignas(64) char stack[64 * 1024 + 64];  // the odd size spreads the stacks over the cache
} fibres[kMaxThreads];

jmp_buf scheduler;
const std::function<void()>* running;
musaError_t last_error;
musaStream_t last_stream;
bool trapped;

void fibre_main() {
  while (true) {
    (*running)();
    fibres[threadIdx.x].finished = true;
    __syncthreads();
  }
}

// swapcontext makes a system call, so it is used only to give a fibre its stack.
void run_to_barrier(Fibre& fibre) {
  if (_setjmp(scheduler)) return;
  if (std::exchange(fibre.started, true)) _longjmp(fibre.resume, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fibre.stack, 0, sizeof fibre.stack};
  makecontext(&context, fibre_main, 0);
  setcontext(&context);
}

// Alternates the order of the threads, so that a missing barrier shows.
void run_block(unsigned threads) {
  for (unsigned i = 0; i < threads; ++i) fibres[i].finished = false;
  for (unsigned round = blockIdx.x, unfinished = threads; unfinished > 0; ++round) {
    for (unsigned i = 0; i < threads; ++i) {
      threadIdx.x = round % 2 ? threads - 1 - i : i;
      if (fibres[threadIdx.x].finished) continue;
      run_to_barrier(fibres[threadIdx.x]);
      unfinished -= fibres[threadIdx.x].finished;
    }
  }
}

}  // namespace

void __syncthreads() {
  if (!_setjmp(fibres[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void __trap() {
  std::fflush(stdout);
  trapped = true;
  fibres[threadIdx.x].started = false;
  fibres[threadIdx.x].finished = true;
  _longjmp(scheduler, 1);
}

void standInLaunch(unsigned blocks, unsigned threads, int, musaStream_t stream, const std::function<void()>& kernel) {
  if (blocks == 0 || threads > kMaxThreads) {
    last_error = musaErrorInvalidConfiguration;
    return;
  }
  last_stream = stream;
  running = &kernel;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block(threads);
}

musaError_t musaGetLastError() { return std::exchange(last_error, musaSuccess); }
const char* musaGetErrorString(musaError_t) { return "invalid configuration"; }
bool stand_in_take_trap() { return std::exchange(trapped, false); }
musaStream_t stand_in_last_stream() { return last_stream; }
