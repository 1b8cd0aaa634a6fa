// Holds every element of an output to its bound, which formula.cuh gives, and sums up what it finds block by block.
// Defines: RANK, and DTYPES, four bits an operand. The layout of what it writes recurs in readings.py.
#include "formula.cuh"
#include "tally.cuh"

constexpr int THREADS = 128, BINS = 64, WORST = 8;
constexpr int FIELDS_AT_ONCE = 3 * WORST;  // as many as fit where the worst elements were

struct Problem {
  Tensor<RANK> operands[OPERANDS];  // broadcast to the output's shape; the first is the output itself
  i64 first, stop, sizes[RANK];
  i64 stride[RANK];      // the number of threads, as a position
  u64 bin_scales[RANK];  // 2^64 BINS / size, rounded up, for an axis that is longer than BINS
  i64 in_grid[RANK];     // how far a bin of each axis moves an element in the error map's grid
  double ulp_edges[EDGES];
  double* blocks;         // for each: a Tally, its worst elements, and one taken blindly
  unsigned* peaks;        // the largest marks: in the grid, then in the bins of each axis
  unsigned short* marks;  // of each element
  double* expected;       // of each element, if not null
  double constants[CONSTANTS];
};

struct Element {
  double ratio, offset, expected;

  DEVICE bool worse_than(const Element& other) const {
    return ratio > other.ratio || (ratio == other.ratio && offset < other.offset);
  }
};

struct Block {
  double tally[FIELDS];
  Element worst[WORST], blind;
};

DEVICE unsigned mark_of(double ratio) {
  const unsigned top = bits_of(ratio) >> 48;
  return top + (top == 0x3ff0 && ratio > 1);
}

DEVICE void raise(unsigned* peak, unsigned mark) {
  if (mark > *const_cast<volatile unsigned*>(peak)) atomicMax(peak, mark);
}

DEVICE void raise_peaks(const Problem& p, unsigned* peaks, const i64 (&position)[RANK], unsigned mark) {
  int cell = 0;
#pragma unroll
  for (int axis = 0; axis < RANK; ++axis) {
    const int bin = p.bin_scales[axis] ? __umul64hi(position[axis], p.bin_scales[axis]) : position[axis];
    raise(peaks + (BINS + axis) * BINS + bin, mark);
    cell += bin * int(p.in_grid[axis]);
  }
  raise(peaks + cell, mark);
}

DEVICE void advance(const Problem& p, i64 (&position)[RANK]) {
  bool carry = false;
#pragma unroll
  for (int axis = RANK - 1; axis >= 0; --axis) {
    position[axis] += p.stride[axis] + carry;
    carry = position[axis] >= p.sizes[axis];
    if (carry) position[axis] -= p.sizes[axis];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 5) scan(const Problem p) {
  constexpr int PEAKS = (BINS + RANK) * BINS;
  __shared__ unsigned peaks[PEAKS];
  __shared__ union {
    Element worst[WORST][THREADS];  // each thread's own, the worst first
    double tallies[FIELDS_AT_ONCE][THREADS];
  } shared;
  __shared__ int next[THREADS];
  Block& block = reinterpret_cast<Block*>(p.blocks)[blockIdx.x];
  const int me = threadIdx.x;

  for (int at = me; at < PEAKS; at += THREADS) peaks[at] = 0;
  for (int place = 0; place < WORST; ++place) shared.worst[place][me] = {-1, 0, 0};
  next[me] = 0;
  __syncthreads();

  Tally tally;
  const i64 start = p.first + blockIdx.x * i64(THREADS), rounds = (p.stop - start - 1) / thread_count() + 1;
  const i64 scatter = (blockIdx.x + 1) * 0x9e3779b1LL >> 8;
  i64 blind = start + scatter / THREADS % rounds * thread_count() + scatter % THREADS;
  if (blind >= p.stop) blind = start + scatter % THREADS % (p.stop - start);

  i64 position[RANK], rest = start + me;
#pragma unroll
  for (int axis = RANK - 1; axis >= 0; --axis) position[axis] = peel(rest, p.sizes[axis]);

  for (i64 at = start + me; at < p.stop; at += thread_count(), advance(p, position)) {
    i64 offsets[OPERANDS] = {};
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
#pragma unroll
      for (int n = 0; n < OPERANDS; ++n) offsets[n] += position[axis] * p.operands[n].strides[axis];
    }
    double operands[OPERANDS];
#pragma unroll
    for (int n = 0; n < OPERANDS; ++n) {
      operands[n] = Data{p.operands[n].data.start, DType(i64(DTYPES) >> 4 * n & 15)}[offsets[n]];
    }

    const Results found = formula(operands, p.constants);
    tally.add(operands[0], found.expected, found.ratio, found.ulp, found.zero_passes, p.ulp_edges);
    tally.add_bound(operands[0], found.expected, found.bound, found.unlimited);
    tally.count(UNDECIDED, found.undecided);
    const unsigned mark = p.marks[at] = mark_of(found.ratio);
    if (p.expected) p.expected[at] = found.expected;
    if (mark) raise_peaks(p, peaks, position, mark);

    const Element element = {found.ratio, double(at), found.expected};
    if (at == blind) block.blind = element;
    if (element.ratio > shared.worst[WORST - 1][me].ratio) {
      int place = WORST - 1;
      for (; place && element.worse_than(shared.worst[place - 1][me]); --place) {
        shared.worst[place][me] = shared.worst[place - 1][me];
      }
      shared.worst[place][me] = element;
    }
  }
  __syncthreads();

  for (int at = me; at < PEAKS; at += THREADS) raise(p.peaks + at, peaks[at]);
  for (int place = 0; me == 0 && place < WORST; ++place) {
    int best = 0;
    Element element = shared.worst[next[0]][0];
    for (int other = 1; other < THREADS; ++other) {
      if (shared.worst[next[other]][other].worse_than(element)) element = shared.worst[next[other]][best = other];
    }
    block.worst[place] = element;
    ++next[best];
  }

#pragma unroll
  for (int first = 0; first < FIELDS; first += FIELDS_AT_ONCE) {
    __syncthreads();
#pragma unroll
    for (int row = 0; row < FIELDS_AT_ONCE; ++row) {
      if (first + row < FIELDS) shared.tallies[row][me] = tally[first + row];
    }
    __syncthreads();
    if (const int field = first + me; me < FIELDS_AT_ONCE && field < FIELDS) {
      double merged = 0;
      for (int other = 0; other < THREADS; ++other) merged = Tally::merge(field, merged, shared.tallies[me][other]);
      block.tally[field] = merged;
    }
  }
}
