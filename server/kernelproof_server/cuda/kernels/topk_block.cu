// A block to a row, which is a row of x or a list of entries that an earlier launch made. Rows start `pitch` elements
// apart, and are that long if there are no `lengths`.
// Defines: those of topk.cuh and topk_sort.cuh; ELEMENT (IN or Entry), SORTS (which of the two kernels).
#include "topk_radix.cuh"
#include "topk_sort.cuh"

extern __shared__ uint4 workspace[];

// Puts the best entries of a row in `list`, in no set order: at least k of them, and at most `capacity`.
DEVICE Shortlist shortlist(const ELEMENT* row, Index length, const Problem& problem, Index capacity, Index* histogram,
                           Entry* list) {
  const Span<ELEMENT> span{row, 0, length, int(threadIdx.x), int(blockDim.x)};
  Search search = Search::begin(problem, length);
  while (search.passing > capacity) {
    search.count(span, problem, histogram);
    search.fix_digit(problem, histogram);
  }

  __shared__ u32 listed;
  if (threadIdx.x == 0) listed = 0;
  __syncthreads();
  const Entry cut = search.cut(problem);
  span.for_each_entry(problem, [&](Entry entry) {
    if (!cut.precedes(entry)) list[atomicAdd(&listed, 1u)] = entry;
  });
  __syncthreads();
  return {cut, search.passing};
}

#if SORTS

// Gives the final answer. Shared memory holds the list, then the histogram, whose room the sort takes over.
extern "C" __global__ void __launch_bounds__(1024)
select_and_sort(const ELEMENT* __restrict__ elements, const Index* lengths, i64 pitch, Problem problem, int capacity,
                const IN* x, OUT* values, i64* indices) {
  Entry *list = reinterpret_cast<Entry*>(workspace), *spare = list + capacity;
  Index* histogram = reinterpret_cast<Index*>(spare);
  for (i64 row = blockIdx.x; row < problem.rows; row += gridDim.x) {
    const Index length = lengths ? lengths[row] : pitch;
    const Shortlist best = shortlist(elements + row * pitch, length, problem, capacity, histogram, list);
    const Entry* sorted = sort_in_block(list, spare, best.count);
    for (int rank = threadIdx.x; rank < problem.k; rank += blockDim.x)
      problem.store(x, values, indices, row, rank, sorted[rank].index);
    __syncthreads();
  }
}

#else

// Leaves each row's list in global memory, `capacity` entries apart.
extern "C" __global__ void __launch_bounds__(1024)
select_unsorted(const ELEMENT* __restrict__ elements, const Index* lengths, i64 pitch, Problem problem, int capacity,
                Entry* lists, Shortlist* shortlists) {
  Index* histogram = reinterpret_cast<Index*>(workspace);
  for (i64 row = blockIdx.x; row < problem.rows; row += gridDim.x) {
    const Index length = lengths ? lengths[row] : pitch;
    Entry* list = lists + row * capacity;
    const Shortlist best = shortlist(elements + row * pitch, length, problem, capacity, histogram, list);
    if (threadIdx.x == 0) shortlists[row] = best;
  }
}

#endif
