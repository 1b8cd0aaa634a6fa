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

// A place and a term add up to a cell of x.
struct Position {
  i64 cell[3], in_x, elsewhere;  // the last in the output for a place, and in a filter for a term; -1 if there is none
};

DEVICE Position place_at(const Problem& p, i64 place) {
  Position at = {};
  if (place >= p.places) return {{}, 0, -1};
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const i64 output = peel(place, p.axes[d].outputs);
    at.cell[d] = output * p.axes[d].stride - p.axes[d].before;
    at.in_x += at.cell[d] * p.x.strides[2 + d];
    at.elsewhere += output * p.output_strides[2 + d];
  }
  at.in_x += place * p.x.strides[0];
  at.elsewhere += place * p.output_strides[0];
  return at;
}

DEVICE Position term_at(const Problem& p, i64 term) {
  const i64 channel = peel(term, p.channels);
  Position at = {{}, channel * p.x.strides[1], channel * p.w.strides[1]};
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const i64 tap = peel(term, p.axes[d].taps);
    at.cell[d] = tap * p.axes[d].dilation;
    at.in_x += at.cell[d] * p.x.strides[2 + d];
    at.elsewhere += tap * p.w.strides[2 + d];
  }
  return at;
}

extern "C" __global__ void __launch_bounds__(THREADS) conv(const Problem p) {
  __shared__ Position places[PLACES], terms[THREADS];
  __shared__ double cells[TERMS][PLACES + 1], weights[TERMS][FILTERS + 1];
  const int me = threadIdx.x, row = me / COLUMNS, column = me % COLUMNS;
  const Data x = {p.x.data.start, DType(DTYPE)}, w = {p.w.data.start, DType(DTYPE)};

  i64 block = blockIdx.x;
  const i64 first = peel(block, (p.filters + FILTERS - 1) / FILTERS) * FILTERS, group = peel(block, p.groups);
  const i64 first_filter = group * p.filters + first, first_channel = group * p.channels * p.x.strides[1];
  if (me < PLACES) places[me] = place_at(p, block * PLACES + me);

  double totals[OWN_PLACES][OWN_FILTERS] = {}, squares[OWN_PLACES][OWN_FILTERS] = {};
  const i64 term_count = p.channels * p.axes[0].taps * p.axes[1].taps * p.axes[2].taps;
  for (i64 done = 0; done < term_count; done += TERMS) {
    if (done % THREADS == 0) {
      terms[me] = term_at(p, done + me);
      __syncthreads();
    }
    const int t = me % TERMS;
    const Position term = terms[done % THREADS + t];
    const bool is_term = done + t < term_count;
#pragma unroll
    for (int step = 0; step < PLACES * TERMS / THREADS; ++step) {
      const int at = (step * THREADS + me) / TERMS;
      bool inside = is_term & (places[at].elsewhere >= 0);
#pragma unroll
      for (int d = 0; d < 3; ++d) inside &= u64(places[at].cell[d] + term.cell[d]) < u64(p.axes[d].size);
      const double cell = x[inside ? first_channel + places[at].in_x + term.in_x : 0];
      cells[t][at] = inside ? cell : 0;
    }
#pragma unroll
    for (int step = 0; step * THREADS < FILTERS * TERMS; ++step) {
      const int f = (step * THREADS + me) / TERMS;
      const bool real = is_term && f < FILTERS && first + f < p.filters;
      const double weight = w[real ? (first_filter + f) * p.w.strides[0] + term.elsewhere : 0];
      if (f < FILTERS) weights[t][f] = real ? weight : 0;
    }
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < TERMS; ++k) {
#pragma unroll
      for (int i = 0; i < OWN_PLACES; ++i) {
#pragma unroll
        for (int j = 0; j < OWN_FILTERS; ++j) {
          const double cell = cells[k][i * ROWS + row], weight = weights[k][j * COLUMNS + column];
          totals[i][j] += cell * weight;
          squares[i][j] += (cell * cell) * (weight * weight);
        }
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < OWN_PLACES; ++i) {
#pragma unroll
    for (int j = 0; j < OWN_FILTERS; ++j) {
      const i64 place = places[i * ROWS + row].elsewhere, f = j * COLUMNS + column;
      if (place < 0 || first + f >= p.filters) continue;
      p.total[place + (first_filter + f) * p.output_strides[1]] = totals[i][j];
      p.norm[place + (first_filter + f) * p.output_strides[1]] = sqrt(squares[i][j]);
    }
  }
}
