// Sorts lists of k entries, one a row, that are too long for one block: tiles first, then a launch for each doubling.
// Defines: those of topk.cuh; TILE.
#include "topk_sort.cuh"

extern "C" __global__ void sort_tiles(Entry* lists, Problem problem) {
  __shared__ Entry list[TILE], spare[TILE];
  const i64 tiles_in_row = (problem.k + TILE - 1) / TILE;
  for (i64 tile = blockIdx.x; tile < problem.rows * tiles_in_row; tile += gridDim.x) {
    const i64 first = tile % tiles_in_row * TILE;
    const int count = min(i64(TILE), problem.k - first);
    Entry* entries = lists + tile / tiles_in_row * problem.k + first;
    for (int i = threadIdx.x; i < count; i += blockDim.x) list[i] = entries[i];
    __syncthreads();
    const Entry* sorted = sort_in_block(list, spare, count);
    for (int i = threadIdx.x; i < count; i += blockDim.x) entries[i] = sorted[i];
    __syncthreads();
  }
}

// The last merge, which has no `merged`, writes the outputs.
extern "C" __global__ void merge_runs(const Entry* __restrict__ lists, Entry* merged, Problem problem, i64 run,
                                      const IN* x, OUT* values, i64* indices) {
  const i64 step = i64(gridDim.x) * blockDim.x;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < problem.rows * problem.k; i += step) {
    const i64 row = i / problem.k, first = row * problem.k;
    const i64 place = merged_place<Index>(lists + first, problem.k, run, i - first);
    if (merged) merged[first + place] = lists[i];
    else problem.store(x, values, indices, row, place, lists[i].index);
  }
}
