// A block to a row, which is a row of x or a list of entries that an earlier launch made. Rows start `pitch` elements
// apart, and are that long if there are no `lengths`.
// Defines: those of topk.cuh; ELEMENT (IN or Entry), SORTS (which of the two kernels).
#include "topk_radix.cuh"
#include "topk_sort.cuh"

extern __shared__ uint4 workspace[];

#if SORTS

// Gives the final answer. Shared memory holds the list, then the histogram, whose room the sort takes over.
extern "C" __global__ void __launch_bounds__(1024)
select_and_sort(const ELEMENT* __restrict__ elements, const Index* lengths, i64 pitch, Problem problem, i64 capacity,
                const IN* x, OUT* values, i64* indices) {
  Entry *list = reinterpret_cast<Entry*>(workspace), *spare = list + capacity;
  for (i64 row = blockIdx.x; row < problem.rows; row += gridDim.x) {
    const Index length = lengths ? lengths[row] : pitch;
    Search<ELEMENT> search{elements + row * pitch, length, problem, Index(capacity), reinterpret_cast<Index*>(spare)};
    const Entry* sorted = sort_in_block(list, spare, search.shortlist(list).count);
    for (int rank = threadIdx.x; rank < problem.k; rank += blockDim.x)
      problem.store(x, values, indices, row, rank, sorted[rank].index);
    __syncthreads();
  }
}

#else

// Leaves each row's list in global memory, `capacity` entries apart, and describes it in `shortlists` if given.
extern "C" __global__ void __launch_bounds__(1024)
select_unsorted(const ELEMENT* __restrict__ elements, const Index* lengths, i64 pitch, Problem problem, i64 capacity,
                Entry* lists, Shortlist* shortlists) {
  for (i64 row = blockIdx.x; row < problem.rows; row += gridDim.x) {
    const Index length = lengths ? lengths[row] : pitch;
    Search<ELEMENT> search{elements + row * pitch, length, problem, Index(capacity), reinterpret_cast<Index*>(workspace)};
    const Shortlist shortlist = search.shortlist(lists + row * capacity);
    if (shortlists && threadIdx.x == 0) shortlists[row] = shortlist;
  }
}

#endif
