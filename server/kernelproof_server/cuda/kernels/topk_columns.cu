// Small k along an axis that is not the last, read in place. A thread walks a whole row, so its neighbours read
// adjacent elements, and keeps the best so far in order.
// Defines: those of topk.cuh; THREADS, K.
#include "topk.cuh"

DEVICE void insert(Entry (&best)[K], Entry entry) {
  if (!entry.precedes(best[K - 1])) return;
  best[K - 1] = entry;
#pragma unroll
  for (int i = K - 1; i > 0; --i) {
    const Entry ahead = best[i - 1], behind = best[i];
    if (behind.precedes(ahead)) best[i - 1] = behind, best[i] = ahead;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
select_in_columns(const IN* __restrict__ x, OUT* __restrict__ values, i64* __restrict__ indices, Problem problem) {
  const i64 row = i64(blockIdx.x) * THREADS + threadIdx.x, outer = row / problem.spacing, inner = row % problem.spacing;
  if (row >= problem.rows) return;
  x += outer * problem.length * problem.spacing + inner;

  Entry best[K];
#pragma unroll
  for (int i = 0; i < K; ++i) best[i] = Entry::last();
  for_each_pack<1>(x, Index(problem.length), problem.spacing, 0, 1,
                   [&](const Pack<IN, 1>& pack, Index index) { insert(best, problem.entry(pack.at[0], index)); });
#pragma unroll
  for (int rank = 0; rank < K; ++rank) {
    const i64 offset = (outer * K + rank) * problem.spacing + inner;
    values[offset] = convert<OUT>(x[best[rank].index * problem.spacing]);
    indices[offset] = best[rank].index;
  }
}
