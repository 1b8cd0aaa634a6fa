// Just enough of CUDA to run the GPU reference's kernels on a CPU. A block's threads are coroutines.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t scheduler, threads[128];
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
#define __dmul_rn(a, b) ((a) * (b))
#define __fmul_rn(a, b) ((a) * (b))

static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (__uint128_t)a * b >> 64; }
static double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
template <class T> static void atomicMax(T* to, T value) { *to = value > *to ? value : *to; }
template <class T> static void atomicMin(T* to, T value) { *to = value < *to ? value : *to; }
static unsigned atomicOr(unsigned* to, unsigned bits) { return __atomic_fetch_or(to, bits, __ATOMIC_RELAXED); }
static void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }

template <class Problem> static void run_grid(void (*kernel)(Problem), unsigned blocks, unsigned size, const void* data) {
  static void (*entry)(Problem);
  static Problem problem;
  entry = kernel, gridDim.x = blocks, blockDim.x = size;
  memcpy(&problem, data, sizeof(problem));
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (unsigned thread = 0; thread < size; ++thread) {
      getcontext(&threads[thread]);
      threads[thread].uc_stack = {stacks[thread], 0, sizeof(stacks[thread])};
      threads[thread].uc_link = &scheduler;
      finished[thread] = false;
      makecontext(&threads[thread], +[] { entry(problem), finished[threadIdx.x] = true; }, 0);
    }
    for (bool busy = true; busy;) {
      busy = false;
      for (threadIdx.x = 0; threadIdx.x < size; ++threadIdx.x) {
        if (!finished[threadIdx.x]) busy = true, swapcontext(&scheduler, &threads[threadIdx.x]);
      }
    }
  }
}
