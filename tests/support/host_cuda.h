// Just enough of CUDA to run the GPU reference's kernels on a CPU. A block's threads are coroutines.
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#define __CUDA_ARCH__ 900
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t starter;
static jmp_buf scheduler, threads[128];  // Unlike swapcontext, a jump makes no system call.
static char stacks[128][1 << 18];
static bool finished[128];

template <class To, class From> static To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}
#define __longlong_as_double same_bits<double, long long>
#define __double_as_longlong same_bits<long long, double>
#define __uint_as_float same_bits<float, unsigned>
#define __float_as_uint same_bits<unsigned, float>
#define __dmul_rn(a, b) ((a) * (b))
#define __fmul_rn(a, b) ((a) * (b))

static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (__uint128_t)a * b >> 64; }
static double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
template <class T> static void atomicMax(T* to, T value) { *to = value > *to ? value : *to; }
template <class T> static void atomicMin(T* to, T value) { *to = value < *to ? value : *to; }
static unsigned atomicOr(unsigned* to, unsigned bits) { return __atomic_fetch_or(to, bits, __ATOMIC_RELAXED); }
static void __syncthreads() {
  if (!_setjmp(threads[threadIdx.x])) _longjmp(scheduler, 1);
}

static bool __syncthreads_or(bool holds) {
  static bool any;
  any |= holds;
  __syncthreads();
  const bool found = any;
  __syncthreads();
  return any = false, found;
}

static double operand(double value) { return value; }
static float operand(unsigned bits) { return __uint_as_float(bits & 0xffffe000); }

// The tensor cores' m16n8k8. Calls use two sets of operands in turn, so one barrier a call is enough.
template <class Sum, class Operand> static void multiply_add(Sum (&sums)[4], const Operand (&a)[2][2], const Operand (&b)[2]) {
  static Sum rows[2][128][2][2], columns[2][128][2];
  static bool turns[128];
  const int me = threadIdx.x, turn = turns[me] ^= 1;
  for (int k = 0; k < 2; ++k) {
    rows[turn][me][0][k] = operand(a[0][k]), rows[turn][me][1][k] = operand(a[1][k]);
    columns[turn][me][k] = operand(b[k]);
  }
  __syncthreads();
  for (int at = 0; at < 4; ++at) {
    const int row = me / 4 * 4, column = me / 32 * 32 + (me % 4 * 2 + at % 2) * 4;
    for (int k = 0; k < 8; ++k) sums[at] += rows[turn][row + k / 2][at / 2][k % 2] * columns[turn][column + k / 2][k % 2];
  }
}

template <class Problem> static void run_grid(void (*kernel)(Problem), unsigned blocks, unsigned size, const void* data) {
  static void (*entry)(Problem);
  static Problem problem;
  entry = kernel, gridDim.x = blocks, blockDim.x = size;
  memcpy(&problem, data, sizeof(problem));
  for (threadIdx.x = 0; threadIdx.x < size; ++threadIdx.x) {
    getcontext(&starter);
    starter.uc_stack = {stacks[threadIdx.x], 0, sizeof(stacks[0])};
    makecontext(&starter, +[] { for (;;) __syncthreads(), entry(problem), finished[threadIdx.x] = true; }, 0);
    if (!_setjmp(scheduler)) setcontext(&starter);
  }
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    memset(finished, 0, sizeof(finished));
    for (bool busy = true; busy;) {
      busy = false;
      for (threadIdx.x = 0; threadIdx.x < size; ++threadIdx.x) {
        if (finished[threadIdx.x]) continue;
        busy = true;
        if (!_setjmp(scheduler)) _longjmp(threads[threadIdx.x], 1);
      }
    }
  }
}
