// A merge sort that takes any count and needs no padding.
// Defines: STRETCH (entries that a thread merges), FIRST_RUN (a multiple of it).
#pragma once
#include "topk.cuh"

// Two sorted runs that lie side by side in a list, and that merge into its places from `begin` to `end`.
template <class Int> struct Runs {
  Int begin, middle, end;

  // Of a list that is sorted in runs of FIRST_RUN << level entries, the two that merge into this place.
  static DEVICE Runs around(Int place, int level, Int count) {
    const Int run = Int(FIRST_RUN) << level, begin = (place / FIRST_RUN >> level & ~Int(1)) * run;
    return {begin, min(begin + run, count), min(begin + 2 * run, count)};
  }

  // Once all before `place` is merged, the left run has got to the first position in this range that is_past() denies.
  DEVICE Int least_left(Int place) const { return max(begin + end, middle + place) - end; }
  DEVICE Int most_left(Int place) const { return min(place, middle); }
  DEVICE bool is_past(const Entry* list, Int place, Int left) const {
    return list[left].precedes(list[right_of(place, left) - 1]);
  }
  DEVICE Int right_of(Int place, Int left) const { return middle + place - left; }
};

// Writes the STRETCH places from `first` on. A binary search finds how many entries of each run come before them.
DEVICE void merge_stretch(const Entry* list, Entry* merged, const Runs<u32>& runs, u32 first) {
  u32 left = runs.least_left(first);
  for (u32 most = runs.most_left(first); left < most;) {
    const u32 probe = (left + most) / 2;
    if (runs.is_past(list, first, probe)) left = probe + 1;
    else most = probe;
  }

  u32 right = runs.right_of(first, left);
  const auto head = [=](u32 at, u32 stop) { return at < stop ? list[at] : Entry::last(); };
  Entry from_left = head(left, runs.middle), from_right = head(right, runs.end);
#pragma unroll
  for (int i = 0; i < STRETCH; ++i) {
    if (first + i >= runs.end) break;
    const bool takes_left = from_left.precedes(from_right);
    const Entry taken = takes_left ? from_left : from_right;
    merged[first + i] = taken;
    if (takes_left) from_left = head(++left, runs.middle);
    else from_right = head(++right, runs.end);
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
      merge_stretch(from, to, Runs<u32>::around(first, level, count), first);
    __syncthreads();
    Entry* const merged = to;
    to = from, from = merged;
  }
  return from;
}
