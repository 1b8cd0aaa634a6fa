// Holds every element of a part of an output to its bound, which formula.cuh gives. Each block adds what it finds to
// its report on the earlier parts. Defines: RANK; DTYPES, four bits an operand; and LARGE, if an offset needs 64 bits.
#include "formula.cuh"
#include "worst.cuh"

constexpr int BINS = 64, PICKS = 48, BLIND = 8, PEAKS = (BINS + RANK) * BINS;

struct Problem {
  i64 first, stop;
  i64 earlier_blocks;               // the most that an earlier part had
  unsigned short* codes;            // of each element of the part, if not null
  double* expected;                 // likewise
  Tensor<RANK> operands[OPERANDS];  // broadcast to the output's shape; the first is the output itself
  i64 sizes[RANK];
  i64 stride[RANK];      // the number of threads, as a position
  u64 bin_scales[RANK];  // 2^64 BINS / size, rounded up, for an axis that is longer than BINS
  i64 in_grid[RANK];     // how far a bin of each axis moves an element in the error map's grid
  double ulp_edges[EDGES];
  unsigned* peaks;           // the largest codes: in the grid, then in the bins of each axis that the grid lacks
  double* picked;            // the operands of the picks
  Element* blind;            // These are reported whatever their errors are.
  Block* blocks;
  i64 picks[PICKS];          // flat offsets, then -1
  i64 blind_offsets[BLIND];  // likewise, and ascending
  double constants[CONSTANTS];
};

struct Position {
  Offset along[RANK];

  static DEVICE Position of(const Problem& p, i64 flat) {
    Position position;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; --axis) position.along[axis] = peel(flat, p.sizes[axis]);
    return position;
  }

  DEVICE void advance(const Problem& p) {
    bool carry = false;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; --axis) {
      along[axis] += Offset(p.stride[axis]) + carry;
      carry = along[axis] >= Offset(p.sizes[axis]);
      if (carry) along[axis] -= Offset(p.sizes[axis]);
    }
  }
};

// An element's operands as they lie in memory. Converting them would wait for the loads.
struct Fetched {
  u64 bits[OPERANDS];

  static DEVICE DType dtype(int n) { return DType(i64(DTYPES) >> 4 * n & 15); }

  DEVICE void fetch(const Problem& p, const Position& position) {
#pragma unroll
    for (int n = 0; n < OPERANDS; ++n) {
      Offset offset = 0;
#pragma unroll
      for (int axis = 0; axis < RANK; ++axis) offset += position.along[axis] * Offset(p.operands[n].strides[axis]);
      bits[n] = Data{p.operands[n].data.start, dtype(n)}.bits(offset);
    }
  }

  DEVICE void convert(double* operands) const {
#pragma unroll
    for (int n = 0; n < OPERANDS; ++n) operands[n] = value_of(bits[n], dtype(n));
  }
};

DEVICE unsigned code_of(double ratio) {
  const unsigned top = bits_of(ratio) >> 48;
  return top + (top == 0x3ff0 && ratio > 1);
}

DEVICE void raise(unsigned* peak, unsigned code) {
  if (code > *const_cast<volatile unsigned*>(peak)) atomicMax(peak, code);
}

DEVICE void raise_peaks(const Problem& p, unsigned* peaks, const Position& position, unsigned code) {
  int cell = 0;
#pragma unroll
  for (int axis = 0; axis < RANK; ++axis) {
    const u64 along = LARGE ? u64(position.along[axis]) : unsigned(position.along[axis]);
    const int bin = p.bin_scales[axis] ? __umul64hi(along, p.bin_scales[axis]) : along;
    if (!p.in_grid[axis]) raise(peaks + (BINS + axis) * BINS + bin, code);
    cell += bin * int(p.in_grid[axis]);
  }
  raise(peaks + cell, code);
}

// Returns a ratio that no element among the block's worst can be down to. Each of WORST groups of threads keeps the top
// half of its largest ratio, so that many elements reach the least of those.
DEVICE double raise_floor(unsigned* largest, const Ranking& ranking) {
  raise(largest + threadIdx.x % WORST, bits_of(ranking.elements[0].ratio) >> 32);
  unsigned least = ~0u;
#pragma unroll
  for (int group = 0; group < WORST; ++group) {
    const unsigned top = const_cast<volatile unsigned*>(largest)[group];
    least = top < least ? top : least;
  }
  const double own = ranking.count == WORST ? ranking.elements[WORST - 1].ratio : -1;
  return least ? fmax(own, from_bits((i64(least) << 32) - 1)) : own;
}

// Returns the first blind element from `at` on that falls to this thread, as a slot, or -1.
DEVICE int next_blind(const Problem& p, i64 at) {
  for (int slot = 0; slot < BLIND; ++slot) {
    const i64 ahead = p.blind_offsets[slot] - at;
    if (ahead >= 0 && p.blind_offsets[slot] < p.stop && unsigned(ahead) % unsigned(thread_count()) == 0) return slot;
  }
  return -1;
}

// `staging` is shared memory that the block has done with.
DEVICE void merge_tallies(const Tally& tally, double* staging, double (&all)[FIELDS], bool fresh) {
  constexpr int ROW = THREADS + 1, AT_ONCE = PEAKS * sizeof(unsigned) / sizeof(double) / ROW;
  const int me = threadIdx.x;
#pragma unroll
  for (int first = 0; first < FIELDS; first += AT_ONCE) {
    __syncthreads();
#pragma unroll
    for (int row = 0; row < AT_ONCE; ++row) {
      if (first + row < FIELDS) staging[row * ROW + me] = tally[first + row];
    }
    __syncthreads();
    if (const int field = first + me; me < AT_ONCE && field < FIELDS) {
      double sum = fresh ? 0 : all[field];
#pragma unroll 8
      for (int other = 0; other < THREADS; ++other) sum = Tally::merge(field, sum, staging[me * ROW + other]);
      all[field] = sum;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) scan(const Problem p) {
  __shared__ union {
    unsigned peaks[PEAKS];
    double staging[PEAKS / 2];
  } shared;
  __shared__ unsigned largest[WORST];
  Block& block = p.blocks[blockIdx.x];
  const int me = threadIdx.x;
  const bool fresh = blockIdx.x >= p.earlier_blocks;

  for (int at = me; at < PEAKS; at += THREADS) shared.peaks[at] = 0;
  if (me < WORST) largest[me] = 0;
  __syncthreads();

  Fetched next;
  if (const i64 pick = blockIdx.x == 0 && me < PICKS ? p.picks[me] : -1; pick >= p.first && pick < p.stop) {
    next.fetch(p, Position::of(p, pick));
    next.convert(p.picked + me * OPERANDS);
  }

  Ranking ranking;
  double floor = -1;
  if (!fresh && me < WORST && ranking.add(block.worst[me])) floor = raise_floor(largest, ranking);

  Tally tally;
  const int count = p.stop - p.first, start = thread_number(), stride = thread_count();
  const auto blind_from = [&](int at) {
    const int slot = next_blind(p, p.first + at);
    return slot < 0 ? -1 : int(p.blind_offsets[slot] - p.first);
  };
  int blind = blind_from(start);
  Position ahead = Position::of(p, p.first + start);
  if (start < count) next.fetch(p, ahead);
  for (int at = start; at < count; at += stride) {
    double operands[OPERANDS];
    next.convert(operands);
    const Position position = ahead;
    ahead.advance(p);
    if (at + stride < count) next.fetch(p, ahead);

    const Results found = formula(operands, p.constants);
    tally.add(operands[0], found.expected, found.ratio, found.ulp, found.zero_passes, p.ulp_edges);
    tally.add_bound(operands[0], found.expected, found.bound, found.unlimited);
    tally.count(UNDECIDED, found.undecided);
    if (found.excess) tally.note(EXCESS, found.excess);
    const unsigned code = code_of(found.ratio);
    if (p.codes) p.codes[at] = code;
    if (p.expected) p.expected[at] = found.expected;
    if (code) raise_peaks(p, shared.peaks, position, code);

    if (at == blind || found.ratio > floor) {
      const Element element = {found.ratio, double(p.first + at), found.expected, operands[0], found.bound};
      if (at == blind) p.blind[next_blind(p, p.first + at)] = element, blind = blind_from(at + stride);
      if (ranking.add(element)) floor = raise_floor(largest, ranking);
    }
  }
  if (ranking.count) tally.note(MAX_RATIO, ranking.elements[0].ratio);
  __syncthreads();

#pragma unroll 11
  for (int at = me; at < PEAKS; at += THREADS) {
    if (shared.peaks[at] > p.peaks[at]) atomicMax(p.peaks + at, shared.peaks[at]);  // A stale peak is only too low.
  }
  merge_tallies(tally, shared.staging, block.tally, fresh);
  ranking.merge_into(block.worst);
}
