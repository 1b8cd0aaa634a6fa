// Sorts lists of k entries, one a row, that are too long for one block: tiles first, then a launch for each doubling.
// Defines: those of topk.cuh and topk_sort.cuh; TILE (FIRST_RUN times a power of two).
#include "topk_sort.cuh"

constexpr int THREADS = TILE / STRETCH;

// A block's places in the list of one row.
struct Tile {
  i64 row;
  Index first;
  u32 count;

  DEVICE Tile(const Problem& problem) {
    const u32 in_row = (problem.k + TILE - 1) / TILE;
    row = blockIdx.x / in_row, first = Index(blockIdx.x % in_row) * TILE;
    count = min(i64(TILE), problem.k - i64(first));
  }

  template <class Visit> DEVICE void for_each_place(Visit visit) const {
#pragma unroll
    for (u32 base = 0; base < TILE; base += THREADS)
      if (base + threadIdx.x < count) visit(base + threadIdx.x);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) sort_tiles(Entry* lists, Problem problem) {
  __shared__ Entry list[TILE], spare[TILE];
  const Tile tile(problem);
  Entry* entries = lists + tile.row * problem.k + tile.first;
  tile.for_each_place([&](u32 i) { list[i] = entries[i]; });
  __syncthreads();
  const Entry* sorted = sort_in_block(list, spare, tile.count);
  tile.for_each_place([&](u32 i) { entries[i] = sorted[i]; });
}

// Where the left run has got to, once all before `place` is merged. A warp makes 32 probes at a time, since each waits
// for global memory.
DEVICE Index search_in_warp(const Entry* list, const Runs<Index>& runs, Index place) {
  Index left = runs.least_left(place);
  for (Index most = runs.most_left(place); left < most;) {
    const Index step = (most - left + 31) / 32, probe = left + threadIdx.x % 32 * step + step - 1;
    left += step * __popc(__ballot_sync(FULL_WARP, probe < most && runs.is_past(list, place, probe)));
    most = min(most, left + step - 1);
  }
  return left;
}

// Merges runs of TILE << doubling entries, a tile of the result to a block. The last merge, which has no `merged`,
// writes the outputs.
extern "C" __global__ void __launch_bounds__(THREADS)
merge_runs(const Entry* __restrict__ lists, Entry* __restrict__ merged, Problem problem, int doubling,
           const IN* __restrict__ x, OUT* values, i64* indices) {
  __shared__ Entry list[TILE], spare[TILE];
  __shared__ Index lefts[2];
  const Tile tile(problem);
  const Entry* entries = lists + tile.row * problem.k;
  const auto runs = Runs<Index>::around(tile.first, __ffs(TILE / FIRST_RUN) - 1 + doubling, problem.k);
  if (const int warp = threadIdx.x / 32; warp < 2) {
    const Index left = search_in_warp(entries, runs, tile.first + warp * tile.count);
    if (threadIdx.x % 32 == 0) lefts[warp] = left;
  }
  __syncthreads();

  const Index left = lefts[0], right = runs.right_of(tile.first, left);
  const u32 from_left = lefts[1] - left;
  tile.for_each_place([&](u32 i) { list[i] = entries[i < from_left ? left + i : right + (i - from_left)]; });
  __syncthreads();
  if (threadIdx.x * STRETCH < tile.count) merge_stretch(list, spare, {0, from_left, tile.count}, threadIdx.x * STRETCH);
  __syncthreads();
  tile.for_each_place([&](u32 i) {
    if (merged) merged[tile.row * problem.k + tile.first + i] = spare[i];
    else problem.store(x, values, indices, tile.row, tile.first + i, spare[i].index);
  });
}
