// Each sum of a Conv, and the norm of its terms, as a tiled matrix product of windows and filters.
// Defines: DTYPE; FILTERS, a block's filters, all of one group; and OWN_PLACES and OWN_FILTERS, a thread's share.
#include "basics.cuh"

constexpr int THREADS = 128, TERMS = 16;  // the terms that a block holds at a time
constexpr int COLUMNS = FILTERS / OWN_FILTERS, ROWS = THREADS / COLUMNS, PLACES = ROWS * OWN_PLACES;

struct Problem {
  Tensor<5> x, w;  // as (batch or filter, channel, depth, height, width)
  Axis axes[3];
  i64 places, groups, channels, filters;  // the last two in one group
  double *total, *norm;
  i64 output_strides[5];
};

// Float32 holds the square of any product of two float16 values, and a norm needs no more than its accuracy.
template <bool NARROW> struct SquareOf { using type = double; };
template <> struct SquareOf<true> { using type = float; };
using Square = SquareOf<DTYPE == F16>::type;

// A place and a term add up to a cell of x. Sizes and padding are below 2^31, so one outside x stays so modulo 2^32.
struct alignas(16) Position {
  unsigned cell[3], exists;
  i64 in_x, elsewhere;  // the last in the output for a place, and in a filter for a term
};

DEVICE Position place_at(const Problem& p, i64 place) {
  Position at = {{}, place < p.places};
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const i64 output = peel(place, p.axes[d].outputs), cell = output * p.axes[d].stride - p.axes[d].before;
    at.cell[d] = cell;
    at.in_x += cell * p.x.strides[2 + d];
    at.elsewhere += output * p.output_strides[2 + d];
  }
  at.in_x += place * p.x.strides[0];
  at.elsewhere += place * p.output_strides[0];
  return at;
}

DEVICE Position term_at(const Problem& p, i64 term) {
  const i64 channel = peel(term, p.channels);
  Position at = {{}, true, channel * p.x.strides[1], channel * p.w.strides[1]};
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const i64 tap = peel(term, p.axes[d].taps);
    at.cell[d] = tap * p.axes[d].dilation;
    at.in_x += tap * p.axes[d].dilation * p.x.strides[2 + d];
    at.elsewhere += tap * p.w.strides[2 + d];
  }
  at.exists = term == 0;
  return at;
}

// TERMS values for each of COUNT places or filters, with their squares. A thread fetches its share of the next ones
// from memory while the block works on these.
template <int COUNT> struct Operands {
  static constexpr int SHARE = (COUNT * TERMS + THREADS - 1) / THREADS;
  alignas(16) double values[TERMS][COUNT + 2];
  alignas(16) Square squares[TERMS][COUNT + 2];

  static DEVICE int member(int step) { return (step * THREADS + threadIdx.x) / TERMS; }

  DEVICE void put(const Stored<DType(DTYPE)> (&fetched)[SHARE]) {
#pragma unroll
    for (int step = 0; step < SHARE; ++step) {
      if (member(step) >= COUNT) break;
      const double value = values[threadIdx.x % TERMS][member(step)] = fetched[step].value();
      squares[threadIdx.x % TERMS][member(step)] = value * value;
    }
  }
};

// The i-th of a thread's own places or filters. They come in pairs, which one load can read.
template <int OWN, int TEAM> DEVICE int own(int i, int thread) {
  return OWN == 1 ? thread : (i / 2 * TEAM + thread) * 2 + i % 2;
}

extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Square) == 4 ? 3 : 2) conv(const Problem p) {
  __shared__ Position places[PLACES], terms[THREADS];
  __shared__ Operands<PLACES> cells;
  __shared__ Operands<FILTERS> weights;
  const int me = threadIdx.x, row = me / COLUMNS, column = me % COLUMNS;

  i64 block = blockIdx.x;
  const i64 first = peel(block, (p.filters + FILTERS - 1) / FILTERS) * FILTERS, group = peel(block, p.groups);
  const i64 first_filter = group * p.filters + first;
  const int filters = p.filters - first < FILTERS ? p.filters - first : FILTERS;
  using Value = Stored<DType(DTYPE)>;
  const Value* x = static_cast<const Value*>(p.x.data.start) + group * p.channels * p.x.strides[1];
  const Value* w = static_cast<const Value*>(p.w.data.start) + first_filter * p.w.strides[0];
  if (me < PLACES) places[me] = place_at(p, block * PLACES + me);

  Value next_cells[cells.SHARE], next_weights[weights.SHARE];
  const auto fetch = [&](i64 first_term) {
    if (first_term % THREADS == 0) {
      terms[me] = term_at(p, first_term + me);
      __syncthreads();
    }
    const Position term = terms[first_term % THREADS + me % TERMS];
#pragma unroll
    for (int step = 0; step < cells.SHARE; ++step) {
      const Position place = places[cells.member(step)];
      bool inside = term.exists & place.exists;
#pragma unroll
      for (int d = 0; d < 3; ++d) inside &= place.cell[d] + term.cell[d] < unsigned(p.axes[d].size);
      next_cells[step] = inside ? x[place.in_x + term.in_x] : Value{};
    }
#pragma unroll
    for (int step = 0; step < weights.SHARE; ++step) {
      const int f = weights.member(step);
      next_weights[step] = term.exists && f < filters ? w[f * p.w.strides[0] + term.elsewhere] : Value{};
    }
  };

  double totals[OWN_PLACES][OWN_FILTERS] = {};
  Square squares[OWN_PLACES][OWN_FILTERS] = {};
  fetch(0);
  for (i64 done = 0; done < p.channels * p.axes[0].taps * p.axes[1].taps * p.axes[2].taps; done += TERMS) {
    cells.put(next_cells);
    weights.put(next_weights);
    __syncthreads();
    fetch(done + TERMS);
#pragma unroll 4
    for (int t = 0; t < TERMS; ++t) {
#pragma unroll
      for (int i = 0; i < OWN_PLACES; ++i) {
#pragma unroll
        for (int j = 0; j < OWN_FILTERS; ++j) {
          const int place = own<OWN_PLACES, ROWS>(i, row), f = own<OWN_FILTERS, COLUMNS>(j, column);
          totals[i][j] += cells.values[t][place] * weights.values[t][f];
          squares[i][j] += cells.squares[t][place] * weights.squares[t][f];
        }
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < OWN_PLACES; ++i) {
#pragma unroll
    for (int j = 0; j < OWN_FILTERS; ++j) {
      const Position& place = places[own<OWN_PLACES, ROWS>(i, row)];
      const int f = own<OWN_FILTERS, COLUMNS>(j, column);
      if (!place.exists || f >= filters) continue;
      const i64 output = place.elsewhere + (first_filter + f) * p.output_strides[1];
      p.total[output] = totals[i][j];
      p.norm[output] = sqrt(squares[i][j]);
    }
  }
}
