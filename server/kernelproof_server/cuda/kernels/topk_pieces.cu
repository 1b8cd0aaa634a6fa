// Radix select for any k, with each row cut into pieces, a block to a piece, and a launch for each digit. A launch
// starts by fixing the digit that the one before counted; every block of a row does so, and comes to the same result.
// Defines: those of topk.cuh; ELEMENT (IN or Entry), THREADS.
#include "topk_radix.cuh"

constexpr int BINS = THREADS * BINS_PER_THREAD;

// What one launch leaves for the next, about one row. It starts out zeroed.
struct alignas(64) Pass {
  Index histogram[BINS];
  Search search;  // before this digit
};

// Rows start `pitch` elements apart, and are that long if there are no `lengths`.
struct Rows {
  const ELEMENT* elements;
  const Index* lengths;
  i64 pitch, pieces;

  DEVICE Index length(i64 row) const { return lengths ? lengths[row] : pitch; }

  DEVICE Span<ELEMENT> piece(i64 row, Index number) const {
    const Index size = length(row) / Index(pieces) / 16 * 16 + 16;  // a multiple of 16 keeps an aligned row's pieces so
    const Index first = min(number * size, length(row));
    return {elements + row * pitch, first, min(size, length(row) - first), int(threadIdx.x), THREADS};
  }

  DEVICE Search resume(const Problem& problem, i64 row, const Pass* previous) const {
    if (!previous) return Search::begin(problem, length(row));
    Search search = previous[row].search;
    if (search.passing > problem.k) search.fix_digit(problem, previous[row].histogram);
    return search;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 4)
count_digits(Rows rows, Problem problem, const Pass* previous, Pass* passes) {
  alignas(16) __shared__ Index histogram[BINS];
  const u32 row = blockIdx.x / u32(rows.pieces), piece = blockIdx.x % u32(rows.pieces);
  const Search search = rows.resume(problem, row, previous);
  if (piece == 0 && threadIdx.x == 0) passes[row].search = search;
  if (search.passing == problem.k) return;
  search.count(rows.piece(row, piece), problem, histogram);
  for (int bin = threadIdx.x; bin < BINS; bin += THREADS)
    if (histogram[bin]) atomicAdd(&passes[row].histogram[bin], histogram[bin]);
}

// Lists exactly k entries a row, in no set order. `listed` starts out zeroed.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
list_best(Rows rows, Problem problem, const Pass* previous, Entry* lists, Index* listed) {
  const u32 row = blockIdx.x / u32(rows.pieces), piece = blockIdx.x % u32(rows.pieces);
  const Entry cut = rows.resume(problem, row, previous).cut(problem);
  append_passing(rows.piece(row, piece), problem, lists + row * problem.k, listed + row,
                 [=](Entry entry) { return !cut.precedes(entry); });
}
