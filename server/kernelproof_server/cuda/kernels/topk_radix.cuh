// Radix select: finds a cut that the best k entries of a row pass, and not many more.
#pragma once
#include "topk.cuh"

constexpr int BINS_PER_THREAD = 32 / sizeof(Index);  // so a larger block takes a longer digit

DEVICE void increment(u32* count) { atomicAdd(count, 1u); }
DEVICE void increment(u64* count) {  // shared memory has no 64-bit atomic add, only a loop that contention starves
  u32* halves = reinterpret_cast<u32*>(count);
  if (atomicAdd(halves, 1u) == ~0u) atomicAdd(halves + 1, 1u);
}

struct alignas(16) Bin { Index digit, above, count; };  // padded, or the one wide load of it reads a neighbour too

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
      if (above < rank && rank <= above + bins.at[i])
        found = {Index(threadIdx.x * BINS_PER_THREAD + i), above, bins.at[i]};
      above += bins.at[i];
    }
  }
  __syncthreads();
  return found;
}

// The search over one row. Each pass counts the entries by their next digit, and fixes that digit of the cut. After
// the key's digits come those of the index, counted from the row's end, which matter only if many keys are equal.
struct Search {
  Key key;
  Index from_end;
  int key_bits, index_bits;  // that are not fixed yet
  Index passing;             // entries at or above the cut so far
  Index certain;             // those of them that are among the best k whatever the other digits are

  static DEVICE Search begin(const Problem& problem, Index length) {
    return {0, 0, KEY_BITS, 64 - __clzll(problem.length - 1), length, 0};
  }

  // The last entry that passes.
  DEVICE Entry cut(const Problem& problem) const { return {key, Index(problem.length - 1) - from_end}; }

  // Fills a histogram in shared memory. An entry below the cut wraps round to a huge digit.
  template <class Element>
  DEVICE void count(const Span<Element>& span, const Problem& problem, Index* histogram) const {
    store_pack(histogram + threadIdx.x * BINS_PER_THREAD, Pack<Index, BINS_PER_THREAD>{});
    __syncthreads();
    if (key_bits > 0) {
      const int bits = digit_bits(key_bits);
      span.for_each_entry(problem, [&](Entry entry) {
        const Key digit = (entry.key - key) >> (key_bits - bits);
        if (digit < (1u << bits)) increment(histogram + digit);
      });
    } else {
      const int bits = digit_bits(index_bits);
      span.for_each_entry(problem, [&](Entry entry) {
        const Index digit = (cut(problem).index - entry.index) >> (index_bits - bits);
        if (entry.key == key && digit < (1u << bits)) increment(histogram + digit);
      });
    }
    __syncthreads();
  }

  DEVICE void fix_digit(const Problem& problem, const Index* histogram) {
    const Bin bin = find_bin(histogram, problem.k - certain);
    if (key_bits > 0) {
      key_bits -= digit_bits(key_bits);
      key += Key(bin.digit) << key_bits;
    } else {
      index_bits -= digit_bits(index_bits);
      from_end += bin.digit << index_bits;
    }
    certain += bin.above;
    passing = certain + bin.count;
  }

  static DEVICE int digit_bits(int left) { return min(left, __ffs(blockDim.x * BINS_PER_THREAD) - 1); }
};
