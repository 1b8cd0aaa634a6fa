// Sorts lists of k entries, one a row, that are too long for one block: tiles first, then a launch for each doubling.
// Defines: those of topk.cuh and topk_sort.cuh; TILE (FIRST_RUN times a power of two).
#include "topk_sort.cuh"

extern "C" __global__ void sort_tiles(Entry* lists, Problem problem) {
  __shared__ Entry list[TILE], spare[TILE];
  const i64 tiles_in_row = (problem.k + TILE - 1) / TILE, first = blockIdx.x % tiles_in_row * TILE;
  const int count = min(i64(TILE), problem.k - first);
  Entry* entries = lists + blockIdx.x / tiles_in_row * problem.k + first;
  for (int i = threadIdx.x; i < count; i += blockDim.x) list[i] = entries[i];
  __syncthreads();
  const Entry* sorted = sort_in_block(list, spare, count);
  for (int i = threadIdx.x; i < count; i += blockDim.x) entries[i] = sorted[i];
}

// Merges runs of TILE << doubling entries. The last merge, which has no `merged`, writes the outputs.
extern "C" __global__ void merge_runs(const Entry* __restrict__ lists, Entry* __restrict__ merged, Problem problem,
                                      int doubling, const IN* __restrict__ x, OUT* values, i64* indices) {
  const i64 stretches = (problem.k + STRETCH - 1) / STRETCH, number = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 row = number / stretches, first = (number - row * stretches) * STRETCH;
  if (row >= problem.rows) return;
  const int level = __ffs(TILE / FIRST_RUN) - 1 + doubling;
  merge_stretch<Index>(lists + row * problem.k, problem.k, level, first, [&](Index place, Entry entry) {
    if (merged) merged[row * problem.k + place] = entry;
    else problem.store(x, values, indices, row, place, entry.index);
  });
}
