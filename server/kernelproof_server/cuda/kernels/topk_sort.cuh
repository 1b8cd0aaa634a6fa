// A merge sort that takes any count and needs no padding.
// Defines: STRETCH (entries that a thread merges), FIRST_RUN (a multiple of it).
#pragma once
#include "topk.cuh"

// The list is sorted in runs of FIRST_RUN << level entries, which are merged in pairs. This calls put(place, entry) for
// the STRETCH places from `first` on. A binary search finds how many entries of each run come before them.
template <class Int, class Put> DEVICE void merge_stretch(const Entry* list, Int count, int level, Int first, Put put) {
  const Int run = Int(FIRST_RUN) << level, begin = (first / FIRST_RUN >> level & ~Int(1)) * run;
  const Int middle = min(begin + run, count), end = min(middle + run, count);
  const Int both = middle + first;  // the sum of the two positions, once all before `first` is merged
  Int left = max(begin + end, both) - end;
  for (Int most = min(first, middle); left < most;) {
    const Int probe = (left + most) / 2;
    if (list[probe].precedes(list[both - probe - 1])) left = probe + 1;
    else most = probe;
  }

  Int right = both - left;
  const auto head = [=](Int at, Int stop) { return at < stop ? list[at] : Entry::last(); };
  Entry from_left = head(left, middle), from_right = head(right, end);
#pragma unroll
  for (int i = 0; i < STRETCH; ++i) {
    if (first + i >= end) break;
    const bool takes_left = from_left.precedes(from_right);
    put(first + i, takes_left ? from_left : from_right);
    if (takes_left) from_left = head(++left, middle);
    else from_right = head(++right, end);
  }
}

// A block sorts a list in shared memory. Returns whichever of `list` and `spare` ends up with the result.
DEVICE const Entry* sort_in_block(Entry* list, Entry* spare, u32 count) {
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) {  // the first runs, by counting
    const Entry entry = list[i];
    const u32 first = i - i % FIRST_RUN, end = min(first + FIRST_RUN, count);
    u32 place = first;
    for (u32 j = first; j < end; ++j) place += list[j].precedes(entry);
    spare[place] = entry;
  }
  __syncthreads();
  Entry *from = spare, *to = list;
  for (int level = 0; FIRST_RUN << level < count; ++level) {
    for (u32 first = threadIdx.x * STRETCH; first < count; first += blockDim.x * STRETCH)
      merge_stretch(from, count, level, first, [=](u32 place, Entry entry) { to[place] = entry; });
    __syncthreads();
    Entry* const merged = to;
    to = from, from = merged;
  }
  return from;
}
