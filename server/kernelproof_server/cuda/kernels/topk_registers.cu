// Short rows and small k. Part of a warp holds a row in registers: each thread sorts its own few entries, and then, k
// times, the team finds the best of their heads and its owner drops it.
// Defines: those of topk.cuh; THREADS, HELD (entries to a thread), TEAM (threads to a row: a power of two, k to 32).
#include "topk.cuh"

template <class Number> DEVICE Number team_max(Number number) {
#if __CUDA_ARCH__ >= 800
  if constexpr (TEAM == 32 && sizeof(Number) == 4) return __reduce_max_sync(FULL_WARP, number);
#endif
#pragma unroll
  for (int step = 1; step < TEAM; step *= 2) number = max(number, __shfl_xor_sync(FULL_WARP, number, step));
  return number;
}

extern "C" __global__ void __launch_bounds__(THREADS)
select_in_registers(const IN* __restrict__ x, OUT* values, i64* indices, Problem problem) {
  const int member = threadIdx.x % TEAM;
  const i64 row = i64(blockIdx.x) * (THREADS / TEAM) + threadIdx.x / TEAM;
  const IN* from = x + min(row, problem.rows - 1) * problem.length;  // threads past the last row must still shuffle
  const Index length = problem.length;

  Entry held[HELD];
#pragma unroll
  for (int i = 0; i < HELD; ++i) {
    const Index index = member + i * TEAM;
    const Entry entry = problem.entry(from[min(index, length - 1)], index);
    held[i] = index < length ? entry : Entry::last();
#pragma unroll
    for (int j = i; j > 0; --j) {  // an insertion sort is stable, so it need not compare indices
      const Entry ahead = held[j - 1], behind = held[j];
      if (behind.key > ahead.key) held[j - 1] = behind, held[j] = ahead;
    }
  }

  Index kept = 0;
  for (int rank = 0; rank < int(problem.k); ++rank) {
    const Key key = team_max(held[0].key);
    const Index index = ~team_max(held[0].key == key ? ~held[0].index : 0);
    if (rank == member) kept = index;
    if (index == held[0].index) {
#pragma unroll
      for (int i = 0; i < HELD; ++i) held[i] = i + 1 < HELD ? held[i + 1] : Entry::last();
    }
  }
  if (row < problem.rows && member < problem.k) problem.store(x, values, indices, row, member, kept);
}
