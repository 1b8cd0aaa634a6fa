// A merge sort in which each entry works out its own place, which takes any count and needs no padding.
#pragma once
#include "topk.cuh"

// Where entry i goes when the sorted runs of a list, `run` entries each (a power of two), are merged in pairs.
template <class Int> DEVICE Int merged_place(const Entry* list, Int count, Int run, Int i) {
  const Entry entry = list[i];
  const Int pair = i & ~(2 * run - 1), other = pair + (~i & run);
  Int ahead = 0;
  for (Int most = other < count ? min(run, count - other) : 0; ahead < most;) {
    const Int middle = (ahead + most) / 2;
    if (list[other + middle].precedes(entry)) ahead = middle + 1;
    else most = middle;
  }
  return pair + (i & (run - 1)) + ahead;
}

// A block sorts a list in shared memory. Returns whichever of `list` and `spare` ends up with the result.
DEVICE const Entry* sort_in_block(Entry* list, Entry* spare, int count) {
  constexpr int FIRST_RUN = 32;  // a warp ranks these by counting, and its reads are broadcasts
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const Entry entry = list[i];
    const int first = i & -FIRST_RUN, end = min(first + FIRST_RUN, count);
    int place = first;
    for (int j = first; j < end; ++j) place += list[j].precedes(entry);
    spare[place] = entry;
  }
  __syncthreads();
  Entry *from = spare, *to = list;
  for (int run = FIRST_RUN; run < count; run *= 2) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) to[merged_place(from, count, run, i)] = from[i];
    __syncthreads();
    Entry* const merged = to;
    to = from, from = merged;
  }
  return from;
}
