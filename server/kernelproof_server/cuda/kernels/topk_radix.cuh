// Radix select: a block finds a cut that the best k entries of a row pass, and not many more.
#pragma once
#include "rows.cuh"
#include "topk.cuh"

constexpr int BINS_PER_THREAD = 32 / sizeof(Index);  // so a larger block takes a longer digit

DEVICE void increment(u32* count) { atomicAdd(count, 1u); }
DEVICE void increment(u64* count) {  // shared memory has no 64-bit atomic add, only a loop that contention starves
  u32* halves = reinterpret_cast<u32*>(count);
  if (atomicAdd(halves, 1u) == ~0u) atomicAdd(halves + 1, 1u);
}

struct Bin { Index digit, above, count; };

// The bin that holds the entry of this rank, counting from 1 and from the highest digit.
DEVICE Bin find_bin(const Index* histogram, Index rank) {
  __shared__ Index warp_totals[32];
  __shared__ Bin found;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto bins = load_pack<BINS_PER_THREAD>(histogram + threadIdx.x * BINS_PER_THREAD);
  Index own = 0;
#pragma unroll
  for (int i = 0; i < BINS_PER_THREAD; ++i) own += bins.at[i];

  Index from_here = own;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const Index higher = __shfl_down_sync(FULL_WARP, from_here, step);
    if (lane + step < 32) from_here += higher;
  }
  Index above = from_here - own;
  if (blockDim.x > 32) {
    if (lane == 0) warp_totals[warp] = from_here;
    __syncthreads();
    Index higher = warp < lane && lane < blockDim.x / 32 ? warp_totals[lane] : 0;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) higher += __shfl_xor_sync(FULL_WARP, higher, step);
    above += higher;
  }

  if (above < rank && rank <= above + own) {
#pragma unroll
    for (int i = BINS_PER_THREAD - 1; i >= 0; --i) {
      if (above < rank && rank <= above + bins.at[i]) found = {Index(threadIdx.x * BINS_PER_THREAD + i), above, bins.at[i]};
      above += bins.at[i];
    }
  }
  __syncthreads();
  return found;
}

struct Shortlist {
  Entry cut;  // the last entry that would pass
  Index count;
};

// The search over one row. It fixes a digit of the cut with each pass, until at most `capacity` entries pass.
template <class Element> struct Search {
  const Element* row;
  Index length;
  Problem problem;
  Index capacity;
  Index* histogram;
  Index passing = length;
  Index certain = 0;  // the passing entries that are among the best k whatever the remaining digits are

  // Puts the passing entries in `list`, in no set order.
  DEVICE Shortlist shortlist(Entry* list) {
    __shared__ Index listed;
    if (threadIdx.x == 0) listed = 0;

    const Key key = narrow<Key>(KEY_BITS, [](Entry entry) { return entry.key; });
    // If too many entries have that very key, the search goes on among their indices, counted from the end.
    const Index last = problem.length - 1;
    const Index from_end =
        narrow<Index>(64 - __clzll(last), [=](Entry entry) { return entry.key == key ? last - entry.index : ~Index(0); });

    const Entry cut{key, last - from_end};
    __syncthreads();
    for_each_entry([&](Entry entry) {
      if (!cut.precedes(entry)) list[atomicAdd(&listed, Index(1))] = entry;
    });
    __syncthreads();
    return {cut, passing};
  }

  // Returns the lowest number that passes. Entries whose number has more than `bits` bits take no part.
  template <class Number, class NumberOf> DEVICE Number narrow(int bits, NumberOf number_of) {
    Number low = 0;
    while (passing > capacity && bits > 0) {
      const int digit_bits = min(bits, __ffs(blockDim.x * BINS_PER_THREAD) - 1);
      bits -= digit_bits;
      store_pack(histogram + threadIdx.x * BINS_PER_THREAD, Pack<Index, BINS_PER_THREAD>{});
      __syncthreads();
      for_each_entry([&](Entry entry) {
        const Number digit = (number_of(entry) - low) >> bits;  // wraps to a huge one below `low`
        if (digit < (1u << digit_bits)) increment(histogram + digit);
      });
      __syncthreads();
      const Bin bin = find_bin(histogram, problem.k - certain);
      low += Number(bin.digit) << bits;
      certain += bin.above;
      passing = certain + bin.count;
    }
    return low;
  }

  template <class Visit> DEVICE void for_each_entry(Visit visit) const {
    for_each_in_row(row, length, threadIdx.x, blockDim.x,
                    [&](Element element, Index i) { visit(problem.entry(element, i)); });
  }
};
